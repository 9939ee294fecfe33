import numpy as np
import pytest

from nncli.model import OperandType
from tests.convert.onnx.harness import agrees, make, random, types

X_SCALE, Y_SCALE = np.float32(0.02), np.float32(0.05)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, dtype)


def between_qdq(body, dtype=np.uint8, shape="2,4,6,8", same_scale=False, **constants):
    """`body` makes r from the dequantized d."""
    name = np.dtype(dtype).name
    return make(
        f"({name}[{shape}] x) => ({name}[] y)",
        f"d = DequantizeLinear(x, xs, xz)  {body}  y = QuantizeLinear(r, ys, yz)",
        xs=X_SCALE,
        xz=dtype(9),
        ys=X_SCALE if same_scale else Y_SCALE,
        yz=dtype(9 if same_scale else 20),
        **constants,
    )


def agrees_within_a_step(folder, source):
    tensor = source.graph.input[0].type.tensor_type
    dtype = np.uint8 if tensor.elem_type == source.graph.initializer[0].UINT8 else np.int8
    x = integers(dtype, *(dim.dim_value for dim in tensor.shape.dim))
    model = agrees(folder, source, {"x": x}, atol=1)
    return [type for type in types(model) if type not in ("TRANSPOSE", "RESHAPE")], model


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("node", "x", "weights", "axis", "expected"),
    [
        ("Conv<pads=[1,1,1,1]>", "2,4,6,8", (6, 4, 3, 3), 0, "CONV_2D"),
        ("Conv<group=2>", "2,2,6,8", (6, 1, 3, 3), 0, "DEPTHWISE_CONV_2D"),
        ("Conv<group=2>", "2,4,6,8", (6, 2, 3, 3), 0, "GROUPED_CONV_2D"),
        ("Conv", "2,4,9", (6, 4, 3), 0, "CONV_2D"),
        ("ConvTranspose", "2,4,6,8", (4, 6, 3, 3), 1, "TRANSPOSE_CONV_2D"),
        ("Gemm<transB=1>", "3,8", (6, 8), 0, "FULLY_CONNECTED"),
        ("Gemm", "3,8", (8, 6), 1, "FULLY_CONNECTED"),
    ],
)
def test_weighted_nodes_become_one_quantized_operation(
    tmp_path, dtype, per_channel, node, x, weights, axis, expected
):
    scales = random(6, low=0.001, high=0.003) if per_channel else np.float32(0.002)
    source = between_qdq(
        f"w = DequantizeLinear<axis={axis}>(qw, ws)  b = DequantizeLinear<axis=0>(qb, bs)"
        f"  c = {node}(d, w, b)  r = Relu(c)",
        dtype,
        x,
        qw=integers(np.int8, *weights),
        ws=scales,
        qb=integers(np.int16, 6).astype(np.int32),
        bs=scales * X_SCALE,
    )
    operations, model = agrees_within_a_step(tmp_path, source)
    assert operations == ["CONV_2D" if per_channel and "Gemm" in node else expected]
    assert all(operand.type is not OperandType.TENSOR_FLOAT32 for operand in model.main.operands)


@pytest.mark.parametrize(
    ("body", "same_scale", "expected"),
    [
        ("r = Add(d, d)", False, "ADD"),
        ("r = Mul(d, d)", False, "MUL"),
        ("r = Concat<axis=1>(d, d)", False, "CONCATENATION"),
        ("r = LeakyRelu<alpha=0.1>(d)", False, "PRELU"),
        ("r = MaxPool<kernel_shape=[2,2]>(d)", True, "MAX_POOL_2D"),
        ("r = GlobalAveragePool(d)", True, "AVERAGE_POOL_2D"),
        ("r = Pad(d, pads)", True, "PAD"),
        ("r = Relu(d)", True, "RELU"),
        ("r = Flatten(d)", True, ""),
        ("s = Add(d, d)  r = Relu(s)", False, "ADD"),
        ("s = Concat<axis=1>(d, d)  r = Relu(s)", False, "CONCATENATION RELU"),
        # NNAPI fixes these results' scales, so with others they are computed in float.
        ("r = Flatten(d)", False, "DEQUANTIZE QUANTIZE"),
        ("r = Transpose(d)", False, "DEQUANTIZE QUANTIZE"),
        ("r = Relu(d)", False, "DEQUANTIZE RELU QUANTIZE"),
        ("r = Sigmoid(d)", False, "DEQUANTIZE LOGISTIC QUANTIZE"),
        ("r = GlobalAveragePool(d)", False, "DEQUANTIZE AVERAGE_POOL_2D QUANTIZE"),
        ("r = Add(d, xs)", False, "DEQUANTIZE ADD QUANTIZE"),
    ],
)
def test_other_nodes(tmp_path, body, same_scale, expected):
    source = between_qdq(body, same_scale=same_scale, pads=[0, 0, 1, 1, 0, 0, 1, 1])
    assert agrees_within_a_step(tmp_path, source)[0] == expected.split()


def test_weights_that_the_model_quantizes_are_folded(tmp_path):
    body = "q = QuantizeLinear(f, ws, wz)  w = DequantizeLinear(q, ws, wz)  r = Conv(d, w, b)"
    source = between_qdq(body, f=random(6, 4, 1, 1), ws=0.01, wz=np.int8(0), b=random(6))
    assert agrees_within_a_step(tmp_path, source)[0] == ["CONV_2D"]


def test_quantized_operators(tmp_path):
    source = make(
        "(uint8[2,4,6,8] x) => (uint8[] y)",
        "p = MaxPool<kernel_shape=[2,2]>(x)  q = Pad(p, pads)"
        "  y = QLinearConv(q, xs, xz, w, ws, wz, ys, xz, b)",
        xs=X_SCALE,
        xz=np.uint8(100),
        ys=Y_SCALE,
        pads=[0, 0, 1, 1, 0, 0, 1, 1],
        w=integers(np.int8, 6, 4, 3, 3) // 2,  # or ONNX Runtime's sums saturate on AVX2
        ws=random(6, low=0.001, high=0.003),
        wz=np.zeros(6, np.int8),
        b=integers(np.int16, 6).astype(np.int32),
    )
    assert agrees_within_a_step(tmp_path, source)[0] == ["MAX_POOL_2D", "PAD_V2", "CONV_2D"]


def test_weight_only_quantization_stays_small_and_needs_no_transpose(tmp_path):
    source = make(
        "(float[3,8] x) => (float[] y)",
        "w = DequantizeLinear(q, s)  y = MatMul(x, w)",
        q=integers(np.int8, 8, 6),
        s=random(6, low=0.01, high=0.02),
    )
    assert types(agrees(tmp_path, source)) == ["DEQUANTIZE", "FULLY_CONNECTED"]


def test_one_tensor_read_with_two_scales(tmp_path):
    body = "a = DequantizeLinear(x, one)  b = DequantizeLinear(x, other)  y = Sub(a, b)"
    agrees(tmp_path, make("(uint8[9] x) => (float[] y)", body, one=0.5, other=0.25))


def test_stored_values_of_different_scales_are_joined_unchanged(tmp_path):
    body = "a = QuantizeLinear(x, one)  b = QuantizeLinear(x, other)  y = Concat<axis=0>(a, b)"
    agrees(tmp_path, make("(float[9] x) => (uint8[] y)", body, one=0.03, other=0.011))
