"""Sequences of different lengths in one tensor, around a layer that runs over all of it."""

from collections.abc import Sequence
from typing import Any

from nncli.convert.onnx.graph_writer import GraphWriter
from nncli.convert.onnx.lowerings.shaping import unsqueezed
from nncli.graph import Ref
from nncli.model import Dims, ExtensionCode, constant
from nncli.ops import extra
from nncli.ops.arguments import B8, I32

FLAG = 2.0**14  # saturates any gate, even in float16


class Ragged:
    """For tensors of rank 3, whose first two extents are `dims`. `time` is one of those axes."""

    def __init__(self, g: GraphWriter, lengths: Ref, dims: Dims, time: int) -> None:
        self._g, self._dims, self._time = g, dims, time
        self._lengths = unsqueezed(g, lengths, [1])
        self._members = unsqueezed(g, g.counting(dims[1 - time]), [1])
        self._times = unsqueezed(g, g.counting(dims[time]), [0, 2] if time else [1, 2])
        self._is_inside = self._add("LESS", self._times, self._spread(self._lengths), result=B8)

    def masked(self, sequence: Ref) -> Ref:
        """With zeros after each member's end."""
        return self._or_zero(self._is_inside, sequence)

    def unless_empty(self, state: Ref) -> Ref:
        """With zeros for each member of length 0."""
        return self._or_zero(self._g.add("GREATER", self._lengths, [0], result=B8), state)

    def reversed(self, sequence: Ref) -> Ref:
        """Each member reversed up to its end."""
        mirrored = self._add("SUB", self._spread(self._ends()), self._times)
        times = self._add(extra.SELECT_V2, self._is_inside, mirrored, self._times, result=I32)
        members = self._add("ADD", self._add("MUL", times, [0]), self._spread(self._members))
        return self._gathered(sequence, times, members, self._dims)

    def last(self, masked: Ref) -> Ref:
        """Each member's last step."""
        times = self._g.add("MAXIMUM", self._ends(), [0])
        return self._gathered(masked, times, self._members, [self._dims[1 - self._time]])

    def flagged(self, sequence: Ref) -> Ref:
        """Masked, and with one more feature, which is 0 up to each member's end and then huge."""
        type, width = sequence.operand.type, (sequence.operand.shape or ())[2]
        choices = constant([0], type), constant([FLAG], type)
        flags = self._add(extra.SELECT_V2, self._is_inside, *choices, result=type)
        shape = (*self._dims, width and width + 1)
        return self._g.add("CONCATENATION", self.masked(sequence), flags, axis=2, shape=shape)

    def _ends(self) -> Ref:
        return self._g.add("SUB", self._lengths, [1])

    def _spread(self, by_member: Ref) -> Ref:
        return unsqueezed(self._g, by_member, [self._time])

    def _add(self, type: str | ExtensionCode, *tensors: Any, **named: Any) -> Ref:
        return self._g.add(type, *tensors, shape=(*self._dims, 1), **named)

    def _or_zero(self, condition: Ref, x: Ref) -> Ref:
        type, shape = x.operand.type, x.operand.shape
        zero = constant([0], type)
        return self._g.add(extra.SELECT_V2, condition, x, zero, result=type, shape=shape)

    def _gathered(self, x: Ref, times: Ref, members: Ref, dims: Sequence[int]) -> Ref:
        pair = (members, times) if self._time else (times, members)
        positions = self._g.add("CONCATENATION", *pair, axis=len(dims), shape=(*dims, 2))
        shape = (*dims, (x.operand.shape or ())[2])
        return self._g.add(extra.GATHER_ND, x, positions, shape=shape)
