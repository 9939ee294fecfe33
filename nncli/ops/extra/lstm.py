"""TFLite's int8 LSTM, which QUANTIZED_LSTM resembles but cannot stand for."""

from collections.abc import Iterator, Sequence

from nncli.model import Array
from nncli.ops import extra
from nncli.ops.arguments import FL4, Q8_SIGNED, Q16_SYMM, Tensor
from nncli.ops.common.recurrence import (
    SEQUENCE,
    TIME_MAJOR,
    Tensors,
    Unidirectional,
    layouts_of,
    tensors,
)
from nncli.ops.declaration import operation
from nncli.ops.families.quantized_lstm import QuantizedLstm
from nncli.ops.violation import Violation


@operation("QUANTIZED_SEQUENCE_LSTM", code=extra.QUANTIZED_SEQUENCE_LSTM.code)
class QuantizedSequenceLstm(Unidirectional, QuantizedLstm):
    """QUANTIZED_LSTM for each step of a sequence, with TFLite's arithmetic.

    That differs from Android's in three ways: without layer norm the gates' biases are added to
    the weighted inputs, without a projection hidden_zero_point is added to the hidden state, and
    projection_clip is measured at y's scale.
    """

    inputs = (*tensors([SEQUENCE]), *QuantizedLstm.inputs[1:], TIME_MAJOR)
    outputs = (
        Tensor("y", "T"),
        Tensor("output_state_out", "T"),
        Tensor("cell_state_out", Q16_SYMM),
    )
    types = {FL4: [Q8_SIGNED]}
    layouts = {**QuantizedLstm.layouts, **layouts_of(SEQUENCE)}
    states = ("output_state", "cell_state")

    @property
    def sums_include_bias(self) -> bool:
        return not self.has("forget_norm")

    @property
    def hidden_offset(self) -> int:
        return super().hidden_offset if self.has("projection") else int(self.hidden_zero_point)

    @property
    def projection_clip_scale(self) -> float:
        return self.y.scale

    def android_faults(self) -> Iterator[Violation]:
        return iter(())

    def step(self, given: Tensors) -> Sequence[Array]:
        return QuantizedLstm.compute(self, given)[:2]
