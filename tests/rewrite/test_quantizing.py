import numpy as np
import pytest

import nncli
from nncli.checking.rewritten import RewriteComparison
from nncli.datasets.calibration import FloatModel, evaluate
from nncli.errors import BadData
from nncli.graph import Builder, validate
from nncli.model import constant, tensor
from nncli.ops import standard_operations
from nncli.ops.arguments import F32, I32, Q8, Q8_CHANNEL, Q8_SIGNED
from nncli.rewrite.quantizing.preparing import prepare
from nncli.rewrite.quantizing.quantizer import quantize
from nncli.rewrite.quantizing.ranges import Method, Statistics
from nncli.rewrite.quantizing.scheme import Scheme
from nncli.runtime import Compiler
from nncli.tensors import random_inputs
from tests.rewrite.harness import single_uses, types

RNG = np.random.default_rng(0)
INT8, UINT8 = Scheme(), Scheme(Q8, per_channel=False)


def quantized(model, scheme=INT8, samples=None):
    samples = samples or [random_inputs(model.main, seed=seed) for seed in range(4)]
    source = FloatModel(prepare(model, scheme), Compiler())
    result = quantize(source.model, scheme, source.calibrate(samples, Method.MIN_MAX))
    return result, evaluate(source, result, samples, Compiler())


def network():
    b = Builder()
    x = b.input("x", F32, (1, 6, 6, 3))
    a = b.add("CONV_2D", x, RNG.normal(size=(4, 3, 3, 3)), [1.0, 0, 2, 0], padding="SAME", name="a")
    pooled = b.add("MAX_POOL_2D", b.add("RELU", a), padding="SAME", filter_h=2, filter_w=2)
    joined = b.add("CONCATENATION", b.add("DIV", pooled, [3.0]), b.add("LOGISTIC", a), axis=3)
    mean = b.add("MEAN", joined, axes=[1, 2], name="mean")
    logits = b.add("FULLY_CONNECTED", mean, RNG.normal(size=(5, 8)) / 4, np.zeros(5), name="dense")
    return b.model(b.add("SOFTMAX", logits, name="y"))


@pytest.mark.parametrize("scheme", [INT8, UINT8])
def test_a_network_has_no_float_left(scheme):
    result, evaluation = quantized(network(), scheme)
    kinds = {operand.type for operand in result.model.main.operands}
    assert F32 not in kinds and not result.left and (Q8_CHANNEL in kinds) == scheme.per_channel
    assert result.model.outputs["y"].scale == 1 / 256
    assert evaluation.outputs[0].sqnr > 30


def test_kept_operations_and_edges_stay_in_float():
    result, _ = quantized(network(), Scheme(keep_float=["den*"], float_edges=True))
    assert {o.type for o in (*result.model.inputs.values(), *result.model.outputs.values())} == {
        F32
    }
    assert "FULLY_CONNECTED" in types(result.model) and "keep-float" in result.left[0].message


def test_moving_values_between_float_operations_stays_in_float():
    b = Builder()
    sine = b.add("SIN", b.add("ADD", b.input("x", F32, (2, 3)), [1.0]))
    result, _ = quantized(b.model(b.add("EXP", b.add("TRANSPOSE", sine, perm=[1, 0]))))
    assert types(result.model) == ["ADD", "DEQUANTIZE", "SIN", "TRANSPOSE", "EXP"]


def test_an_attention_mask_stays_in_float():
    b = Builder()
    masked = b.add(
        "ADD", b.add("MUL", b.input("x", F32, (2, 3)), [2.0]), [0, 0, -3e38], name="mask"
    )
    result, evaluation = quantized(b.model(b.add("SOFTMAX", masked)))
    assert "mask" in result.left[0].place and evaluation.outputs[0].sqnr > 35


@pytest.mark.parametrize("root", ["SQRT", "RSQRT"])
def test_a_layer_normalization_stays_in_float_and_its_table_does_not(root):
    b, table = Builder(), RNG.normal(size=(64, 32)) * np.logspace(0, 1.5, 64)[:, None]
    rows = b.add("GATHER", constant(table, F32), b.input("ids", I32, (64,)), name="rows")
    x = b.add("SUB", rows, b.add("MEAN", rows, axes=[1], keep_dims=1))
    variance = b.add("ADD", b.add("MEAN", b.add("MUL", x, x), axes=[1], keep_dims=1), [1e-9])
    x = b.add("DIV" if root == "SQRT" else "MUL", x, b.add(root, variance))
    y = b.add("FULLY_CONNECTED", x, RNG.normal(size=(4, 32)), np.zeros(4), name="dense")
    result, evaluation = quantized(b.model(y), samples=[[np.arange(64, dtype=np.int32)]])
    assert {"rows", "dense"} <= {layer.operation.name for layer in result.layers}
    assert evaluation.outputs[0].sqnr > 15


def test_a_relu_is_fused_and_what_it_clamps_is_not_counted_as_lost():
    b = Builder()
    x = b.input("x", F32, (1, 64))
    fused = b.add("RELU6", b.add("MUL", x, [3.0]), name="y")
    unfused = b.add("RELU", b.add("PRELU", x, [5.0]))
    result, evaluation = quantized(b.model(fused, unfused))
    assert types(result.model) == ["MUL", "PRELU", "RELU"] and "y" in result.model.outputs
    assert all(each.sqnr > 30 for each in (*evaluation.outputs, evaluation.layers[0][1]))
    assert evaluation.agreeing is None


def test_an_old_level_gets_an_output_scale_above_the_product_of_scales():
    b = Builder()
    y = b.add("FULLY_CONNECTED", b.input("x", F32, (1, 2)), [[1.0, -1]], [0.0])
    samples = [[np.array([[n, n - 0.001]], np.float32)] for n in (-9, 9)]
    result, _ = quantized(b.model(y), Scheme(Q8, False, feature_level=1), samples)
    assert validate(result.model).feature_level == 1 and not result.left


def test_a_large_bias_beside_tiny_weights_does_not_overflow():
    b = Builder()
    y = b.add(
        "FULLY_CONNECTED", b.input("x", F32, (1, 2)), [[1e-12, 0], [1, 1], [0, 0]], [3.0, 0, 0]
    )
    assert quantized(b.model(y))[1].outputs[0].sqnr > 35


def test_the_layer_that_loses_most_is_named():
    b = Builder()
    first = b.add("MUL", b.input("x", F32, (1, 64)), [2.0], name="fine")
    filter = np.full((2, 64), 0.001)
    filter[:, :2] = 30, -30  # they cancel on equal inputs, and leave no steps for the others
    y = b.add("FULLY_CONNECTED", first, filter, [0.0, 0], name="coarse")
    samples = [[np.full((1, 64), n, np.float32)] for n in (-1, 0.3, 1)]
    assert quantized(b.model(y), samples=samples)[1].layers[0][1].name == "coarse"


def test_percentile_resists_a_spike_in_every_run_and_one_odd_run():
    spiked, odd, plain = (Statistics(m) for m in (*[Method.PERCENTILE] * 2, Method.MIN_MAX))
    for run in range(8):
        values = RNG.uniform(-1, 2, 50_000).astype(np.float32)
        odd.add(values[:10] * (1 if run else 1000))
        values[0] = 1000
        spiked.add(values)
        plain.add(values)
    assert plain.range[1] == 1000 and odd.range[1] < 5
    assert spiked.range == pytest.approx((-1, 2), rel=0.04)


def test_a_model_with_nothing_to_quantize_is_refused():
    b = Builder()
    with pytest.raises(BadData, match="no SIN"):
        quantized(b.model(b.add("SIN", b.input("x", F32, (2,)))))


def test_a_quantized_input_keeps_its_scale():
    b = Builder()
    x = b.add("DEQUANTIZE", b.input("x", Q8, (4,), 0.5, 9), output=tensor(F32))
    assert types(quantized(b.model(b.add("TANH", x)), UINT8)[0].model) == ["TANH"]


@pytest.mark.slow
@pytest.mark.parametrize("scheme", [INT8, UINT8, Scheme(Q8, False, feature_level=2)])
def test_every_float_operation_is_quantized_or_refused_with_a_reason(scheme, tmp_path):
    done = set()
    for name in standard_operations():
        for model, inputs in single_uses(name, 8, F32):
            try:
                result, _ = quantized(model, scheme, [inputs])
            except BadData as error:
                assert "no operation can be quantized" in error.message
                continue
            nncli.save(result.model, tmp_path / "m.nnm")
            comparison = RewriteComparison(model, nncli.load(tmp_path / "m.nnm"), Compiler())
            comparison.add(inputs)
            if comparison.outputs[0].sqnr > 20:
                done.add(name)
    assert len(done) > (45 if scheme.type is Q8_SIGNED else 20)
