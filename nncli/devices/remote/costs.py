"""The costs that a Support Library states for a device. No other NNAPI tells them to a program."""

import struct

import numpy as np

from nncli.compiler.image import WORD_BYTES
from nncli.devices.driver import Cost, Performance
from nncli.devices.remote.library import Library
from nncli.devices.remote.program import RECORD_WORDS, RECORDS_BYTES
from nncli.model import OperandType

RELAXED_TENSOR, IF, WHILE = 1, 2, 3
BY_KIND, BY_TYPE = "Device_getPerformanceInfo", "Device_forEachOperandPerformanceInfo"
WORST = Cost(*[float(np.finfo(np.float32).max)] * 2)  # NNAPI's cost for a type that is not listed
# The callback takes a type and two floats as one structure. Of the registers that `record` keeps,
# Arm passes it in the first two, and x86 in the first and the last.
CALLBACK_LAYOUTS = {"aarch64": "<iff", "x86_64": "<if8xf"}


def stated_costs(library: Library, device: int) -> Performance:
    runner, script = library.runner, library.runner.script()
    records, kinds = script.returned(RECORDS_BYTES), (RELAXED_TENSOR, IF, WHILE)
    places = [script.returned() for _ in kinds]
    with script.attempt() as attempt:
        for kind, place in zip(kinds, places, strict=True):
            script.require(BY_KIND, library.function(BY_KIND), device, kind, place)
        script.call(runner["memset"], runner["records"], 0, RECORDS_BYTES)
        # The callback needs no context, but a null one is refused.
        script.require(BY_TYPE, library.function(BY_TYPE), device, records, runner["record"])
        script.call(runner["memcpy"], records, runner["records"], RECORDS_BYTES)
    reply = library.run(script, attempt)

    layout = CALLBACK_LAYOUTS[runner.host.platform.partition("-")[0]]
    content = reply.view(records, RECORDS_BYTES)
    starts = ((1 + number * RECORD_WORDS) * WORD_BYTES for number in range(reply.word(records)))
    listed = {
        code: Cost(*cost)
        for code, *cost in (struct.unpack_from(layout, content, at) for at in starts)
    }
    by_type = {type: listed[type] for type in OperandType if type in listed}
    return Performance(WORST, by_type, *(Cost(*reply.unpack(place, "2f")) for place in places))
