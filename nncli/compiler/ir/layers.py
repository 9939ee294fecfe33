"""A program, and the steps that lowering makes: layers and jumps. They suit any target."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from nncli.compiler.ir.elements import DType
from nncli.compiler.ir.formulas import Expression, Formula, Function
from nncli.compiler.ir.views import View
from nncli.model.extents import Assumption
from nncli.ops.numerics.quantization import Multiplier

MOST_UNITS = 16
"""For a layer with a `scratch`. Each unit of work needs its own, since any thread may take it."""
WRITTEN = ("output", "scratch")
"""The fields whose views a layer writes."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer:
    """Writes one view, and does not read what it writes."""

    output: View
    origins: tuple[int, ...] = ()
    """The operations of the main graph that this layer computes."""
    when: int = 1
    """It runs only if this is positive. A tile that needs large extents has an alternative."""

    @cached_property
    def views(self) -> dict[str, View | tuple[View, ...]]:
        """The fields that hold a view or a tuple of views, by name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if _as_views(value)}

    @cached_property
    def reads(self) -> tuple[View, ...]:
        return tuple(self.views_of(self.views.keys() - WRITTEN))

    @cached_property
    def writes(self) -> tuple[View, ...]:
        return tuple(self.views_of(WRITTEN))

    def views_of(self, names: Container[str]) -> list[View]:
        """Those in some of the fields, in the order in which `with_views` meets them."""
        values = (value for name, value in self.views.items() if name in names)
        return [view for value in values for view in _as_views(value)]

    def with_views(
        self, change: Callable[[View], View], names: Container[str] | None = None
    ) -> Self:
        changed: dict[str, Any] = {
            name: change(value) if isinstance(value, View) else tuple(map(change, value))
            for name, value in self.views.items()
            if names is None or name in names
        }
        return replace(self, **changed)


def _as_views(value: object) -> tuple[View, ...]:
    items = value if isinstance(value, tuple) else (value,)
    return tuple(item for item in items if isinstance(item, View))


@dataclass(frozen=True, eq=False, kw_only=True)
class Border(Layer):
    """Fills the padding of its output, and leaves the inside to other layers."""

    widths: tuple[tuple[int, int], ...]
    """The padding before and after, on each axis."""
    fill: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Computation(Layer):
    """A layer that passes each element through a formula just before storing it.

    The formula takes the layer's own result, if it has one, and then an element of each operand.
    Fusing an elementwise layer into another layer is composing their formulas.
    """

    epilogue: Formula
    operands: tuple[View, ...] = ()
    """Views of the output's shape."""

    def with_first_step(self, step: Function, own: DType, *views: View) -> Self:
        """Its own result, of type `own`, goes through `step(result, *views)` before the rest."""

        def epilogue(result: Expression, *operands: Expression) -> Expression:
            return self.epilogue(step(result, *operands[: len(views)]), *operands[len(views) :])

        operands = views + self.operands
        formula = Formula.trace(epilogue, own, *(view.dtype for view in operands))
        return replace(self, epilogue=formula, operands=operands)


@dataclass(frozen=True, eq=False, kw_only=True)
class Map(Computation):
    """`output = epilogue(*operands)`, element by element."""

    displacement: View | None = None
    """For each element, how many elements further on in the output it goes, as an int64.

    If that varies, the elements are stored in order, and an operand may read the output.
    """

    @property
    def is_copy(self) -> bool:
        return self.epilogue.is_identity and self.displacement is None


@dataclass(frozen=True, eq=False, kw_only=True)
class Reduce(Computation):
    """Combines `term(*inputs)` over the axes that the inputs have after the output's."""

    inputs: tuple[View, ...]
    term: Formula
    combine: Formula
    initial: float
    """The identity of `combine`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Scan(Layer):
    """Each element is `combine` of the one before it and its input, along the last axis."""

    input: View
    combine: Formula
    initial: float


LAST_INDEX = 2**31 - 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Largest(Layer):
    """Finds the elements of each row that have the highest `rank(*inputs)`, an int32.

    Each row of the output is contiguous, and lists them best first; of equals, the earlier wins.
    An entry is an int64 whose lower half is `LAST_INDEX` less the index.
    """

    inputs: tuple[View, ...]
    rank: Formula


@dataclass(frozen=True, eq=False, kw_only=True)
class Suppress(Layer):
    """Non-maximum suppression, in each set of boxes: one for each class of each image.

    The output has a row `[image, class, box]` for each box that is kept, by set and then best
    first. They follow a row that starts with their number.
    """

    corners: View
    """`[image, 4, box]` in float32: the low corner, and then the high one."""
    scores: View
    """`[image, class, box]`, whose last axis is contiguous."""
    limit: View
    """For each set."""
    thresholds: tuple[View, ...]
    """For `drops`, and perhaps one for `is_eligible`."""
    is_eligible: Formula
    rank: Formula
    drops: Formula
    """From its threshold and the corners of two boxes."""
    has_androids_queue: bool
    """Whether that decides between equal scores, and not the order of the boxes.

    Each set then has `limit` rows, and those that are spare have a box of -1.
    """
    scratch: tuple[View, ...]
    """`[box]` in int64, and `[4, box]` in float32."""


class Requantization(NamedTuple):
    """Brings an int32 sum to the output's scale, and clamps it."""

    multiplier: Multiplier
    """One for the layer, or one for each element of the bias."""
    low: int
    high: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Product(Computation):
    """A bias plus sums of products: in float32, or of quantized values in wrapping int32."""

    input: View
    """Its last axis is contiguous."""
    weights: View
    bias: View
    requantization: Requantization | None = None
    """Without it, the epilogue gets the sums as they are."""
    is_stepped: bool = False
    """Whether a comparison or a rounding reads the result, so that its last bit counts."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MatMul(Product):
    """A convolution or a matrix product.

        input    [*batch, *rows, *taps, depth]
        weights  [*batch, channels, *taps, depth]
        bias     [*batch, channels]
        output   [*batch, *rows, channels]

    The weights and the bias may have extent 1 on any batch axis.
    """

    @property
    def batch_rank(self) -> int:
        return self.bias.rank - 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Depthwise(Product):
    """A convolution of each channel by itself.

    input    [batch, y, x, tap y, tap x, channels]
    weights  [tap y, tap x, channels]
    bias     [channels]
    output   [batch, y, x, channels]
    """


@dataclass(eq=False)
class Label:
    """A place to jump to."""

    is_counted: bool = False
    """Whether it starts a loop of known length, which needs no limit."""


@dataclass(frozen=True, eq=False)
class Jump:
    """Goes to `label`, unless there is a condition and it is true."""

    label: Label | None
    """None ends the run with an error: the data breaks one of the operation's rules."""
    unless: View | None = None


@dataclass(frozen=True, eq=False)
class Measure:
    """Gives symbols the values that the run has computed, and so begins their stage."""

    values: View
    """Dense, and int64."""
    symbols: tuple[int, ...]


Step = Layer | Label | Jump | Measure


@dataclass(frozen=True)
class Program:
    steps: list[Step]
    inputs: list[View]
    outputs: list[View]
    given: tuple[int, ...] = ()
    """The symbols whose values the caller sets."""
    assumptions: tuple[Assumption, ...] = ()
    """The program is right only for extents that meet these."""

    @property
    def is_open(self) -> bool:
        """Whether it has symbolic extents."""
        return bool(self.given) or any(isinstance(step, Measure) for step in self.steps)

    @property
    def layers(self) -> list[Layer]:
        return [step for step in self.steps if isinstance(step, Layer)]

    @property
    def loops(self) -> list[tuple[int, int]]:
        """The first and last position of each loop, inner loops first."""
        labels = {step: at for at, step in enumerate(self.steps) if isinstance(step, Label)}
        jumps = [
            (labels[step.label], at)
            for at, step in enumerate(self.steps)
            if isinstance(step, Jump) and step.label
        ]
        return [(first, last) for first, last in jumps if first < last]
