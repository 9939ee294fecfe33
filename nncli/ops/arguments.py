"""The classes with which an operation declares its inputs and outputs."""

import math
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum
from typing import Any

from nncli.model import Array, FeatureLevel, OperandType, Type
from nncli.model.extents import Extent, exceeds

FL1, FL2, FL3, FL4, FL5, FL6, FL7, FL8 = FeatureLevel

F32 = OperandType.TENSOR_FLOAT32
F16 = OperandType.TENSOR_FLOAT16
I32 = OperandType.TENSOR_INT32
B8 = OperandType.TENSOR_BOOL8
Q8 = OperandType.TENSOR_QUANT8_ASYMM
Q8_SIGNED = OperandType.TENSOR_QUANT8_ASYMM_SIGNED
Q8_SYMM = OperandType.TENSOR_QUANT8_SYMM
Q8_CHANNEL = OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL
Q16 = OperandType.TENSOR_QUANT16_ASYMM
Q16_SYMM = OperandType.TENSOR_QUANT16_SYMM

UP_TO_4 = range(1, 5)


# Every command imports these classes, so generating unused dataclass methods would slow start-up.
@dataclass(frozen=True, eq=False, repr=False)
class Argument:
    name: str
    # A string is a type variable: a column of the operation's `types` table. None is any type.
    type: Type | str | None
    _: KW_ONLY
    rank: int | range | None = None
    optional: bool = False  # may be omitted, and then reads as None


@dataclass(frozen=True, eq=False, repr=False)
class Tensor(Argument):
    """Data. The kernel receives it as an array."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Image(Tensor):
    """Data that the operation always sees as NHWC, even where its `nchw` parameter is set."""

    rank: int | range | None = 4


@dataclass(frozen=True, eq=False, repr=False)
class Many(Tensor):
    """Any number of tensors in a row."""

    _: KW_ONLY
    at_least: int = 1


@dataclass(frozen=True, eq=False, repr=False)
class Subgraph(Argument):
    type: Type | str | None = OperandType.SUBGRAPH


@dataclass(frozen=True, eq=False, repr=False)
class Parameter(Argument):
    """A value that shapes or steers the operation. It reads as plain Python numbers."""

    _: KW_ONLY
    default: Any = None
    min: float | None = None
    max: float | None = None
    above: float | None = None

    def decode(self, value: Array) -> Any:
        return value.tolist()

    def accepts(self, number: float) -> bool:
        if isinstance(number, Extent):
            return self.min is None or not exceeds(int(self.min), number)
        return not (
            math.isnan(number)
            or (self.min is not None and number < self.min)
            or (self.max is not None and number > self.max)
            or (self.above is not None and number <= self.above)
        )

    def requirement(self) -> str:
        """What `accepts` asks for, in words."""
        bounds = {"at least": self.min, "above": self.above, "at most": self.max}
        return " and ".join(f"{words} {n}" for words, n in bounds.items() if n is not None)


@dataclass(frozen=True, eq=False, repr=False)
class Int(Parameter):
    type: Type | str | None = OperandType.INT32


@dataclass(frozen=True, eq=False, repr=False)
class Bool(Parameter):
    type: Type | str | None = OperandType.BOOL


@dataclass(frozen=True, eq=False, repr=False)
class Float(Parameter):
    """A FLOAT32, or a FLOAT16 where the type variable `like` stands for TENSOR_FLOAT16."""

    type: Type | str | None = OperandType.FLOAT32
    _: KW_ONLY
    like: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Ints(Parameter):
    """A small TENSOR_INT32, such as a shape or a list of axes. It reads as a list."""

    type: Type | str | None = I32
    _: KW_ONLY
    rank: int | range | None = 1


@dataclass(frozen=True, eq=False, repr=False)
class Sizes(Ints):
    """`Ints` that are extents or positions, and so may be symbolic."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Choice(Int):
    among: type[IntEnum]

    def decode(self, value: Array) -> Any:
        number = int(value)
        return self.among(number) if self.accepts(number) else number

    def accepts(self, number: float) -> bool:
        return any(number == choice for choice in self.among)

    def requirement(self) -> str:
        return "one of " + ", ".join(f"{choice.value} ({choice.name})" for choice in self.among)


class OneOf:
    """Alternative groups of arguments.

    The arguments of the groups that are not used read as None.
    """

    def __init__(self, *alternatives: tuple[Argument, ...]) -> None:
        self.alternatives = alternatives


class Tail:
    """Optional trailing arguments.

    If they are left off, so are all later ones, and defaults apply.
    """

    def __init__(self, *arguments: Argument, since: FeatureLevel = FL1) -> None:
        self.arguments = arguments
        self.since = since


Element = Argument | OneOf | Tail
