"""Rewriting a model for devices, by asking them what they take."""

from collections.abc import Sequence

import numpy as np

from nncli.convert.formats import as_written
from nncli.devices import Driver
from nncli.errors import OpFailed, Problem
from nncli.graph import Builder
from nncli.model import FeatureLevel, Graph, Model, OperandType, Source, constant, tensor
from nncli.ops.arguments import F32, Q8, Q8_CHANNEL, Q8_SIGNED
from nncli.rewrite.adapting import Adaptation, adapt, refused
from nncli.rewrite.editing import with_shapes
from nncli.rewrite.forms import zero_bias
from nncli.rewrite.rules.windows import CONVOLUTIONS
from nncli.rewrite.search import Support, level_support
from nncli.runtime.planning.planner import Planner

NO_UINT8_CHANNELS = "TFLite has per-channel weights only in int8"


def device_support(drivers: Sequence[Driver], relaxed: bool = False) -> Support:
    """An operation is refused only if all of the devices refuse it."""

    def refusals(graph: Graph) -> list[str | None]:
        as_it_is = Source(sizes_folded=True)  # or the planner would fold some operations away
        planner = Planner(Model(graph, relaxed=relaxed, source=as_it_is), drivers)
        for device, reason in planner.failed_queries().items():
            raise OpFailed(f"{device} cannot say what it takes: {reason}")
        answers = planner.plan().answers
        return [
            "; ".join(
                f"{device}: {answer.reason}" if len(answers) > 1 else answer.reason
                for device, answer in zip(answers, row, strict=True)
                if answer
            )
            if all(row)
            else None
            for row in zip(*answers.values(), strict=True)
        ]

    return refusals


def _held_by_tflite(graph: Graph) -> list[str | None]:
    types = ({operand.type for operand in graph.select(o.inputs)} for o in graph.operations)
    return [NO_UINT8_CHANNELS if {Q8, Q8_CHANNEL} <= each else None for each in types]


def _support_of(
    model: Model, drivers: Sequence[Driver], feature_level: int | None, as_tflite: bool
) -> Support:
    """Given both devices and a feature level, an operation must suit the two at once."""
    supports = [level_support(feature_level)] if feature_level else []
    supports += [device_support(drivers, model.relaxed)] if drivers else []
    supports += [_held_by_tflite] if as_tflite else []

    def refusals(graph: Graph) -> list[str | None]:
        nothing: list[str | None] = [None] * len(graph.operations)
        rows = zip(nothing, *(support(graph) for support in supports), strict=True)
        return [next(filter(None, row), None) for row in rows]

    return refusals


def adapt_for(
    model: Model,
    drivers: Sequence[Driver] = (),
    feature_level: int | None = None,
    approximate: bool = False,
    ending: str = ".nnm",
) -> Adaptation:
    """`ending` is that of the target file. What is left is judged as it reads back from there."""
    as_tflite = ending.lower() == ".tflite" and bool(drivers or feature_level)
    support = _support_of(model, drivers, feature_level, as_tflite and approximate)
    newest = max((driver.info.feature_level for driver in drivers), default=max(FeatureLevel))
    level = min(newest, feature_level or newest)
    if not as_tflite:
        return adapt(model, support, approximate, level=level)

    def left_in(adapted: Model) -> tuple[Problem, ...]:
        return refused(with_shapes(as_written(adapted, ending)), support)

    return adapt(model, support, approximate, left_in, level=level)


def added_by_tflite(model: Model, drivers: Sequence[Driver], feature_level: int | None) -> int:
    """How many more operations are refused once the model has been through a .tflite file."""
    support = _support_of(model, drivers, feature_level, as_tflite=False)
    before, after = (
        refused(with_shapes(m), support) for m in (model, as_written(model, ".tflite"))
    )
    return max(len(after) - len(before), 0)


def has_channel_scales(model: Model) -> bool:
    return any(operand.channels for graph in model.graphs for operand in graph.operands)


def needed_quantization(model: Model, support: Support) -> str | None:
    """The type, "int8" or "uint8", that a float model needs for a device that takes no floats."""

    def takes(type: OperandType) -> bool:
        builder, scale = Builder(), float(type.is_quantized)
        x = builder.input("x", type, (1, 4, 4, 4), scale)
        filter = constant(np.ones((4, 1, 1, 4)), type, scale=scale)
        bias, y = zero_bias(x.operand, filter, 4), tensor(type, None, 2 * scale)
        return not any(
            support(
                builder.graph(builder.add("CONV_2D", x, filter, bias, padding="VALID", output=y))
            )
        )

    graph = model.main
    has_float_layers = any(
        operation.type in (*CONVOLUTIONS, "FULLY_CONNECTED")
        and graph.operands[operation.outputs[0]].type is F32
        for operation in graph.operations
    )
    if not has_float_layers or takes(F32):
        return None
    return "int8" if takes(Q8_SIGNED) else "uint8" if takes(Q8) else None
