"""What to tell the user about an adapted model."""

import shlex
from collections.abc import Callable
from dataclasses import replace

from nncli.errors import shortened, warn
from nncli.graph import validate
from nncli.graph.description import multiply_accumulates
from nncli.model import FeatureLevel, Graph, Model, Operand, Operation
from nncli.ops import extra
from nncli.rewrite.adapting import Adaptation
from nncli.rewrite.editing import with_shapes
from nncli.rewrite.resizing import resized
from nncli.rewrite.storage import MAY_OVERFLOW
from nncli.rewrite.weights import DYNAMIC_RANGE_LOST
from nncli.workflows.adapting.goal import Goal
from nncli.workflows.adapting.support import (
    NO_UINT8_CHANNELS,
    device_support,
    has_channel_scales,
    needed_quantization,
)

COSTLY = 2  # a warning comes if the multiply-accumulates grow by more than this factor
TRIAL_EXTENT = 32  # for each open one, to see whether known shapes would help
MOST_FLAGS = 4


def fix_for(model: Model, adaptation: Adaptation, goal: Goal, approximate: bool) -> str:
    """What to try about the operations that are left. Each option is tried before it is named."""
    if not adaptation.left:
        return ""
    if goal.drivers and (type := needed_quantization(model, device_support(goal.drivers))):
        command = f"nncli quantize MODEL {type}{goal.ending} --calibrate DIR --type {type}"
        return f"the device takes no floats; first run `{command}`"

    if _needs_sizes(model, adaptation, goal, approximate):
        return f"most rewrites need known shapes; put numbers in {_shape_flags(model)}"

    loosened = None if approximate else goal.adapt(model, True)
    counts = {"--approximate": len(loosened.left)} if loosened else {}
    may_be_nnm = goal.ending == ".tflite" and not goal.client
    if may_be_nnm:
        count = adaptation.fewest_refused
        if approximate or count is None:  # a .tflite target may then have had other rewrites
            count = len(replace(goal, ending=".nnm").adapt(model, approximate).left)
        counts["a .nnm target"] = count
    fixes = [
        f"{option} would leave {count or 'none'}"
        for option, count in counts.items()
        if count < len(adaptation.left)
    ]
    levels = [goal.level] if goal.level else [d.info.feature_level for d in goal.drivers]
    if fixes and may_be_nnm and has_channel_scales(model) and FeatureLevel.FL3 in levels:
        device = " --device feature-level-3" if goal.level else ""
        return (
            f"{', and '.join(fixes)} ({NO_UINT8_CHANNELS}, which Android 10 lacks). But an app "
            "that uses TFLite may need no change, as its NNAPI delegate turns int8 into uint8: "
            f"check with `nncli devices MODEL --client tflite{device}`"
        )
    tried = (loosened or adaptation).changes
    if fixes and (risky := next((each for each in tried if each.rewrite == MAY_OVERFLOW), None)):
        operation = " ".join(filter(None, [risky.operation, risky.name and f'"{risky.name}"']))
        cause = f"int64 as int32 is not exact here, as the result of {operation} may overflow"
        return f"{cause}; {', and '.join(fixes)}"
    if fixes:
        return ", and ".join(fixes)
    if ends := goal.ends_before_failure(model, adaptation.model):
        cuts = shlex.join(word for name in ends for word in ("--end-at", name))
        return f"to end the model before that node, and do the rest in the app, give {cuts}"
    return "to run these elsewhere, cut them off with --start-at or --end-at"


def _needs_sizes(model: Model, adaptation: Adaptation, goal: Goal, approximate: bool) -> bool:
    """Whether fewer operations would be left if the inputs had no open extents."""
    inputs = model.inputs.values()
    if not model.main.has_open_inputs:
        return False
    has_shape = any(operation.type == extra.SHAPE for operation in adaptation.model.main.operations)
    if has_shape and goal.level:
        return True  # no feature level has it
    if any(x.shape is None for x in inputs):
        return True
    sized = resized(model, [tuple(n or TRIAL_EXTENT for n in x.shape or ()) for x in inputs])
    if not validate(sized).valid:
        return True  # only the user knows sizes that suit the model
    return len(goal.adapt(sized, approximate).left) < len(adaptation.left)


def _shape_flags(model: Model) -> str:
    def extents(x: Operand) -> str:
        names = dict(enumerate(x.names_of_extents))
        words = (str(n or shortened(names.get(i) or "N")) for i, n in enumerate(x.shape or ()))
        return ",".join(words) or "N,..."

    values = [f"{name}={extents(x)}" for name, x in model.inputs.items() if x.dims is None]
    flags = " ".join(f"--input-shape {shlex.quote(value)}" for value in values[:MOST_FLAGS])
    return flags + ", and so on for the other inputs" * (len(values) > MOST_FLAGS)


def warn_of_costs(before: Model, after: Model) -> None:
    def totals(count: Callable[[Graph, Operation], int | None]) -> list[int]:
        return [
            sum(count(graph, o) or 0 for graph in model.graphs for o in graph.operations)
            for model in (with_shapes(before), after)
        ]

    casts, work = totals(lambda _, o: o.type == "CAST"), totals(multiply_accumulates)
    if before.relaxed and casts[1] > casts[0]:
        warn("some rewrites hold integers in float32; a device may round those in a relaxed model")
    loops = totals(lambda _, o: o.type == "WHILE")  # a body counts once, until it is unrolled
    if work[1] > COSTLY * work[0] > 0 and loops[1] >= loops[0]:
        warn(
            f"the rewritten model does {work[1] / work[0]:.1f} times as many "
            "multiply-accumulates, so it may be slower than the source with its fallback"
        )


def warn_of_lost_dynamic_range(source: Model, written: Model) -> None:
    """The reference computes such layers in float, so the measured difference does not show it."""

    def count(model: Model) -> int:
        originals = (o.original for graph in model.graphs for o in graph.operations)
        return sum(bool(each and each.is_dynamic_range) for each in originals)

    if count(written) < count(source):
        warn(DYNAMIC_RANGE_LOST)
