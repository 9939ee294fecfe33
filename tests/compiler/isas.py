"""The instruction sets that the compiler's tests run on.

One that this machine lacks is emulated: its layouts and schedules run in plain operations. A test
runs on the machine's fastest and on one other, which its name picks. NNCLI_TEST_ISAS, `all` or a
list with commas, runs every test on those instead.
"""

import os
import zlib

from nncli.compiler.targets import ISAS, SPECIALISED
from nncli.devices.jit.host import host_targets

NATIVE = {target.isa: target for target in host_targets()}
FASTEST = host_targets()[0]
TARGETS = {target.isa: target.emulated_on(FASTEST) for target in SPECIALISED} | NATIVE

_asked = os.environ.get("NNCLI_TEST_ISAS")
TARGET_NAMES = ISAS if _asked == "all" else _asked.split(",") if _asked else ("fastest", "other")


def target_named(name, test):
    if name == "other":
        others = [target for target in TARGETS.values() if target != FASTEST]
        return others[zlib.crc32(test.encode()) % len(others)]
    return FASTEST if name == "fastest" else TARGETS[name]
