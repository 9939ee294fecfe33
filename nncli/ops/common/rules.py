"""Rules that several families share."""

from dataclasses import dataclass

from nncli.model import Lifetime, OperandType, format_shape
from nncli.model.extents import differ, exceeds
from nncli.ops.declaration import Op, Rule, rule
from nncli.ops.value import Value
from nncli.ops.violation import Violation


def values_of(op: Op, *names: str) -> list[Value]:
    """The named tensors that are present, with a `Many` spread out."""
    found = [getattr(op, name) for name in names]
    spread = [value for item in found for value in (item if isinstance(item, list) else [item])]
    return [value for value in spread if value is not None]


def require_extent(value: Value, axis: int, wanted: int, meaning: str) -> None:
    """`meaning` says where the wanted extent comes from, such as "the filter's depth"."""
    if differ(value.extent(axis), wanted):
        raise Violation(
            f"{value.name} is {format_shape(value.shape)}, but its extent {value.axis(axis)} "
            f"must be {meaning}, {wanted}"
        )


def require_quantization(value: Value, scale: float, zero_point: int, source: str = "") -> None:
    if (value.scale, value.zero_point) != (scale, zero_point):
        raise Violation(
            f"{value.name} has scale {value.scale:.9g} and zero point {value.zero_point}, "
            f"but must have {source}{scale:.9g} and {zero_point}"
        )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SameQuantization(Rule):
    names: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FixedQuantization(Rule):
    result: str
    scale: float
    unsigned_zero_point: int


def same_quantization(*names: str) -> Rule:
    def check(op: Op) -> None:
        first, *others = values_of(op, *names)
        for other in others if first.quantized else ():
            require_quantization(other, first.scale, first.zero_point, f"those of {first.name}, ")

    text = f"If quantized, {' and '.join(names)} have the same scale and zero point."
    return SameQuantization("same_quantization", text, check, names=names)


def int32_output_scale(name: str, source: str | None = None) -> Rule:
    """A rule for Android's kernels that give an int32 result the scale of `source`, or else 0.

    Android's executor fails if such a result is a graph's output and is declared with another
    scale.
    """

    def check(op: Op) -> None:
        result, wanted = getattr(op, name), getattr(op, source).scale if source else 0.0
        is_output = result.operand.lifetime is Lifetime.SUBGRAPH_OUTPUT
        if is_output and result.type is OperandType.TENSOR_INT32 and result.scale != wanted:
            origin = f"that of {source}, " if source else ""
            raise Violation(
                f"{name} has scale {result.scale:.9g}, but as an output of the model "
                f"must have {origin}{wanted:.9g}",
                f"declare the output with scale {wanted:.9g}",
            )

    wording = f"the scale of {source}" if source else "scale 0"
    text = f"As a TENSOR_INT32 output of the model, {name} has {wording}."
    return Rule("int32_output_scale", text, check, as_declared=True)


def fixed_quantization(name: str, scale: float, unsigned_zero_point: int) -> Rule:
    """For results with a fixed real range. A signed type's zero point is 128 lower."""

    def check(op: Op) -> None:
        for value in values_of(op, name):
            if value.quantized:
                offset = 128 if value.dtype.kind == "i" else 0
                require_quantization(value, scale, unsigned_zero_point - offset)

    text = (
        f"If quantized, {name} has scale 1/{1 / scale:g} and zero point {unsigned_zero_point} "
        f"({unsigned_zero_point - 128} if signed)."
    )
    return FixedQuantization(
        "fixed_quantization",
        text,
        check,
        result=name,
        scale=scale,
        unsigned_zero_point=unsigned_zero_point,
    )


@rule
def axis_in_range(op: Op) -> None:
    """axis is an axis of x; a negative one counts from the end."""
    op.x.axis(op.axis)


@rule
def only_batch_is_empty(op: Op) -> None:
    """Only the batch of x may be empty."""
    for value in () if op.is_imported else op.tensors:
        if value is not None and any(exceeds(1, n) for n in value.dims[value is op.x :]):
            shape = format_shape(value.stored_shape)
            raise Violation(f"{value.name} is {shape}, but only the batch of x may be empty")
