"""Adding the operations that stand for one node of a source model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nncli import limits
from nncli.graph import Builder, Ref
from nncli.graph.widening import standard_or_widened
from nncli.model import ExtensionCode, Operand, tensor
from nncli.model.extents import is_fixed
from nncli.ops import STANDARD, extra
from nncli.ops.arguments import I32
from nncli.rewrite.composing.measuring import Measurer
from nncli.rewrite.composing.symbols import erased


class Writer:
    """Widens an operation that exceeds NNAPI, and has the run compute any formula that it takes."""

    def __init__(self, builder: Builder, name: str = "", advice: str = "") -> None:
        """`advice` says how to do without the extents of the graph's inputs."""
        self.builder = builder
        self.name = name  # of the source node, for the operations that stand for it
        self.measurer = Measurer(self.add, advice)

    def add(
        self,
        type: str | ExtensionCode,
        *tensors: Any,
        shape: Sequence[int | None] | None = None,
        **named: Any,
    ) -> Ref:
        """Adds an intermediate operation, with the type and quantization of its first input."""
        refs = [given.operand for given in tensors if isinstance(given, Ref)]
        if shape is None:
            shape = [None] * max(len(operand.shape or ()) for operand in refs)
        name = self.name and f"{self.name}/{STANDARD.declaration(type).name.lower()}"
        like = tensor(named.pop("result", None) or refs[0].type, erased(shape), name=name)
        if refs and like.type == refs[0].type:
            like = replace(like, scale=refs[0].scale, zero_point=refs[0].zero_point)
        return self.operation(type, *tensors, output=like, **named)

    def operation(
        self, type: str | ExtensionCode, *tensors: Any, output: Operand | None = None, **named: Any
    ) -> Ref:
        return self.operations(type, *tensors, outputs=[output] if output else 1, **named)[0]

    def operations(self, type: str | ExtensionCode, *tensors: Any, **named: Any) -> tuple[Ref, ...]:
        """`Builder.add_many`, widened if need be. A list among the arguments may hold formulas."""
        computed = self.measurer.parameter
        named = {"name": self.name} | {key: computed(given) for key, given in named.items()}
        if not isinstance(type, str):
            named.setdefault("reason", f"NNAPI has no {STANDARD.declaration(type).name}")
        return standard_or_widened(self.builder.add_many, type, *map(computed, tensors), **named)

    def reshape(self, ref: Ref, shape: Sequence[int | None]) -> Ref:
        shape = tuple(shape) or (1,)
        if ref.operand.dims == shape:
            return ref
        return self.add("RESHAPE", ref, new_shape=new_shape(shape), shape=shape)

    def counting(self, length: int) -> Ref:
        """The int32 vector 0, 1, 2 and so on."""
        if is_fixed(length) and 0 < 4 * length <= limits.IMPLIED_BYTES:
            return self.builder.constant(np.arange(length, dtype=np.int32))
        return self.measurer.once(
            (extra.RANGE, length),
            lambda: self.add(extra.RANGE, length=[length], result=I32, shape=[length]),
        )


def new_shape(shape: Sequence[int | None]) -> list[int]:
    """RESHAPE's parameter. A lone open extent needs no formula, which keeps it standard."""
    is_lone = erased(shape).count(None) == 1 and -1 not in shape
    return [-1 if n is None else n for n in (erased(shape) if is_lone else shape)]
