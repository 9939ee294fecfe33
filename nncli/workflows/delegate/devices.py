"""The devices as the delegate uses them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nncli.devices import Capability, Driver, Options, Prepared, Refusal
from nncli.devices.discovery import LEVEL_PROFILES, open_device
from nncli.devices.reference import REFERENCE, is_reference
from nncli.graph import Extractor
from nncli.model import Array, FeatureLevel, Graph, Model, OperandType
from nncli.ops import Clock
from nncli.rewrite import signedness
from nncli.runtime.planning.planner import Planner
from nncli.runtime.planning.selection import Devices, Opener
from nncli.workflows.delegate.prediction import Phone

TFLITE_KERNELS = "litert-cpu"  # runs what the delegate leaves behind


def phone_with(devices: Devices, opener: Opener | None = None) -> tuple[Phone, list[Driver] | None]:
    """The phone that has these devices, and the devices on which to plan its view of a file.

    The phone is assumed to run the Android release of the highest feature level among them. With
    no devices named, it runs the newest, and has an accelerator that takes everything.
    """
    opener = opener or open_device
    if devices is None:
        return Phone(FeatureLevel.FL8, [opener(LEVEL_PROFILES[-1].name)]), None
    named = list(map(opener, devices))
    kernels = [d for d in named if d.info.name == TFLITE_KERNELS] or [opener(TFLITE_KERNELS)]
    accelerators = [d for d in named if d not in kernels and not is_reference(d)]
    level = max((driver.info.feature_level for driver in accelerators), default=FeatureLevel.FL8)
    # Only from Android 10 can a client choose devices, and so avoid NNAPI's own CPU.
    phone = Phone(level, accelerators if level >= FeatureLevel.FL3 else [])
    drivers = [UnsignedDriver(d) if level < FeatureLevel.FL4 else d for d in accelerators]
    cpu = [] if phone.accelerators else [opener(REFERENCE)]
    return phone, [*drivers, *cpu, _Kernels(kernels[0])]


class _Kernels:
    """TFLite's own kernels, which get only what the delegate leaves."""

    capabilities = Capability.EXTENSIONS_ONLY

    def __init__(self, driver: Driver) -> None:
        self.info = driver.info
        self.supports = driver.supports
        self.prepare = driver.prepare


class UnsignedDriver:
    """Gives a device int8 as uint8, as the delegate does below feature level 4.

    It claims every level, because only the converted graph tells what the device needs.
    """

    capabilities = Capability.RELAXING

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.info = replace(driver.info, feature_level=FeatureLevel.FL8, exact=False)

    def supports(self, graph: Graph, relaxed: bool = False) -> list[Refusal | None]:
        answers: list[Refusal | None] = [Refusal("it has no uint8 form")] * len(graph.operations)
        indexes = [
            index
            for index, operation in enumerate(graph.operations)
            if not signedness.stays_signed(graph, operation, exactly=False)
        ]
        if indexes:
            part = Extractor(graph).extract(indexes).graph
            unsigned = signedness.to_unsigned(Model(part))
            plan = Planner(replace(unsigned, relaxed=relaxed), [self._driver]).plan()
            for index, answer in zip(indexes, plan.answers[self.info.name], strict=True):
                answers[index] = answer
        return answers

    def prepare(self, graph: Graph, options: Options) -> Prepared:
        prepared = self._driver.prepare(signedness.to_unsigned(Model(graph)).main, options)
        return _Flipping(graph, prepared)


class _Flipping:
    """Converts int8 inputs to uint8 and the outputs back, by flipping each byte's highest bit."""

    def __init__(self, graph: Graph, prepared: Prepared) -> None:
        self._prepared = prepared
        self._signed_inputs, self._signed_outputs = (
            [o.type is OperandType.TENSOR_QUANT8_ASYMM_SIGNED for o in graph.select(side)]
            for side in (graph.inputs, graph.outputs)
        )

    def run(self, inputs: Sequence[Array | None], clock: Clock) -> list[Array]:
        given = [
            array.view(np.uint8) ^ signedness.OFFSET if is_signed and array is not None else array
            for array, is_signed in zip(inputs, self._signed_inputs, strict=True)
        ]
        results = zip(self._prepared.run(given, clock), self._signed_outputs, strict=True)
        return [(y ^ signedness.OFFSET).view(np.int8) if signed else y for y, signed in results]
