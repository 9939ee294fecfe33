"""Each row is a model, and the operations that it must become. Results are ONNX Runtime's."""

import numpy as np
import pytest

import nncli
from nncli.runtime import Planner
from nncli.runtime.summary import summarize
from tests.convert.onnx.harness import agrees, make, random, types
from tests.convert.onnx.lowering_cases import (
    AFTER_CONVOLUTION,
    ANY_BATCH,
    ANY_IMAGE,
    CONSTANTS,
    IMAGE,
    OTHERS,
)


def convert_row(folder, inputs, body, opset=18, result="float[] y"):
    words = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    used = {name: value for name, value in CONSTANTS.items() if name in words}
    return agrees(folder, make(f"({inputs}) => ({result})", body, opset, **used))


@pytest.mark.parametrize(("body", "expected"), AFTER_CONVOLUTION.items())
def test_nodes_read_nhwc_without_a_transpose(tmp_path, body, expected):
    model = convert_row(tmp_path, IMAGE, f"c = Conv(x, w1)  {body}")
    first, convolution, *rest = types(model)
    assert (first, convolution) == ("TRANSPOSE", "CONV_2D")
    assert rest[: len(expected.split())] == expected.split()
    assert rest[len(expected.split()) :] in ([], ["TRANSPOSE"], ["RESHAPE"])


@pytest.mark.parametrize(
    "body", [body for body in AFTER_CONVOLUTION if "Reshape" not in body and "none" not in body]
)
def test_nodes_take_any_batch(tmp_path, body):
    assert not convert_row(tmp_path, ANY_BATCH, f"c = Conv(x, w1)  {body}").used_extensions()


@pytest.mark.parametrize(("inputs", "body", "expected"), OTHERS)
def test_other_forms(tmp_path, inputs, body, expected):
    assert types(convert_row(tmp_path, inputs, body)) == expected.split()


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "y = Softmax<axis=2>(x)"),
        (11, "y = LogSoftmax(x)"),
        (9, 'y = Upsample<mode="linear">(x, double)'),
        (9, "y = Upsample(x, double)"),
        (10, 'y = Resize<mode="linear">(x, double)'),
        (9, "y = Clip<min=0.25, max=0.5>(x)"),
        (9, "y = Pad<pads=[0,0,1,1,0,0,1,1], value=3.0>(x)"),
        (9, "y = Slice<starts=[1], ends=[99], axes=[2]>(x)"),
        (9, "d = ReduceMean<axes=[0]>(x)  e = Squeeze<axes=[0]>(d)  y = Unsqueeze<axes=[3]>(e)"),
        (11, "d, y = Split<axis=1, split=[1,3]>(x)"),
        (9, "y, i = TopK<k=2, axis=1>(x)"),
        (21, "y = GroupNormalization<num_groups=2>(x, positive4, b4)"),
        (20, 'y = Gelu<approximate="tanh">(x)'),
    ],
)
def test_each_opset_has_its_own_meaning(tmp_path, opset, body):
    assert not convert_row(tmp_path, IMAGE, body, opset).used_extensions()


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("op", "gates", "outputs"), [("LSTM", 4, "y, h, c"), ("RNN", 1, "y, h")])
def test_recurrent_layers(tmp_path, direction, op, gates, outputs):
    count = 2 if direction == "bidirectional" else 1
    results = ", ".join(f"float[] {name}" for name in outputs.split(", "))
    source = make(
        f"(float[5,2,3] x, float[{count},2,4] h0) => ({results})",
        f'{outputs} = {op}<hidden_size=4, direction="{direction}">(x, w, r, b, "", h0)',
        w=random(count, gates * 4, 3),
        r=random(count, gates * 4, 4),
        b=random(count, gates * 8),
    )
    model = agrees(tmp_path, source)
    assert not model.used_extensions()
    assert types(model).count(f"UNIDIRECTIONAL_SEQUENCE_{op}") == count


@pytest.mark.parametrize(
    ("inputs", "body", "result", "reason"),
    [
        (IMAGE, "y = Erf(x)", "float", "NNAPI has no Erf"),
        (IMAGE, "y = Gelu(x)", "float", "NNAPI has no Gelu"),
        (IMAGE, "y = Celu<alpha=-1.0>(x)", "float", "alpha is -1"),
        (IMAGE, "d, y = MaxPool<kernel_shape=[2,2]>(x)", "int64", "does not give its output 1"),
        (IMAGE, "y = LayerNormalization<stash_type=11>(x, x)", "float", "stash_type = 11"),
        ("int64[3] x", "y = Add(x, x)", "int64", "has no int64"),
        ("uint8[3] x", "y = Add(x, x)", "uint8", "plain uint8"),
        ("int32[9] x", "y = Cast<to=2>(x)", "uint8", "wraps integers"),
        (ANY_IMAGE, "s = Shape(x)  y = Reshape(x, s)", "float", "--input-shape"),
    ],
)
def test_what_nnapi_lacks_has_a_reason(tmp_path, inputs, body, result, reason):
    model = convert_row(tmp_path, inputs, body, 20, f"{result}[] y")
    assert any(reason in operation.reason for operation in model.main.operations)


@pytest.mark.parametrize(("units", "expected"), [(4, []), (1024, ["CAST"])])
def test_large_float16_weights_are_widened_by_the_run(tmp_path, units, expected):
    weights = random(512, units, low=-0.1, high=0.1).astype(np.float16)
    source = make(
        "(float[1,512] x) => (float[] y)", "c = Cast<to=1>(w)  y = MatMul(x, c)", w=weights
    )
    assert types(agrees(tmp_path, source)) == [*expected, "FULLY_CONNECTED"]


def test_an_infinite_mask_is_not_clamped(tmp_path):
    body = "m = Where(keep, zero, lowest)  y = Add(x, m)"
    source = make("(float[8] x, bool[8] keep) => (float[8] y)", body, zero=0.0, lowest=-np.inf)
    assert types(agrees(tmp_path, source))[-1] == "ADD"
    source.graph.node[-1].op_type = "Sub"
    assert types(agrees(tmp_path, source))[-1] == "SUB"


def test_a_convolutional_network_needs_only_feature_level_2(tmp_path):
    body = "c = Conv(x, w, b)  d = GlobalAveragePool(c)  e = Flatten(d)  y = Softmax(e)"
    assert nncli.validate(convert_row(tmp_path, IMAGE, body)).feature_level == 2


def test_operations_on_int64_are_refused_for_one_cause(tmp_path):
    body = "p = Add(x, x)  q = Mul(p, x)  r = Transpose(q)  y = Sub(r, r)"
    model = convert_row(tmp_path, "int64[2,3] x", body, result="int64[] y")
    (cause,) = summarize(Planner(model, ["feature-level-8", "nnapi-reference"])).causes
    assert len(cause.operations) == 4
