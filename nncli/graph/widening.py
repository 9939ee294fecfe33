"""Choosing between a standard operation and its widened form in nncli's own extension."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from nncli.graph.builder import Ref, RuleBroken
from nncli.model import TENSOR_INT64, ExtensionCode
from nncli.ops import extra

# A reason names no tensor, so that reports can group the operations that share it.
NO_INT64 = "NNAPI has no int64"


def standard_or_widened(
    add_many: Callable[..., tuple[Ref, ...]],
    type: str | ExtensionCode,
    /,
    *inputs: Any,
    beyond: Collection[str] = ("rank", "type"),
    **named: Any,
) -> tuple[Ref, ...]:
    """Calls a builder's `add_many`, and widens the operation if it breaks a rule in `beyond`.

    Without a `reason`, the widened operation has NNAPI's refusal as its own.
    """
    try:
        return add_many(type, *inputs, **named)
    except RuleBroken as refusal:
        if type not in extra.WIDENED or refusal.violation.rule not in beyond:
            raise
        is_wide = any(isinstance(x, Ref) and x.operand.type == TENSOR_INT64 for x in inputs)
        named.setdefault("reason", NO_INT64 if is_wide else refusal.message)
        with suppress(RuleBroken):
            return add_many(extra.WIDENED[str(type)], *inputs, **named)
        raise
