"""The limits that real devices commonly add to NNAPI's rules."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from nncli.devices.driver import Refusal
from nncli.errors import either
from nncli.model import Type, format_shape, known_dims
from nncli.ops import Bool, Choice, Image, Op, Unknown, Value
from nncli.ops.arguments import Argument, Parameter

# The names that declarations give to learned tensors.
WEIGHTS = re.compile(r"filter|weights|bias|alpha|projection|_to_|_norm")

Option = bool | str  # a value of a `Bool`, or the name of one of a `Choice`


def options_of(argument: Argument) -> dict[Option, int]:
    """Each value that a `Bool` or `Choice` may have, by what a profile calls it."""
    if isinstance(argument, Choice):
        return {choice.name: choice for choice in argument.among}
    return {False: False, True: True} if isinstance(argument, Bool) else {}


@dataclass(frozen=True)
class Restrictions:
    min_rank: int | None = None
    max_rank: int | None = None
    max_extent: int | None = None
    max_batch: int | None = None
    max_inputs: int | None = None
    max_kernel: int | None = None
    max_stride: int | None = None
    max_dilation: int | None = None
    max_depth_multiplier: int | None = None
    constant_weights: bool = False
    constant_parameters: bool = False
    static_shapes: bool = False
    per_channel_weights: bool = True
    broadcasting: bool = True
    explicit_padding: bool = True
    last_axis_only: bool = False
    float32_only_relaxed: bool = False
    refused_types: Collection[tuple[Type, ...]] = ()  # rows of the declaration's types
    options: Mapping[str, Collection[Option]] = field(default_factory=dict)  # by parameter

    def refusals(self, op: Op) -> Iterator[Refusal]:
        if (row := tuple(op.match.row.types.values())) in self.refused_types:
            yield Refusal(f"it has no {op.name} for {' with '.join(map(str, row))}")
        values = list(filter(None, (*op.tensors, *op.results)))
        for value in values:
            yield from self._tensor_refusals(value)
        rank = max((len(value.stored_shape or ()) for value in values), default=0)
        if self.min_rank and rank < self.min_rank:
            least = self.min_rank
            yield Refusal(f"its rank is {rank}, but the least is {least}", f"rank below {least}")
        for name, why in op.pending.items():
            is_parameter = isinstance(op.signature.arguments[name], Parameter)
            if self.static_shapes or (self.constant_parameters and is_parameter):
                cause = "a parameter that is not constant"
                yield Refusal(f"{name} {why}, but must be fixed", cause)
        for what in ("kernel", "stride", "dilation", "depth_multiplier", "batch", "inputs"):
            yield from _size_refusals(op, what, getattr(self, f"max_{what}"))
        try:
            yield from self._form_refusals(op)
        except Unknown as unknown:
            yield Refusal(f"{unknown}, and it takes only some values", "a value not known ahead")

    def _form_refusals(self, op: Op) -> Iterator[Refusal]:
        for name, taken in self.options.items():
            argument = op.signature.arguments.get(name)
            for option, value in options_of(argument).items() if argument else ():
                if option not in taken and getattr(op, name) == value:
                    cause = f"{name} {_shown(option)}"
                    wanted = either(map(_shown, taken))
                    yield Refusal(f"{name} is {_shown(option)}, but must be {wanted}", cause)
        if not self.explicit_padding and op.operand("pad_left"):
            yield Refusal("its padding is explicit, but must be SAME or VALID", "explicit padding")
        if not self.broadcasting and op.is_elementwise:
            shapes = dict.fromkeys(format_shape(x.shape) for x in op.tensors if x)
            if len(shapes) > 1:
                reason = f"its inputs are {' and '.join(shapes)}, but must have one shape"
                yield Refusal(reason, "broadcasting")
        if self.last_axis_only and "axis" in op.signature.arguments and not is_on_last_axis(op):
            yield Refusal(f"axis is {op.axis}, but must be the last", "an axis before the last")

    def _tensor_refusals(self, value: Value) -> Iterator[Refusal]:
        name, shape = value.name, value.stored_shape
        if self.static_shapes and value.operand.dims is None:
            yield Refusal(
                f"{name} is {format_shape(shape)}, but shapes must be known before the run",
                "a shape that is not static",
                "fix the sizes of the model's inputs",
            )
        if self.max_rank and (shape is None or len(shape) > self.max_rank):
            rank = "unknown rank" if shape is None else f"rank {len(shape)}"
            yield Refusal(
                f"{name} has {rank}, but the limit is {self.max_rank}",
                f"rank above {self.max_rank}",
            )
        dims = known_dims(shape)
        if self.max_extent and (dims is None or max(dims, default=1) > self.max_extent):
            yield Refusal(
                f"{name} is {format_shape(shape)}, but an extent's limit is {self.max_extent:,}",
                f"an extent above {self.max_extent:,}",
            )
        if self.constant_weights and value.operand.data is None and WEIGHTS.search(name):
            yield Refusal(f"{name} is not a constant, but must be", "weights that are not constant")
        if not self.per_channel_weights and value.operand.channels:
            yield Refusal(
                f"{name} has a scale for each channel, but must have only one",
                "per-channel weights",
                "quantize the model per tensor",
            )


def is_on_last_axis(op: Op) -> bool:
    return bool(op.axis == -1 or op.axis >= next(filter(None, op.tensors)).rank - 1)


def _shown(option: Option) -> str:
    return str(option).lower() if isinstance(option, bool) else option


def _size_refusals(op: Op, what: str, limit: int | None) -> Iterator[Refusal]:
    if limit is None:
        return
    try:
        sizes = sizes_of(op, what)
    except Unknown as unknown:
        yield Refusal(f"{unknown}, so its {what} may be above {limit}", f"{what} not known ahead")
        return
    if max(sizes, default=0) > limit:
        name = "the number of inputs" if what == "inputs" else what
        actual = " × ".join(map(str, sizes))
        yield Refusal(f"{name} is {actual}, but the limit is {limit}", f"{name} above {limit}")


def sizes_of(op: Op, what: str) -> tuple[int, ...]:
    """What `max_{what}` limits; nothing, if it does not apply to the operation."""
    arguments = op.signature.arguments
    if what == "batch":
        return (op.x.extent(0),) if isinstance(arguments.get("x"), Image) else ()
    if what == "inputs":
        return (len(op.xs),) if "xs" in arguments and "y" in arguments else ()
    if what in arguments:
        return (getattr(op, what),)
    if "pad_left" not in arguments:
        return ()
    if what == "kernel" and "filter" in arguments:
        return op.filter.extent(1), op.filter.extent(2)
    stem = "filter" if what == "kernel" else what
    names = (f"{stem}_h", f"{stem}_w")
    return tuple(getattr(op, name) for name in names if name in arguments)
