"""The ways to shrink a model that need no calibration, run from .tflite files on LiteRT."""

import numpy as np
import pytest

import nncli
from nncli.convert.tflite.format.parsing import parse
from nncli.convert.tflite.format.schema import operator_name, type_name
from nncli.errors import BadData
from nncli.model import constant, tensor
from nncli.ops.arguments import B8, F32
from nncli.rewrite.editing import with_main
from nncli.rewrite.quantizing.modes import dynamic_int8, weights_float16, weights_int8
from nncli.rewrite.quantizing.weight_only import with_8bit_weights
from tests.rewrite.harness import run, types
from tests.rewrite.weighted_models import (
    BIAS,
    IMAGE,
    KERNELS,
    MODELS,
    SAME,
    error,
    inputs_for,
    layer,
    saved,
    weights,
)
from tests.tflite_files import litert_outputs

MODES = {weights_int8: 0.3, dynamic_int8: 0.3, weights_float16: 0.53}  # with the size that is left


def lstm(peepholes=False):
    b, rng = nncli.Builder(), np.random.default_rng(1)
    named = {}
    for gate in ("input", "forget", "cell", "output"):
        named[f"{gate}_bias"] = np.zeros(64, np.float32)
        for source in ("input", "recurrent"):
            named[f"{source}_to_{gate}"] = rng.normal(size=(64, 64)).astype(np.float32) / 8
        if peepholes and gate != "cell":
            named[f"cell_to_{gate}"] = np.full(64, 0.1, np.float32)
    named |= dict.fromkeys(("output_state", "cell_state"), np.zeros((2, 64), np.float32))
    x = b.input("x", F32, [2, 3, 64])
    return b.model(b.add("UNIDIRECTIONAL_SEQUENCE_LSTM", x, activation="TANH", **named))


def equal_scales():
    return layer("CONV_2D", IMAGE, np.sign(weights(96, 3, 3, 64)), BIAS, **SAME)


def padded_and_dilated():
    pads = {"pad_top": 3, "pad_bottom": 0, "pad_left": 1, "pad_right": 2}
    filter = weights(96, 3, 3, 64)
    return layer("CONV_2D", IMAGE, filter, BIAS, dilation_h=2, dilation_w=2, **pads)


ALL = MODELS | {
    "lstm": lstm,
    "peepholes": lambda: lstm(peepholes=True),
    "equal scales": equal_scales,
    "padded and dilated": padded_and_dilated,
}
# The operator and version that TensorFlow's converter writes. The other layers are weight-only.
HYBRIDS = {
    **dict.fromkeys(("convolution", "equal scales", "padded and dilated"), ("CONV_2D", 5)),
    **dict.fromkeys(("product", "transposed product"), ("BATCH_MATMUL", 4)),
    "grouped": ("CONV_2D", 6),
    "depthwise": ("DEPTHWISE_CONV_2D", 6),
    "dense": ("FULLY_CONNECTED", 12),
    "recurrent": ("UNIDIRECTIONAL_SEQUENCE_RNN", 3),
    "lstm": ("UNIDIRECTIONAL_SEQUENCE_LSTM", 3),
}


def operators(content):
    """The name, the version and the types of the first two inputs of each."""
    file = parse(content)
    return [
        (operator_name(code), code.version, [type_name(g.tensors[i].type) for i in o.inputs[:2]])
        for g in file.subgraphs
        for o in g.operators
        for code in [file.operatorCodes[o.opcodeIndex]]
    ]


def hybrids(content):
    return [each[:2] for each in operators(content) if each[2] == ["float32", "int8"]]


@pytest.mark.parametrize("name", ALL)
def test_dynamic_range_writes_hybrid_operators(name, tmp_path):
    model = ALL[name]()
    content, inputs = saved(dynamic_int8(model), tmp_path), inputs_for(model)
    assert hybrids(content) == ([HYBRIDS[name]] if name in HYBRIDS else [])
    assert ("DEQUANTIZE" in (each[0] for each in operators(content))) == (name not in HYBRIDS)
    assert len(content) < 0.33 * len(saved(model, tmp_path))
    for kernels in KERNELS:
        assert error(litert_outputs(content, inputs, kernels)[0], run(model, inputs)[0]) < 0.03


def test_hybrid_operators_reach_litert_and_survive_files(tmp_path):
    model = dynamic_int8(MODELS["dense"]())
    inputs = inputs_for(model)
    (expected,) = litert_outputs(saved(model, tmp_path), inputs, KERNELS[0])
    assert error(expected, run(model, inputs)[0]) > 1e-3  # as its input is rounded
    for ending in ("nnm", "tflite", "nnm"):
        (actual,) = nncli.compile(model, ["litert-cpu"], cache=False).run(inputs).values()
        assert error(actual, expected) < 1e-6
        nncli.save(model, path := tmp_path / f"again.{ending}")
        model = nncli.load(path)
        assert hybrids(saved(model, tmp_path)) == [HYBRIDS["dense"]]


def test_weights_that_a_float_operator_shares_are_still_dequantized(tmp_path):
    b = nncli.Builder()
    x, filter = b.input("x", F32, IMAGE), b.constant(weights(96, 3, 3, 64))
    spread = b.add("TRANSPOSE_CONV_2D", x, filter, BIAS, output_shape=[1, 6, 6, 96], **SAME)
    model = b.model(b.add("ADD", spread, b.add("CONV_2D", x, filter, BIAS, **SAME)))
    content, inputs = saved(dynamic_int8(model), tmp_path), inputs_for(model)
    assert hybrids(content) == [("CONV_2D", 5)]
    assert len(content) < 0.3 * len(saved(model, tmp_path))
    assert error(litert_outputs(content, inputs, KERNELS[0])[0], run(model, inputs)[0]) < 0.03


@pytest.mark.parametrize("name", MODELS)
def test_float16_weights_are_written_behind_dequantize(name, tmp_path):
    model = MODELS[name]()
    small, inputs = weights_float16(model), inputs_for(model)
    content = saved(small, tmp_path)
    assert operators(content)[0] == ("DEQUANTIZE", 3, ["float16"])
    assert len(content) < MODES[weights_float16] * len(saved(model, tmp_path))
    assert 0 < error(run(small, inputs)[0], run(model, inputs)[0]) < 1e-3
    for kernels in KERNELS:
        assert error(litert_outputs(content, inputs, kernels)[0], run(small, inputs)[0]) < 1e-5


@pytest.mark.parametrize("factor", [1e5, 1e-6])
def test_weights_beyond_float16_stay_in_float32(factor):
    model = layer("FULLY_CONNECTED", [1, 256], weights(96, 256) * np.float32(factor), BIAS)
    assert types(weights_float16(model)) == ["FULLY_CONNECTED"]


def test_float16_needs_feature_level_3():
    assert nncli.validate(weights_float16(MODELS["dense"](), feature_level=3)).feature_level == 3
    with pytest.raises(BadData, match="need feature level 3"):
        weights_float16(MODELS["dense"](), feature_level=2)


@pytest.mark.parametrize("mode", MODES)
def test_branches_are_shrunk_where_they_are_chosen(mode, tmp_path):
    def branch(name, sign):
        b = nncli.Builder()
        x = b.input("x", F32, [8, 256])
        return b.graph(b.add("FULLY_CONNECTED", x, sign * weights(96, 256), BIAS, name=name))

    b = nncli.Builder()
    inputs = b.input("which", B8, [1]), b.input("x", F32, [8, 256])
    graphs = branch("kept", 1), branch("other", -1)
    model = b.model(b.add("IF", inputs[0], *graphs, inputs[1], output=tensor(F32, [8, 96])))
    small, given = mode(model), [np.array([False]), weights(8, 256)]
    content = saved(small, tmp_path)
    assert len(content) < MODES[mode] * len(saved(model, tmp_path))
    assert error(litert_outputs(content, given, KERNELS[0])[0], run(model, given)[0]) < 0.03
    partly = mode(model, lambda operation: operation.name != "kept")
    assert [len(graph.operations) for graph in partly.subgraphs] == [1, 2]


@pytest.mark.parametrize("mode", MODES)
def test_weights_that_are_stored_in_float16_shrink_too(mode, tmp_path):
    b = nncli.Builder()
    halves = constant(weights(256, 96).astype(np.float16))
    filter = b.add("TRANSPOSE", b.add("CAST", halves, output=tensor(F32)), perm=[1, 0])
    model = b.model(b.add("FULLY_CONNECTED", b.input("x", F32, [8, 256]), filter, BIAS))
    assert len(saved(mode(model), tmp_path)) < MODES[mode] * len(saved(MODELS["dense"](), tmp_path))


def test_a_mark_on_weights_that_no_hybrid_kernel_takes_is_ignored(tmp_path):
    model = MODELS["dense"]()
    unsigned = with_main(model, with_8bit_weights(model.main, feature_level=1, hybrid=True))
    assert [each[0] for each in operators(saved(unsigned, tmp_path))] == types(unsigned)
