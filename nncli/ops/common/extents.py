"""Shapes written with named extents, for operations whose many tensors must fit together."""

from collections.abc import Mapping
from contextlib import suppress
from typing import ClassVar

from nncli.model import Dims, format_shape
from nncli.model.extents import at_least, bracketed, differ, is_fixed
from nncli.ops.declaration import Op, Rule
from nncli.ops.value import Value
from nncli.ops.violation import Unknown, Violation

ExtentNames = tuple[str | int, ...]  # each extent is a name or a fixed number
ExtentNamesByTensor = Mapping[str, ExtentNames]  # by argument


class Extents:
    """The value of each named extent.

    The first tensor that has it sets it, and the rest must agree.
    """

    def __init__(self, op: Op, layouts: ExtentNamesByTensor) -> None:
        self._known: dict[str | int, tuple[int, str]] = {}
        for name, layout in layouts.items():
            with suppress(Unknown):
                if (value := getattr(op, name)) is not None:
                    self._fit(value, layout)

    def _fit(self, value: Value, layout: ExtentNames) -> None:
        for entry, extent in zip(layout, value.shape or (), strict=False):
            if extent is None:
                continue
            if isinstance(entry, int):
                wanted, source = entry, ""
            else:
                wanted, first = self._known.setdefault(entry, (extent, value.name))
                source = f", where {entry} is {wanted} as in {first}"
            if differ(extent, wanted):
                actual = format_shape(value.shape) + (" as NHWC" if value.nchw else "")
                raise Violation(f"{value.name} is {actual}, but must be {_words(layout)}{source}")

    def __getitem__(self, name: str) -> int:
        if name not in self._known:
            raise Unknown(f"the extent '{name}' is not known until run time")
        return self._known[name][0]

    def dims(self, *names: str) -> Dims:
        return tuple(self[name] for name in names)


def _words(layout: ExtentNames) -> str:
    return f"[{', '.join(map(str, layout))}]"


class Fitted(Op):
    """An operation that declares its tensors' `layouts`. `shapes_fit` makes them a rule."""

    layouts: ClassVar[ExtentNamesByTensor]

    @property
    def extents(self) -> Extents:
        return Extents(self, self.actual_layouts())

    def actual_layouts(self) -> ExtentNamesByTensor:
        """Override this if the operation's parameters rearrange its tensors."""
        return self.layouts


def shapes_fit(layouts: ExtentNamesByTensor) -> Rule:
    def check(op: Fitted) -> None:
        Extents(op, op.actual_layouts())

    names: dict[ExtentNames, list[str]] = {}
    for name, layout in layouts.items():
        names.setdefault(layout, []).append(name)
    shapes = (f"{', '.join(alike)}: {_words(layout)}" for layout, alike in names.items())
    return Rule("shapes_fit", f"The shapes are {'; '.join(shapes)}.", check)


def or_rest(size: int, rest: int) -> int:
    """`size`, in which −1 stands for `rest`."""
    is_rest = at_least(-1, size)
    extent = size + is_rest * (rest + 1)
    return extent if is_fixed(is_rest) else bracketed(extent)
