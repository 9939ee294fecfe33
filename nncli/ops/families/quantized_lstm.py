"""Long short-term memory in 16-bit fixed point.

A gate's input has three integer bits and its result none. Where Android's arithmetic departs
from NNAPI's description, it is the arithmetic that holds, and the operations' texts say so.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from nncli.model import Array, Shape
from nncli.ops.arguments import FL3, FL4, I32, Q8, Q8_SIGNED, Q8_SYMM, Q16_SYMM, Float, Int, Tensor
from nncli.ops.common.extents import shapes_fit
from nncli.ops.common.gates import (
    BIASES,
    CELL_STATE,
    GATES,
    INPUT_WEIGHTS,
    NORMS,
    OUTPUT_STATE,
    PEEPHOLES,
    PROJECTION,
    PROJECTION_BIAS,
    RECURRENT_WEIGHTS,
    STATES,
    WEIGHTS,
    gate_rules,
    unprojected,
)
from nncli.ops.common.recurrence import ONE_STEP, CellInput, Recurrent, Tensors, layouts_of, tensors
from nncli.ops.common.rules import require_quantization, same_quantization, values_of
from nncli.ops.declaration import operation, rule
from nncli.ops.numerics.fixed_point import WORD16, inverse_sqrt
from nncli.ops.numerics.quantization import Multiplier, centred, rounding_shift, saturate
from nncli.ops.value import Value
from nncli.ops.violation import Violation, WrongResults

GATE_INTEGER_BITS = 3
FRACTION_BITS = 15  # of a gate's result
GATE_FRACTION_BITS = FRACTION_BITS - GATE_INTEGER_BITS
NORM_FRACTION_BITS = 10  # of the mean and the normalized values in a layer norm


def _integer_bits(cell_state: Value, allowed: range) -> int:
    bits = math.log2(cell_state.scale) + FRACTION_BITS
    if abs(bits - round(bits)) >= 1e-3 or round(bits) not in allowed:
        low, high = (f"2^{end - FRACTION_BITS}" for end in (allowed[0], allowed[-1]))
        wanted = low if low == high else f"a power of two from {low} to {high}"
        raise Violation(f"cell_state has scale {cell_state.scale:.9g}, but must have {wanted}")
    return round(bits)


def _accumulate(x: Array, weights: Array, bias: Array | int = 0) -> Array:
    """Sums of products as int32, which wraps. Doubles hold any such sum of bytes exactly."""
    sums = x.astype(np.float64) @ weights.astype(np.float64).T
    return np.asarray((sums.astype(np.int64) + bias).astype(np.int32))


def _squash(gate: str, x: Array) -> Array:
    return (WORD16.tanh if gate == "cell" else WORD16.logistic)(x, GATE_INTEGER_BITS)


def _divide_toward_zero(x: Array, divisor: int) -> Array:
    return np.asarray(np.sign(x) * (np.abs(x) // divisor))


def norm_multiplier(weights_scale: float) -> Multiplier:
    """From a layer norm's weighted values to a gate's input."""
    mantissa, exponent = Multiplier.of(weights_scale)
    return Multiplier(mantissa, exponent + GATE_FRACTION_BITS)


def _normalize(x: Array, weights: Array, bias: Array, weights_scale: float) -> Array:
    count, one = x.shape[1], 1 << NORM_FRACTION_BITS
    mean = _divide_toward_zero(x.sum(axis=1, keepdims=True) * one, count)
    mean_square = (x * x).sum(axis=1, keepdims=True) * (one * one // count)
    variance = np.maximum((mean_square - mean * mean) // (one * one), 1)
    normal = inverse_sqrt(variance).apply(x * one - mean)
    weighted = (normal * weights + bias).astype(np.int32).astype(np.int64)
    to_gate = norm_multiplier(weights_scale)
    return WORD16.saturate(to_gate.apply(rounding_shift(weighted, NORM_FRACTION_BITS)))


def _rescaler(a: float, b: float, result: float) -> Multiplier:
    """The multiplier a × b / result, computed in float32."""
    return Multiplier.of(np.float32(a) * np.float32(b) / np.float32(result))


def clip_steps(bound: float, scale: float, dtype: type[np.integer]) -> int:
    """A clip's bound in stored steps. 0 means no bound, so a bound below one step is ignored."""
    return int(np.clip(np.float32(bound) / np.float32(scale), 0, np.iinfo(dtype).max))


def _clipped(x: Array, bound: float, scale: float) -> Array:
    steps = clip_steps(bound, scale, x.dtype.type)
    return x.clip(-steps, steps) if steps else x


@operation("QUANTIZED_LSTM", code=95)
class QuantizedLstm(Recurrent):
    """One step of an LSTM with tanh, on 8-bit values with a 16-bit cell state.

    Each gate sums at its intermediate scale, which must be 2^−12 unless layer norm follows.
    As in Android, the gates' biases are added only by layer norm, hidden_zero_point is
    subtracted from the hidden state, and projection_clip bounds y's stored values, at the scale
    of the projection's weights. Peepholes into the input and forget gates read cell_state.
    """

    inputs = (
        *tensors([ONE_STEP]),
        *tensors([*INPUT_WEIGHTS, *RECURRENT_WEIGHTS], Q8_SYMM),
        *tensors(PEEPHOLES, Q16_SYMM),
        *tensors(BIASES, I32),
        *tensors([PROJECTION], Q8_SYMM),
        *tensors([PROJECTION_BIAS], I32),
        *tensors([OUTPUT_STATE]),
        *tensors([CELL_STATE, *NORMS], Q16_SYMM),
        Float("cell_clip", optional=True, default=0.0),
        Float("projection_clip", optional=True, default=0.0),
        Float("input_intermediate_scale"),
        *(Float(f"{gate}_intermediate_scale", above=0) for gate in GATES[1:]),
        Int("hidden_zero_point", min=-128, max=127),
        Float("hidden_scale", above=0),
    )
    outputs = (
        Tensor("output_state_out", "T"),
        Tensor("cell_state_out", Q16_SYMM),
        Tensor("y", "T"),
    )
    types = {FL4: [Q8_SIGNED]}
    layouts = layouts_of(ONE_STEP, *WEIGHTS, *STATES, *NORMS)
    rules = (shapes_fit(layouts), *gate_rules(), same_quantization("y", "output_state_out"))

    @property
    def cell_bits(self) -> int:
        return _integer_bits(self.cell_state, range(7))

    # TFLite's variant of this operation, in `nncli.ops.extra`, overrides the next three.

    @property
    def sums_include_bias(self) -> bool:
        """Whether a gate's bias is added to its weighted inputs, before they are rescaled."""
        return False

    @property
    def hidden_offset(self) -> int:
        """The stored value of a hidden state of 0."""
        return -int(self.hidden_zero_point)

    @property
    def projection_clip_scale(self) -> float:
        return float(self.projection.scale)

    @rule
    def cell_scale(self) -> None:
        """cell_state's scale is a power of two from 2^−15 to 2^−9."""
        _ = self.cell_bits

    @rule
    def input_gate_scale(self) -> None:
        """With an input gate, input_intermediate_scale is above 0."""
        if self.has("input_to_input") and (scale := self.input_intermediate_scale) <= 0:
            raise Violation(f"input_intermediate_scale is {scale}, but must be above 0")

    def android_faults(self) -> Iterator[Violation]:
        """Android's CPU crashes on a projection without a bias, and misreads the cell state in
        the peepholes of the input and forget gates.
        """
        if self.likely_has("projection") and not self.likely_has("projection_bias"):
            yield Violation(
                "Android's CPU crashes on a projection without projection_bias",
                "give a projection_bias of zeros",
                "projection_without_bias",
            )
        if self.likely_has("cell_to_forget"):
            yield WrongResults(
                "Android's CPU feeds the input and forget gates' peepholes from uninitialised "
                "memory, so its results differ from these",
                rule="peepholes",
            )

    def aliases(self) -> dict[str | int, str]:
        return unprojected(self)

    def shape(self) -> list[Shape]:
        return [self.output_state.shape, self.cell_state.shape, self.output_state.shape]

    def to_gate(self, source: str, gate: str) -> Multiplier:
        """Rescales a gate's products with "input", "recurrent" or "cell" weights."""
        scales = {
            "input": self.x.scale,
            "recurrent": self.output_state.scale,
            "cell": 2.0 ** (self.cell_bits - FRACTION_BITS),
        }
        weights = getattr(self, f"{source}_to_{gate}")
        return _rescaler(weights.scale, scales[source], getattr(self, f"{gate}_intermediate_scale"))

    @property
    def to_hidden(self) -> Multiplier:
        step = 2.0**-FRACTION_BITS
        return _rescaler(step, step, self.hidden_scale)

    @property
    def to_output(self) -> Multiplier:
        """Rescales the projection's sums."""
        return _rescaler(self.projection.scale, self.hidden_scale, self.output_state.scale)

    def _gate(self, given: Tensors, gate: str, cell: Array) -> Array:
        terms = []
        for source, name in (self.x, "input"), (self.output_state, "recurrent"):
            values, weights = centred(given[source.name], source), given[f"{name}_to_{gate}"]
            bias = given[f"{gate}_bias"] if source is self.x and self.sums_include_bias else 0
            sums = _accumulate(values, weights, bias)
            terms.append(self.to_gate(name, gate).apply(sums))
        if (name := f"cell_to_{gate}") in given:
            terms.append(self.to_gate("cell", gate).apply(given[name] * cell))

        total = np.zeros_like(cell)
        for term in terms:
            total = WORD16.saturate(total + term)
        if (name := f"{gate}_norm") in given:
            total = _normalize(total, given[name], given[f"{gate}_bias"], getattr(self, name).scale)
        return _squash(gate, total)

    def _next_cell(self, given: Tensors) -> Array:
        cell = given["cell_state"].astype(np.int64)
        kept = self._gate(given, "forget", cell)
        is_coupled = "input_to_input" not in given
        admitted = WORD16.one - kept if is_coupled else self._gate(given, "input", cell)
        old = rounding_shift(kept * cell, FRACTION_BITS)
        new = admitted * self._gate(given, "cell", cell)
        total = old + rounding_shift(new, FRACTION_BITS + self.cell_bits)
        return _clipped(saturate(total, self.cell_state), self.cell_clip, self.cell_state.scale)

    def _project(self, given: Tensors, hidden: Array) -> Array:
        state = self.output_state
        shifted = hidden.astype(np.int32) - self.hidden_offset
        sums = _accumulate(shifted, given["projection"], given.get("projection_bias", 0))
        y = saturate(self.to_output.apply(sums) + state.zero_point, state)
        return _clipped(y, self.projection_clip, self.projection_clip_scale)

    def compute(self, given: Tensors) -> Sequence[Array]:
        cell = self._next_cell(given)
        shown = self._gate(given, "output", cell.astype(np.int64))
        hidden = self.to_hidden.apply(shown * WORD16.tanh(cell, self.cell_bits))
        y = saturate(hidden + self.hidden_offset, self.y)
        if "projection" in given:
            y = self._project(given, y)
        return y, cell, y


def _required(parts: Sequence[CellInput]) -> list[CellInput]:
    return [part._replace(optional=False) for part in parts]


@operation("QUANTIZED_16BIT_LSTM", code=73)
class Quantized16BitLstm(Recurrent):
    """One step of a plain LSTM with tanh, on unsigned 8-bit values with a 16-bit cell state.

    As in Android, whatever the names suggest, a gate multiplies x followed by output_state
    with the columns of its recurrent weights followed by those of its input weights.
    """

    matrices = _required([*INPUT_WEIGHTS, *RECURRENT_WEIGHTS])
    inputs = (
        *tensors([ONE_STEP, *matrices]),
        *tensors(_required(BIASES), I32),
        *tensors([CELL_STATE], Q16_SYMM),
        *tensors([OUTPUT_STATE]),
    )
    outputs = (Tensor("cell_state_out", Q16_SYMM), Tensor("y", "T"))
    types = {FL3: [Q8]}
    layouts = layouts_of(ONE_STEP, *matrices, *BIASES, *STATES)
    rules = (
        shapes_fit(layouts),
        same_quantization(*(part.name for part in matrices)),
        same_quantization("cell_state", "cell_state_out"),
    )
    cell_bits = 4

    @rule
    def unit_range(self) -> None:
        """x, output_state and y have scale 1/128 and zero point 128."""
        for value in (self.x, self.output_state, self.y):
            require_quantization(value, 1 / 128, 128)

    @rule
    def bias_scale(self) -> None:
        """The biases have the weights' scale / 128."""
        for bias in values_of(self, *(part.name for part in BIASES)):
            require_quantization(
                bias, self.input_to_input.scale / 128, 0, "weights' scale / 128 = "
            )

    @rule
    def cell_scale(self) -> None:
        """cell_state has scale 2^−11."""
        _integer_bits(self.cell_state, range(self.cell_bits, self.cell_bits + 1))

    def aliases(self) -> dict[str | int, str]:
        return unprojected(self)

    def shape(self) -> list[Shape]:
        return [self.extents.dims("batch", "units")] * 2

    @property
    def to_gate(self) -> Multiplier:
        return Multiplier.of(self.input_bias.scale * 2**GATE_FRACTION_BITS)

    def compute(self, given: Tensors) -> Sequence[Array]:
        values = centred(np.hstack([given["x"], given["output_state"]]), self.x)
        to_gate = self.to_gate

        def gate(name: str) -> Array:
            weights = np.hstack([given[f"recurrent_to_{name}"], given[f"input_to_{name}"]])
            sums = _accumulate(values, centred(weights, self.input_to_input), given[f"{name}_bias"])
            return _squash(name, WORD16.saturate(to_gate.apply(sums)))

        admitted, kept, candidate, shown = map(gate, GATES)
        new = WORD16.shift(WORD16.multiply(admitted, candidate), -self.cell_bits)
        cell = WORD16.saturate(new + WORD16.multiply(kept, given["cell_state"]))
        narrowed = WORD16.shift(cell, self.cell_bits - GATE_INTEGER_BITS)
        y = WORD16.shift(WORD16.multiply(shown, _squash("cell", narrowed)), -8)
        return cell.astype(np.int16), saturate(y + self.y.zero_point, self.y)
