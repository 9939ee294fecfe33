"""What each column of a table of detections means, where the model does not declare it."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nncli.answers.clues import ImageInput
from nncli.answers.positions import are_pixels, lie_inside, orders_inside
from nncli.errors import BadData, either
from nncli.model import Array

Roles = tuple[str, ...]  # one for each column

IGNORED = "_"
BOX_FORMS = {
    "corners": ("x1", "y1", "x2", "y2"),
    "centre": ("cx", "cy", "w", "h"),
    "upper left": ("x1", "y1", "w", "h"),
}
_SPANS = ("x1", "x2", "y1", "y2")
_SWAPPED = {"x1": "y1", "x2": "y2", "cx": "cy", "w": "h"}
_SWAPPED |= {y: x for x, y in _SWAPPED.items()}
_NAMES = {"score": re.compile("(?i)score|conf|prob"), "class": re.compile("(?i)class|label|categ")}
_SIZED = (BOX_FORMS["centre"], BOX_FORMS["upper left"])
_SNUG = 0.02  # the overhang up to which sizes fit as well as corners do
# The forms that boxes can have, by a word in their output's name.
_NAMED_FORMS = {
    "c_?x_?c_?y|x_?c_?y_?c|c_?y_?c_?x|y_?c_?x_?c": _SIZED[:1],
    "ltwh|tlwh": _SIZED[1:],
    "xy_?wh|yx_?hw": _SIZED,  # COCO's x, y is a corner, and YOLO's a centre
    "xyxy|yxyx|x1_?y1_?x2|ltrb|corner|detection_boxes": (BOX_FORMS["corners"],),
}
_NAME_THEM = "name the columns in order, as in --columns x1,y1,x2,y2,score,class"


class Table(NamedTuple):
    """A detector's outputs side by side, with a row for each detection."""

    values: Array
    outputs: tuple[str, ...]  # that each column came from
    types: tuple[np.dtype[np.generic], ...]
    is_counted: bool  # whether another output says how many rows are detections


def are_roles(roles: Sequence[str]) -> bool:
    """Whether they name a box alone, or a box and a score with perhaps a class."""
    box = sorted(role for role in roles if role not in ("score", "class", IGNORED))
    is_row = roles.count("score") == 1 and roles.count("class") <= 1
    return box in map(sorted, BOX_FORMS.values()) and (is_row or len(roles) == 4)


def in_order(roles: Roles, order: str) -> Roles:
    """The roles, with x and y exchanged if the first coordinate is not the first of `order`."""
    first = next(role for role in roles if role in _SWAPPED)
    is_x_first = first in ("x1", "x2", "cx", "w")
    return roles if is_x_first == (order[0] == "x") else tuple(_SWAPPED.get(r, r) for r in roles)


def with_box(roles: Roles, box: Roles) -> Roles:
    remaining = iter(box)
    return tuple(next(remaining) if role in _SWAPPED else role for role in roles)


def corners(values: Array, roles: Roles) -> Array:
    """Each row's box, as two x, y pairs."""

    def pair(x: str, y: str) -> Array:
        return values[:, [roles.index(x), roles.index(y)]]

    start = pair("cx", "cy") - pair("w", "h") / 2 if "cx" in roles else pair("x1", "y1")
    return np.stack([start, start + pair("w", "h") if "w" in roles else pair("x2", "y2")], 1)


def find_roles(table: Table, box: Roles, order: str | None, image: ImageInput | None) -> Roles:
    """The one reading that the values allow. `box` and `order` are what the user has said."""
    layouts = list(_layouts(table))
    if not layouts:
        raise BadData(
            "the outputs are not finished detections: they have no box beside a whole class "
            "and a score from 0 to 1",
            f"if they are, {_NAME_THEM}",
        )
    usual = [roles for roles in layouts if _is_usual(table, roles)]
    if box:
        readings = [with_box(roles, box) for roles in usual or layouts]
    else:
        # Unless named as a size, a box whose second pair never lies before its first is corners.
        readings = [roles for roles in usual if _are_corners(table, roles)] or [
            roles for layout in layouts for roles in _forms(table, layout, order, image)
        ]
    if not readings:
        raise BadData("the boxes are neither corners, nor sizes that fit the input", _NAME_THEM)
    # Readings that find the same detections, as when all rows are padding, are as good as one.
    readings = list({_findings(table, roles): roles for roles in readings}.values())
    if len(readings) > 1:
        choices = either([",".join(roles) for roles in readings[:4]])
        raise BadData(f"the columns could be {choices}", "say which with --columns")
    (roles,) = readings
    if box:
        return roles
    order = order or _order(table, roles, image)
    roles = in_order(roles, order)
    _refuse_rival_sizes(table, roles, order, image)
    return roles


def _refuse_rival_sizes(table: Table, roles: Roles, order: str, image: ImageInput | None) -> None:
    """Corners near the upper left also fit as sizes, and a large object's size as corners."""
    rows = _scored(table, roles)
    if "x2" not in roles or _named_forms(table, roles) or not len(rows):
        return
    sized = (with_box(roles, in_order(form, order)) for form in _SIZED)
    rivals = [
        each
        for each in sized
        if lie_inside(corners(rows, each), image, _SNUG)
        and _findings(table, each) != _findings(table, roles)
    ]
    if rivals:
        box = (value for value, role in zip(rows[0], roles, strict=True) if role in _SWAPPED)
        values = ", ".join(f"{value:.4g}" for value in box)
        forms = either([",".join(each) for each in (roles, *rivals)])
        raise BadData(
            f"boxes such as [{values}] fit as corners or sizes: the columns could be {forms}",
            "say which with --columns",
        )


def _box_output(table: Table, roles: Roles) -> str:
    return table.outputs[next(n for n, role in enumerate(roles) if role in _SWAPPED)]


def _named_forms(table: Table, roles: Roles) -> Sequence[Roles]:
    name = _box_output(table, roles).lower()
    found = [forms for words, forms in _NAMED_FORMS.items() if re.search(words, name)]
    return found[0] if len(found) == 1 else ()  # "xywh2xyxy" has two


def _are_corners(table: Table, layout: Roles) -> bool:
    return _is_ordered(table, layout) and set(_named_forms(table, layout)).isdisjoint(_SIZED)


def _layouts(table: Table) -> Iterator[Roles]:
    """Each way to find four columns of a box, one of scores and one of classes."""
    width = len(table.outputs)
    for start in range(width - 3):
        if len(set(table.outputs[start : start + 4])) > 1:
            continue
        box = dict(enumerate(BOX_FORMS["corners"], start))
        others = [column for column in range(width) if column not in box]
        for score in _columns_for("score", table, others):
            for label in _columns_for("class", table, others):
                named = box | {score: "score", label: "class"}
                shared = [n for n in range(width) if table.outputs[n] == table.outputs[start]]
                # All that a box's own table may hold besides is the image's place in the batch.
                spare = table.values[:, [n for n in shared if n not in named]]
                if score != label and np.isin(spare, (0, -1)).all():
                    yield tuple(named.get(column, IGNORED) for column in range(width))


def _columns_for(role: str, table: Table, columns: Sequence[int]) -> list[int]:
    """Those whose output is named for the role, or else those whose values fit it."""
    own = [n for n in columns if table.outputs.count(table.outputs[n]) == 1]
    named = [n for n in own if [r for r in _NAMES if _NAMES[r].search(table.outputs[n])] == [role]]
    values = table.values
    if role == "class":
        whole = ((values == np.rint(values)) & (values >= -1)).all(axis=0)
        return [n for n in named or columns if whole[n]]
    fraction = ((values >= 0) & (values <= 1) | (values == -1)).all(axis=0)  # -1 is padding
    return named or [n for n in columns if fraction[n] and table.types[n].kind == "f"]


def _scored(table: Table, roles: Roles) -> Array:
    return np.asarray(table.values[table.values[:, roles.index("score")] > 0])


def _is_ordered(table: Table, roles: Roles) -> bool:
    """Padding may hold anything, so it counts only for a reading that finds nothing else."""
    rows = _scored(table, roles)
    boxes = corners(rows if len(rows) else table.values, roles)
    return bool((boxes[:, 0] <= boxes[:, 1]).all())


def _is_usual(table: Table, roles: Roles) -> bool:
    """Common tables often fit two other readings by chance: score, box, class; and no score."""
    if len(set(table.outputs)) > 1:
        return True
    is_inside_out = roles.index("score") < roles.index("x1") < roles.index("class")
    return len(_scored(table, roles)) > 0 and not is_inside_out


def _forms(
    table: Table, layout: Roles, order: str | None, image: ImageInput | None
) -> Iterator[Roles]:
    """Each way to read a layout's four columns that its name and its values allow."""
    named = _named_forms(table, layout)
    if _are_corners(table, layout):
        yield layout
        return
    if len(named) == 1 and named[0] in _SIZED:
        yield with_box(layout, named[0])
        return
    orders = [order] if order else ["xy", "yx"]
    for form in _SIZED if named == _SIZED else (*_SIZED, _SPANS):
        roles = with_box(layout, form)
        boxes = (corners(_scored(table, roles), in_order(roles, o)) for o in orders)
        if _is_ordered(table, roles) and any(lie_inside(each, image) for each in boxes):
            yield roles


def _findings(table: Table, roles: Roles) -> bytes:
    rows = _scored(table, roles)
    ratings = rows[:, [roles.index("score"), roles.index("class")]]
    return ratings.tobytes() + corners(rows, roles).tobytes()


def _order(table: Table, roles: Roles, image: ImageInput | None) -> str:
    """Whether x or y comes first: by the name, the input's size, or the framework's custom."""
    boxes = corners(_scored(table, roles), roles)
    name = _box_output(table, roles)
    if spelt := re.search(r"(xy|yx)(\1|wh|hw)", re.sub(r"[c_\d]", "", name.lower())):
        return spelt[1]
    orders = orders_inside(boxes, image) if len(boxes) else {"xy"}
    if len(orders) != 1:
        is_one_table = len(set(table.outputs)) == 1
        has_int64_classes = table.types[roles.index("class")] == np.int64
        like_pytorch = (
            has_int64_classes
            or bool(image and image.channels_first)
            or (is_one_table and roles[4:] == ("score", "class"))  # YOLO's, in any format
            or (is_one_table and roles[:3] == (IGNORED, "class", "score"))  # Caffe's
        )
        # TensorFlow's suppression gives fractions, float classes and a count.
        is_suppressed = table.is_counted and table.types[roles.index("class")].kind == "f"
        like_tensorflow = not is_one_table and (
            "detection_boxes" in name
            or (is_suppressed and not (like_pytorch or are_pixels(boxes) or image is None))
        )
        orders = {o for o, like in (("xy", like_pytorch), ("yx", like_tensorflow)) if like}
    if len(orders) != 1:
        raise BadData(
            f'nothing shows whether the boxes in "{name}" begin with x or with y',
            "add --coordinates xy, as in PyTorch, or --coordinates yx, as in TensorFlow",
        )
    return orders.pop()
