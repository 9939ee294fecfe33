"""Weights stored in 8 bits under operations that compute in float."""

from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli.model import tensor
from nncli.ops.arguments import F32, I32, Q8_SIGNED
from nncli.rewrite.quantizing.weight_only import with_8bit_weights
from tests.rewrite.harness import run, types
from tests.rewrite.weighted_models import (
    BIAS,
    KERNELS,
    MODELS,
    TABLES,
    error,
    inputs_for,
    saved,
    weights,
)
from tests.tflite_files import litert_outputs


def narrowed(model, **settings):
    return replace(model, main=with_8bit_weights(model.main, **settings))


@pytest.mark.parametrize("name", MODELS)
def test_every_channel_keeps_its_precision(name):
    model = MODELS[name]()
    small, inputs = narrowed(model), inputs_for(model)
    (expected,), (actual,) = run(model, inputs), run(small, inputs)
    others = -1 if name in TABLES else tuple(range(expected.ndim - 1))
    assert 0 < error(actual, expected, others) < 0.05
    (compiled,) = nncli.compile(small, ["cpu-jit"], cache=False).run(inputs).values()
    assert error(compiled, actual) < 1e-5


@pytest.mark.parametrize("level", [1, 3, 8])
@pytest.mark.parametrize("name", MODELS)
def test_litert_runs_a_file_of_a_quarter_of_the_size(name, level, tmp_path):
    model = MODELS[name]()
    level = max(level, nncli.validate(model).feature_level, 3 * (name in TABLES))
    small, inputs = narrowed(model, feature_level=level), inputs_for(model)
    assert nncli.validate(small).feature_level <= level
    content = saved(small, tmp_path)
    assert len(content) < 0.3 * len(saved(model, tmp_path))
    for kernels in KERNELS:
        assert error(litert_outputs(content, inputs, kernels)[0], run(small, inputs)[0]) < 1e-5


@pytest.mark.parametrize("name", TABLES)
def test_no_run_widens_a_whole_table(name):
    main = narrowed(TABLES[name]()).main
    results = main.select(operation.outputs[0] for operation in main.operations)
    assert max(result.nbytes for result in results) <= 2 * 7 * 128 * 4
    assert {operation.name for operation in main.operations} == {"layer"}


def test_shared_weights_are_stored_once(tmp_path):
    b = nncli.Builder()
    table, bias = b.constant(weights(200, 200)), np.zeros(200, np.float32)
    x = b.add("GATHER", table, b.input("x", I32, [7]))
    for filter in (table, table, weights(200, 200)):
        x = b.add("FULLY_CONNECTED", x, filter, bias)
    small = narrowed(b.model(x))
    content, inputs = saved(small, tmp_path), inputs_for(small)
    assert len(content) < 1.5 * 200 * 200
    for kernels in KERNELS:
        assert error(litert_outputs(content, inputs, kernels)[0], run(small, inputs)[0]) < 1e-5


def test_only_the_chosen_large_finite_float_weights_change():
    b = nncli.Builder()
    x, large = b.input("x", F32, [1, 96]), weights(96, 96)
    for name, filter in (("kept", large), ("chosen", large), ("infinite", large + np.inf)):
        x = b.add("FULLY_CONNECTED", x, filter, BIAS, name=name)
    x = b.add("QUANTIZE", x, output=tensor(Q8_SIGNED, scale=1.0))
    steps = b.constant(np.ones((96, 96), np.int8), Q8_SIGNED, scale=1.0)
    x = b.add("FULLY_CONNECTED", x, steps, b.constant(np.zeros(96, np.int32), scale=1.0))
    model = b.model(b.add("FULLY_CONNECTED", b.add("DEQUANTIZE", x), large[:2], BIAS[:2]))
    small = narrowed(model, where=lambda operation: operation is not model.main.operations[0])
    assert types(small) == [types(model)[0], "DEQUANTIZE", *types(model)[1:]]
    assert small.main.operations[2].name == "chosen"
