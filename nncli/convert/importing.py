"""What every importer does alike.

A source operation becomes standard operations if NNAPI's own rules accept them, and otherwise one
extension operation that carries its parameters and the reason.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from traceback import extract_tb
from typing import Any, NamedTuple, TypeVar

import numpy as np

from nncli import limits
from nncli.errors import NnapiError, OpFailed
from nncli.graph import Builder, Ref
from nncli.graph.widening import standard_or_widened
from nncli.model import (
    ExtensionCode,
    Graph,
    Lifetime,
    Operand,
    OperandType,
    Type,
    tensor,
)
from nncli.ops import extra
from nncli.rewrite.rule import DOES_NOT_FIT
from nncli.rewrite.rule import Inexpressible as Inexpressible
from nncli.rewrite.rule import require as require

T = TypeVar("T")


@contextmanager
def reporting_bugs(place: str) -> Iterator[None]:
    """Whatever an importer did not mean to raise is its own fault, and not the file's."""
    try:
        yield
    except (Inexpressible, MemoryError, NnapiError):
        raise
    except Exception as error:
        frames = [frame for frame in extract_tb(error.__traceback__) if "nncli" in frame.filename]
        raise OpFailed(
            f"a bug in nncli stopped the import of {place}: {type(error).__name__}: "
            f"{error!s:.200}, at {Path(frames[-1].filename).name}:{frames[-1].lineno}",
            "please report this, with the model if you can",
        ) from error


def natively_or(builder: Builder, native: Callable[[], T], extension: Callable[[str], T]) -> T:
    """The result of `native`; if that is refused, of `extension`, which is given the reason."""
    try:
        with builder.attempt():
            return native()
    except DOES_NOT_FIT as refusal:
        reason = str(refusal)
    return extension(reason)


def add_or_widen(
    builder: Builder,
    type: str | ExtensionCode,
    /,
    *inputs: Any,
    output: Operand | None = None,
    **named: Any,
) -> Ref:
    outputs = [output] if output else 1
    return standard_or_widened(builder.add_many, type, *inputs, outputs=outputs, **named)[0]


def top_k_earlier_first(
    builder: Builder, x: Ref, length: int, k: int, outputs: Sequence[Operand], name: str
) -> tuple[Ref, Ref]:
    """TOPK_V2 gives the later of equal elements first, so this runs it on the axis reversed."""
    require(4 * length <= limits.IMPLIED_BYTES, f"its axis of {length:,} is too long to reverse")
    values, indices = outputs
    backward = builder.constant(np.arange(length, dtype=np.int32)[::-1])
    mirrored = builder.add("GATHER", x, backward, axis=len(x.operand.shape or ()) - 1, name=name)
    results = [values, replace(indices, shape=None, rank0=False, name="")]
    best, positions = builder.add_many("TOPK_V2", mirrored, k=k, outputs=results, name=name)
    return best, builder.add("GATHER", backward, positions, axis=0, output=indices, name=name)


def add_extension(
    builder: Builder,
    code: ExtensionCode,
    parameters: bytes | memoryview,
    inputs: Sequence[Ref | Operand],
    outputs: Sequence[Ref | Operand],
    **labels: str,
) -> tuple[Ref, ...]:
    """Adds an extension operation whose first input holds `parameters`, which are not empty.

    `labels` are the `name`, `label` and `reason` of an `Operation`.
    """
    # The extension may not have a type for bytes, and NNAPI's own needs a scale.
    carrier = tensor(OperandType.TENSOR_QUANT8_ASYMM, scale=1.0, name="parameters")
    held = carrier.holding(memoryview(parameters).cast("B"))
    return builder.operation(code, [held, *inputs], outputs, **labels)


def source_tensor(type: Type, shape: Sequence[int | None] | None, **details: Any) -> Operand:
    """Describes a tensor of the source model, with the details that `tensor` takes.

    NNAPI has no tensor of rank 0, so one becomes [1] and is marked. Nor can a model declare an
    empty tensor, so an extent of 0 is left for the run to find.
    """
    if shape is None:
        return tensor(type, None, **details)
    stored = [extent or None for extent in shape] or [1]
    return replace(tensor(type, stored, **details), rank0=len(shape) == 0)


def source_shape(operand: Operand) -> tuple[int | None, ...] | None:
    """The shape as the source model has it."""
    return () if operand.rank0 else operand.shape


def as_result(operand: Operand, name: str | None = None) -> Operand:
    """A description like `operand`, for an operation to write."""
    return replace(
        operand,
        lifetime=Lifetime.TEMPORARY_VARIABLE,
        data=None,
        alias="",
        name=operand.name if name is None else name,
    )


def copy(builder: Builder, source: Ref, result: Operand) -> Ref:
    """Passes a value through, with the operation of the lowest feature level that can."""

    def reshape() -> Ref:
        shape = _own_shape(source)
        return builder.add("RESHAPE", source, new_shape=shape, output=result, name=result.name)

    return natively_or(
        builder, reshape, lambda _: builder.add("CAST", source, output=result, name=result.name)
    )


def _own_shape(x: Ref) -> list[int]:
    """The parameter with which RESHAPE changes nothing."""
    shape = x.operand.shape
    if shape is None or shape.count(None) > 1:
        raise Inexpressible("RESHAPE can leave only one extent open")
    return [-1 if extent is None else extent for extent in shape]


class Output(NamedTuple):
    value: Ref
    name: str


# Passes a value through with an extension operation: (source, result, reason).
ExtensionCopy = Callable[[Ref, Operand, str], Ref]


def finish_graph(
    builder: Builder, outputs: Sequence[Output], extension_copy: ExtensionCopy
) -> Graph:
    """Finishes a graph whose outputs may be inputs, constants or repeats, which NNAPI forbids."""

    def copied(output: Output) -> Ref:
        source, result = output.value, as_result(output.value.operand, output.name)

        def widened(reason: str) -> Ref:
            named: dict[str, Any] = {"output": result, "name": result.name, "reason": reason}
            reshape = extra.WIDENED["RESHAPE"]
            return natively_or(
                builder,
                lambda: builder.add(reshape, source, new_shape=_own_shape(source), **named),
                lambda _: extension_copy(source, result, reason),
            )

        return natively_or(builder, lambda: copy(builder, source, result), widened)

    names: dict[Ref, str] = {}
    for output in outputs:
        computed = output.value.operand.lifetime is Lifetime.TEMPORARY_VARIABLE
        is_free = computed and output.value not in names
        names[output.value if is_free else copied(output)] = output.name
    return builder.graph(*names, names=names)
