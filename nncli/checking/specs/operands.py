"""The operands that a spec declares. Each is a handle that compares by identity."""

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import Any, Self

from nncli.checking.specs.mistakes import SpecMistake, current_line
from nncli.checking.specs.types import SymmPerChannelQuantParams, parse_type, spec_type


class OperandRole(Enum):
    INPUT = auto()
    OUTPUT = auto()
    CONSTANT = auto()
    INTERNAL = auto()


class Operand:
    """Takes (name, (type, shape, scale, zero point), value) or (name, type, "{shape}", value)."""

    role = OperandRole.INTERNAL

    def __init__(
        self,
        name: str,
        opType: str | Sequence[Any],
        value: Any = None,
        backward: Any = None,
        extraParams: SymmPerChannelQuantParams | bytes | None = None,
    ) -> None:
        self.name = str(name)
        self.line = current_line()
        self.may_be_internal = True
        if isinstance(opType, str):
            self.type, self.value = parse_type(opType, value), backward
        else:
            self.type, self.value = spec_type(*opType), value
        if isinstance(extraParams, bytes):
            self.type = replace(self.type, extension_params=extraParams)
        elif extraParams is not None:
            self.type = replace(self.type, channels=extraParams)

    def __repr__(self) -> str:
        return f'{type(self).__name__} "{self.name}"'

    def __deepcopy__(self, _: object) -> Self:
        return self  # specs copy dictionaries whose keys are operands

    def ShouldNeverBeInternal(self) -> Self:
        self.may_be_internal = False
        return self


class Input(Operand):
    role = OperandRole.INPUT


class Output(Operand):
    role = OperandRole.OUTPUT


class IgnoredOutput(Output):
    """Its result is not compared."""


class Internal(Operand):
    """A result that only later operations see."""


class Parameter(Operand):
    """A constant. Without a value, it is an omitted argument."""

    role = OperandRole.CONSTANT


class Int32Scalar(Parameter):
    def __init__(self, name: str, value: int) -> None:
        super().__init__(name, ("INT32", []), int(value))


class Float16Scalar(Parameter):
    def __init__(self, name: str, value: float) -> None:
        super().__init__(name, ("FLOAT16", []), float(value))


class Float32Scalar(Parameter):
    def __init__(self, name: str, value: float) -> None:
        super().__init__(name, ("FLOAT32", []), float(value))


class BoolScalar(Parameter):
    def __init__(self, name: str, value: bool) -> None:
        super().__init__(name, ("BOOL", []), bool(value))


class Int32Vector(Parameter):
    def __init__(self, name: str, value: Sequence[int]) -> None:
        super().__init__(name, ("TENSOR_INT32", [len(value)]), list(map(int, value)))


class Float32Vector(Parameter):
    def __init__(self, name: str, value: Sequence[float]) -> None:
        super().__init__(name, ("TENSOR_FLOAT32", [len(value)]), list(map(float, value)))


class SubgraphReference(Parameter):
    def __init__(self, name: str, model: object) -> None:
        super().__init__(name, ("SUBGRAPH", []), model)


def implicit_parameter(value: Any) -> Operand:
    """The constant that a plain number or list among an operation's arguments stands for."""
    match value:
        case bool():
            return BoolScalar("param", value)
        case int():
            return Int32Scalar("param", value)
        case float():
            return Float32Scalar("param", value)
        case [*items] if all(type(item) is int for item in items):
            return Int32Vector("param", items)
        case [*items] if all(isinstance(item, float) for item in items):
            return Float32Vector("param", items)
    raise SpecMistake(
        f"the argument {value!r:.60} is not an operand, a model, a number or a list of one kind",
        "write every element of a float list as a float, such as 1.0",
    )
