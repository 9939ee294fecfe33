"""Axis-aligned boxes, as [..., 4] arrays of a low corner and then a high corner."""

from collections.abc import Callable

import numpy as np

from nncli.model import Array
from nncli.ops.arguments import F16, F32, FL3, FL4, Q8, Q8_SIGNED, Q16
from nncli.ops.common.rules import require_quantization, values_of
from nncli.ops.declaration import Op, Rule
from nncli.ops.numerics.quantization import round_half_away, saturate
from nncli.ops.signature import TypeTable
from nncli.ops.value import Value
from nncli.ops.violation import Violation

COORDINATE_SCALE = 0.125
DATA_AND_BOX_TYPES: TypeTable = {FL3: [(F32, F32), (F16, F16), (Q8, Q16)], FL4: [(Q8_SIGNED, Q16)]}

# Takes the remaining boxes' scores, and their overlaps with the box just kept. Gives their new
# scores, and whether each remains a candidate.
Suppression = Callable[[Array, Array], tuple[Array, Array]]


def coordinates_in_eighths(*names: str) -> Rule:
    def check(op: Op) -> None:
        for value in values_of(op, *names):
            if value.quantized:
                require_quantization(value, COORDINATE_SCALE, 0)

    text = f"Quantized coordinates ({', '.join(names)}) have scale 1/8 and zero point 0."
    return Rule("coordinates_in_eighths", text, check)


def stored(real: Array, value: Value) -> Array:
    """Like `quantize`, but these operations add the zero point before they round."""
    if not value.quantized:
        return real
    steps = np.nan_to_num(real / np.float32(value.scale))
    return saturate(round_half_away(steps + np.float32(value.zero_point)), value)


def require_boxes(sound: Array, boxes: Array, name: str, requirement: str) -> None:
    """Raises for the first invalid box.

    `sound` says whether each coordinate, or pair of them, is valid.
    """
    if not sound.all():
        index = int(sound.all(axis=1).argmin())
        corners = ", ".join(f"{coordinate:g}" for coordinate in boxes[index])
        raise Violation(f"box {index} of {name} is [{corners}], but must {requirement}", rule="box")


def require_ordered(boxes: Array, name: str) -> None:
    boxes = boxes.reshape(-1, 4)
    require_boxes(boxes[:, :2] <= boxes[:, 2:], boxes, name, "have x1 ≤ x2 and y1 ≤ y2")


def require_batches(batches: Array, count: int) -> None:
    outside = batches[(batches < 0) | (batches >= count)]
    if outside.size:
        message = f"batches holds {outside[0]}, but must be from 0 to {count - 1}"
        raise Violation(message, rule="batch_index")


def around(centres: Array, sizes: Array) -> Array:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def refine(boxes: Array, deltas: Array, image_sizes: Array) -> Array:
    """Applies [dx, dy, dw, dh] to [x1, y1, x2, y2], and clips to an image of [height, width]."""
    low, high = boxes[..., :2], boxes[..., 2:]
    sizes = high - low
    moved = around((low + high) / 2 + deltas[..., :2] * sizes, np.exp(deltas[..., 2:]) * sizes)
    return np.asarray(np.minimum(np.maximum(moved, 0), image_sizes[..., [1, 0, 1, 0]]))


def overlaps(boxes: Array, box: Array) -> Array:
    """The intersection over union of each of `boxes` with `box`."""
    # A coordinate at a time, as NumPy is slow along an axis of two.
    x1, y1, x2, y2 = boxes.T
    width = np.maximum(np.minimum(x2, box[2]) - np.maximum(x1, box[0]), 0)
    height = np.maximum(np.minimum(y2, box[3]) - np.maximum(y1, box[1]), 0)
    common = width * height
    union = (x2 - x1) * (y2 - y1) + (box[2] - box[0]) * (box[3] - box[1]) - common
    return np.asarray(common / union)


def best_first(scores: Array) -> Array:
    return np.argsort(-scores, axis=-1, kind="stable")


def hard_suppression(iou_threshold: float) -> Suppression:
    return lambda scores, iou: (scores, ~(iou >= iou_threshold))


def suppress(
    boxes: Array, scores: Array, candidates: Array, limit: int | None, suppression: Suppression
) -> tuple[Array, Array]:
    """Greedy non-maximum suppression. Gives the kept indexes, and their scores when kept.

    Among equal scores the first in the queue wins, so the queue is reordered just as Android's is.
    """
    queue, scores = candidates.copy(), scores.copy()
    taken: list[int] = []
    while queue.size and len(taken) != limit:
        best = scores[queue].argmax()
        taken.append(queue[best])
        queue[best] = queue[0]
        queue = queue[1:]
        iou = overlaps(boxes.take(queue, axis=0), boxes[taken[-1]])
        scores[queue], waits = suppression(scores[queue], iou)
        queue = _fill_gaps_from_end(queue, waits)
    return np.array(taken, np.intp), scores[taken]


def _fill_gaps_from_end(queue: Array, stays: Array) -> Array:
    count = np.count_nonzero(stays)
    front = queue[:count]
    front[~stays[:count]] = queue[count:][stays[count:]][::-1]
    return front


def suppress_each_class(
    boxes: Array, scores: Array, threshold: float, limit: int | None, suppression: Suppression
) -> tuple[Array, Array, Array]:
    """The rows, classes and scores taken from [row, class], best first. Class 0 is background."""
    eligible = scores > threshold
    eligible[:, 0] = False
    found = [(np.empty(0, np.intp), np.empty(0, np.int32), np.empty(0, np.float32))]
    for label in np.flatnonzero(eligible.any(axis=0)):
        candidates = np.flatnonzero(eligible[:, label])
        rows, final = suppress(boxes[:, label], scores[:, label], candidates, limit, suppression)
        found.append((rows, np.full(len(rows), label, np.int32), final))
    rows, labels, final = map(np.concatenate, zip(*found, strict=True))
    order = best_first(final)
    return rows[order], labels[order], final[order]
