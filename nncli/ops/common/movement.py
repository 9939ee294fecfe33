"""What the operations that only move values have in common."""

from collections.abc import Sized

from nncli.model import FeatureLevel
from nncli.model.extents import differ
from nncli.ops.arguments import F16, F32, FL1, FL2, FL3, FL4, I32, Q8, Q8_SIGNED
from nncli.ops.common.rules import same_quantization
from nncli.ops.declaration import Op
from nncli.ops.signature import TypeTable
from nncli.ops.traits import Accuracy, Trait
from nncli.ops.violation import Violation

# An operation that was added at a later feature level had more types from the start.
MOVED_SINCE_FL1: TypeTable = {FL1: [F32, Q8], FL3: [F16], FL4: [Q8_SIGNED]}
MOVED_SINCE_FL2: TypeTable = {FL2: [F32, Q8], FL3: [F16], FL4: [Q8_SIGNED]}
MOVED_SINCE_FL3: TypeTable = {FL3: [F32, F16, I32, Q8], FL4: [Q8_SIGNED]}


def moved_since(level: FeatureLevel) -> TypeTable:
    return {level: [F32, F16, I32, Q8, Q8_SIGNED]}


class Movement(Op):
    rules = (same_quantization("x", "y"),)
    traits = Trait.COPIES
    accuracy = Accuracy.STRICT


def require_length(name: str, items: Sized, wanted: int, meaning: str = "the rank of x") -> None:
    if len(items) != wanted:
        raise Violation(f"{name} has {len(items)} entries, but must have {meaning}, {wanted}")


def divided(what: str, amount: int, by: str, divisor: int) -> int:
    if differ(amount % divisor, 0):
        raise Violation(
            f"{what} is {amount}, but must be a multiple of {by}, {divisor}", rule="divisible"
        )
    return amount // divisor
