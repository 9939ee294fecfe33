"""Comparisons, logic and selection."""

import numpy as np

from nncli.model import Shape, agree, format_shape, merge
from nncli.ops.arguments import B8, F16, F32, FL3, FL4, I32, Q8, Q8_SIGNED, Tensor
from nncli.ops.common.elementwise import Binary, Unary
from nncli.ops.declaration import Kernel, Op, operation, rule
from nncli.ops.numerics.quantization import dequantize
from nncli.ops.numerics.tables import rescaler
from nncli.ops.traits import Accuracy, Trait
from nncli.ops.value import Value
from nncli.ops.violation import Violation


class Comparison(Binary):
    """Quantized values are compared as the float32 numbers that they stand for."""

    outputs = (Tensor("y", B8),)
    types = {FL3: [F32, F16, I32, Q8, B8], FL4: [Q8_SIGNED]}
    traits = Trait.SELECTS | Trait.STEPS
    accuracy = Accuracy.STRICT

    def kernel(self) -> Kernel:
        if not self.a.quantized:
            return self.function
        return lambda a, b: self.function(dequantize(a, self.a), dequantize(b, self.b))


@operation("EQUAL", code=48)
class Equal(Comparison):
    """Whether a = b, with broadcasting."""

    function = np.equal


@operation("NOT_EQUAL", code=68)
class NotEqual(Comparison):
    """Whether a ≠ b, with broadcasting."""

    function = np.not_equal


@operation("GREATER", code=53)
class Greater(Comparison):
    """Whether a > b, with broadcasting."""

    function = np.greater


@operation("GREATER_EQUAL", code=54)
class GreaterEqual(Comparison):
    """Whether a ≥ b, with broadcasting."""

    function = np.greater_equal


@operation("LESS", code=58)
class Less(Comparison):
    """Whether a < b, with broadcasting."""

    function = np.less


@operation("LESS_EQUAL", code=59)
class LessEqual(Comparison):
    """Whether a ≤ b, with broadcasting."""

    function = np.less_equal


@operation("LOGICAL_AND", code=61)
class LogicalAnd(Binary):
    """Whether both a and b are true, with broadcasting."""

    function = np.logical_and
    types = {FL3: [B8]}
    traits = Trait.SELECTS
    accuracy = Accuracy.STRICT


@operation("LOGICAL_OR", code=63)
class LogicalOr(Binary):
    """Whether a or b is true, with broadcasting."""

    function = np.logical_or
    types = {FL3: [B8]}
    traits = Trait.SELECTS
    accuracy = Accuracy.STRICT


@operation("LOGICAL_NOT", code=62)
class LogicalNot(Unary):
    """Whether each element is false."""

    function = np.logical_not
    types = {FL3: [B8]}
    traits = Trait.SELECTS
    accuracy = Accuracy.STRICT


@operation("SELECT", code=84)
class Select(Op):
    """Takes a where the condition is true, and b elsewhere, in the output's quantization."""

    is_elementwise = True
    inputs = (Tensor("condition", B8), Tensor("a", "T"), Tensor("b", "T"))
    types = {FL3: [F32, F16, I32, Q8], FL4: [Q8_SIGNED]}
    traits = Trait.COPIES
    accuracy = Accuracy.STRICT

    condition: Value
    a: Value
    b: Value

    @rule
    def same_shape(self) -> None:
        """The three inputs have the same shape; they do not broadcast."""
        for one, other in ((self.a, self.condition), (self.b, self.condition), (self.b, self.a)):
            if not agree(one.shape, other.shape):
                raise Violation(
                    f"{one.name} is {format_shape(one.shape)}, "
                    f"but must have the shape of {other.name}, {format_shape(other.shape)}"
                )

    def shape(self) -> Shape:
        return merge(self.condition.shape, merge(self.a.shape, self.b.shape))

    def kernel(self) -> Kernel:
        from_a, from_b = rescaler(self.a, self.y), rescaler(self.b, self.y)
        return lambda condition, a, b: np.where(condition, from_a(a), from_b(b))
