"""TFLite's int8 LSTM in all its variants, against LiteRT bit for bit."""

import numpy as np
import pytest

import nncli
from tests.tflite_files import (
    check_file,
    const,
    fed,
    one_operator,
    options,
    our_outputs,
    out,
    reasons,
    variable,
)

STEPS = 6


def random_lstm(seed, is_sequence, narrowed_peepholes=False):
    """Scales are such that most gates stay away from saturation."""
    random = np.random.default_rng(seed)
    coupled, peepholes, projected, normalized, time_major = random.random(5) < 0.5
    batch, inputs, units = random.integers((1, 3, 8), (4, 40, 40)).tolist()
    is_narrowed = projected and (narrowed_peepholes or not peepholes)
    outputs = int(random.integers(2, units)) if is_narrowed else units

    def about(scale):
        return scale * random.uniform(0.5, 1.5)

    def values(shape, dtype, scale, bound=127):
        return const(random.integers(-bound, bound, shape), dtype, about(scale))

    def gates(shape, dtype, scale, bound=127, given=True, count=4):
        parts = [values(shape, dtype, scale, bound) if given else None for _ in range(count)]
        return [None if coupled else parts[0], *parts[1:]]

    hidden = out("int8", about(2**-7), int(random.integers(-20, 20)))
    y = out("int8", about(0.01), 7) if projected else out("int8", hidden.scale, hidden.zero_point)
    leading = ((STEPS, batch) if time_major else (batch, STEPS)) if is_sequence else (batch,)
    projection = [values((outputs, units), "int8", 0.01), values(outputs, "int32", 1e-4, 3000)]
    tensors = [
        fed(random.integers(-128, 128, (*leading, inputs)), "int8", about(0.01), -5),
        *gates((units, inputs), "int8", 0.006),
        *gates((units, outputs), "int8", 0.006),
        *gates(units, "int16", 2**-15, 32767, peepholes, count=3),
        *gates(units, "int32", 2**-24, 2**23 if normalized else 10000),
        *(projection if projected else [None] * 2),
        variable((batch, outputs), "int8", y.scale, y.zero_point),
        variable((batch, units), "int16", 2.0 ** -random.integers(9, 15)),
        *gates(units, "int16", 2**-14, 32767, normalized),
    ]
    fields = {"cellClip": random.choice([0, 0.7]), "projClip": random.choice([0, 0.5]) * projected}
    builtin, table = "LSTM", "LSTM"
    if is_sequence:
        builtin, table = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"
        fields["timeMajor"] = bool(time_major)
    file = one_operator(builtin, tensors, y, options(table, fusedActivationFunction=4, **fields))
    between = [*(out("int16", about(2**-11)) for _ in range(4)), hidden]
    file.main.table.operators[0].intermediates = list(map(file.main.index, between))
    return file


@pytest.mark.parametrize("is_sequence", [False, True])
@pytest.mark.parametrize("seed", [*range(10), 70, 160])
def test_it_equals_litert(seed, is_sequence, tmp_path):
    model = check_file(random_lstm(seed, is_sequence), tmp_path)
    assert all(operation.is_declared for operation in model.main.operations)


@pytest.mark.parametrize(
    "seed", [3, *(pytest.param(n, marks=pytest.mark.slow) for n in (*range(4, 20), 160))]
)
def test_cpu_jit_equals_the_reference(seed, tmp_path):
    file = random_lstm(seed, is_sequence=True)
    model = nncli.load(file.save(tmp_path))
    compiled = nncli.compile(model, ["cpu-jit"], cache=False)
    np.testing.assert_equal([*compiled.run(file.values).values()], our_outputs(model, file.values))


def test_peepholes_before_a_narrowing_projection_are_left_to_litert(tmp_path):
    file = random_lstm(0, True, narrowed_peepholes=True)
    file.settle_shapes()
    (reason,) = reasons(check_file(file, tmp_path))
    assert "misapplies peepholes" in reason
