"""Windows that slide over images, and resizing."""

import math

from nncli.checking.fuzzing.draft import OperationDraft
from nncli.checking.fuzzing.generators.table import Generates
from nncli.ops.common.window import Padding

generates = Generates()

SIDES = {"h": ("pad_top", "pad_bottom"), "w": ("pad_left", "pad_right")}
USUAL_TAPS = (1, 3, 3, 3, 2, 5)  # square filters of these sizes have kernels of their own
MOST_TAPS = 7


def slide(d: OperationDraft, height: int, width: int) -> tuple[int, int]:
    """Sets the strides, dilations and padding of a window that fits; gives its height and width."""
    is_square = not d.choices.chance("oblong", 0.5)
    taps = []
    for axis, extent in (("h", height), ("w", width)):
        if is_square and axis == "w":
            d.set(stride_w=d.parameters["stride_h"], dilation_w=d.parameter("dilation_h"))
        d.parameter(f"stride_{axis}")
        dilation = d.parameter(f"dilation_{axis}") or 1
        if is_square:
            count = d.choices.pick("taps", USUAL_TAPS)
        else:
            count = d.choices.integer(f"taps_{axis}", 1, MOST_TAPS)
        if d.parameter("padding") is Padding.VALID:
            count = min(count, (extent - 1) // dilation + 1)
        if not d.has("padding"):
            _pad_explicitly(d, axis, extent, span=(count - 1) * dilation + 1)
        taps.append(count)
    return taps[0], taps[1]


def _pad_explicitly(d: OperationDraft, axis: str, extent: int, span: int) -> None:
    first, second = SIDES[axis]
    before = d.choices.integer(first, 0, span - 1)
    after = d.choices.integer(second, max(0, span - extent - before), span - 1)
    d.set(**{first: before, second: after})


@generates("AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D")
def pool(d: OperationDraft) -> None:
    _, height, width, _ = d.subject()
    if d.has("padding") and d.choices.chance("global", 0.2):
        d.set(padding=Padding.VALID)
    else:
        height, width = slide(d, height, width)
    d.set(filter_h=height, filter_w=width)


@generates("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(d: OperationDraft) -> None:
    batch, height, width, channels = d.subject()
    beside = batch * channels
    size = []
    for name, extent in (("height", height), ("width", width)):
        if d.choices.chance(f"{name}.whole_factor", 0.3):
            target = extent * d.choices.integer(f"{name}.factor", 1, 3)
        else:
            target = d.extent(name, math.ceil(beside / 2))
        beside *= target
        # Half a pixel more keeps the product clear of where the size is rounded down.
        scale = target / extent if target % extent == 0 else (target + 0.5) / extent
        d.set(**{name: target, f"{name}_scale": scale})
        size.append(target)
    d.set(size=size)
    if d.parameter("half_pixel_centers"):
        d.set(align_corners=False)
