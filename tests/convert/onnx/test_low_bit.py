"""Blockwise weights and dynamically quantized products, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import nncli
from nncli.errors import BadData
from tests.cli.harness import cli
from tests.convert.onnx.harness import agrees, convert, make, random, run_source, types
from tests.tflite_files import USUAL_KERNELS, litert_outputs

RANDOM = np.random.default_rng(0)


def integers(shape, dtype=np.uint8, most=None):
    limits = ml_dtypes.iinfo(dtype)
    low, high = (-most, most) if most else (limits.min, limits.max)
    return RANDOM.integers(max(low, limits.min), high, shape, endpoint=True).astype(dtype)


def scales(*shape, dtype=np.float32):
    return RANDOM.uniform(0.001, 0.004, shape).astype(dtype)


def n_bits(x="float[n,3,64]", depth=64, block=32, bits=4, level=0, zero_points=None, bias=False):
    dtype, count = np.dtype(np.float16 if "16[" in x else np.float32), -(-depth // block)
    constants = {
        "w": integers((40, count, block * bits // 8)),
        "s": scales(40 * count, dtype=dtype),
    }
    if zero_points == "packed":
        constants["z"] = integers((40, -(-count * bits // 8)))
    elif zero_points:
        constants["z"] = RANDOM.uniform(0, 15, (40, count)).astype(dtype)
    if bias:
        constants["b"] = random(40).astype(dtype)
    inputs = "x, w, s" + (", z" if zero_points else ', ""' * bias) + ', "", b' * bias
    attributes = f"K={depth}, N=40, bits={bits}, block_size={block}, accuracy_level={level}"
    body = f"y = com.microsoft.MatMulNBits<{attributes}>({inputs})"
    return make(f"({x} x) => ({x.partition('[')[0]}[] y)", body, **constants)


def dynamic(product="MatMulInteger", x="float[n,3,24]", shape=(24, 10), each=(), dtype=np.int8):
    """Signed weights have 7 bits, as larger ones overflow in ONNX Runtime's kernel for AVX2."""
    is_signed = dtype is np.int8
    body = f"""q, scale, zero = DynamicQuantizeLinear(x)  both = Mul(scale, s)
        sums = {product}(q, w, zero, z)  real = Cast<to=1>(sums)  y = Mul(real, both)"""
    zero_points = np.zeros(each, dtype) if is_signed else integers(each)
    weights = integers(shape, dtype, 64 if is_signed else None)
    return make(f"({x} x) => (float[] y)", body, w=weights, s=scales(*each), z=zero_points)


def is_compiled(model):
    return {step.device for step in nncli.compile(model, cache=False).plan.steps} == {"cpu-jit"}


def check(folder, source, *operations, **details):
    model = agrees(folder, source, **details)
    ours = {name.removeprefix("nncli.extra:") for name in types(model)}
    assert ours & {"DEQUANTIZE_BLOCKS", "FAKE_QUANTIZE"} == set(operations)
    assert not any(name.startswith("ai.onnx") for name in ours)
    return model


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(
    "details",
    [
        {},
        {"x": "float[64]", "block": 16, "zero_points": "packed", "bias": True},
        {"x": "float[2,1,2,2,80]", "depth": 80, "zero_points": "packed"},
        {"x": "float[n,128]", "depth": 128, "block": 128, "bits": 8, "zero_points": "packed"},
    ],
    ids=["plain", "vector", "ragged", "8 bits"],
)
def test_matmul_n_bits(details, level, tmp_path):
    operations = ["DEQUANTIZE_BLOCKS", *["FAKE_QUANTIZE"] * (level == 4)]
    check(tmp_path, n_bits(level=level, **details), *operations)


@pytest.mark.parametrize(
    ("details", "atol"),
    [
        ({"zero_points": "floats"}, 1e-5),
        ({"bits": 2}, 1e-5),
        ({"x": "float16[n,64]", "bias": True}, 2e-3),
    ],
)
def test_matmul_n_bits_in_other_types(details, atol, tmp_path):
    check(tmp_path, n_bits(**details), "DEQUANTIZE_BLOCKS", atol=atol)


@pytest.mark.parametrize(
    ("attribute", "value"), [("K", 32), ("N", 41), ("N", 0), ("block_size", 0)]
)
def test_attributes_that_do_not_fit_the_weights(attribute, value, tmp_path):
    source = n_bits()
    next(a for a in source.graph.node[0].attribute if a.name == attribute).i = value
    with pytest.raises(nncli.NnapiError, match="MatMulNBits"):
        nncli.compile(convert(tmp_path, source)).run([random(1, 3, 64)])


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.uint8])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_gather_block_quantized(dtype, has_zero_points, tmp_path):
    is_packed = dtype is np.uint8
    constants = {"w": integers((9, 20 if is_packed else 40), dtype), "s": scales(9, 3)}
    constants["z"] = integers((9, 2 if is_packed else 3), dtype)
    body = (
        f"y = com.microsoft.GatherBlockQuantized<block_size=16>(w, i, s{', z' * has_zero_points})"
    )
    source = make("(int64[a,b] i) => (float[] y)", body, 21, **constants)
    inputs = {"i": np.array([[0, 8, -2], [3, 3, 1]])}
    assert is_compiled(check(tmp_path, source, "DEQUANTIZE_BLOCKS", inputs=inputs))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8])
def test_dequantize_linear_in_blocks(dtype, tmp_path):
    body = "real = DequantizeLinear<axis=0, block_size=16>(w, s, z)  y = MatMul(x, real)"
    constants = {"w": integers((40, 33), dtype), "s": scales(3, 33), "z": integers((3, 33), dtype)}
    source = make("(float[n,40] x) => (float[] y)", body, 21, **constants)
    check(tmp_path, source, "DEQUANTIZE_BLOCKS")


def test_a_block_that_is_far_longer_than_its_axis(tmp_path):
    body = f"real = DequantizeLinear<axis=0, block_size={2**40}>(w, s)  y = MatMul(x, real)"
    constants = {"w": integers((5, 3), ml_dtypes.int4), "s": scales(1, 3)}
    model = convert(tmp_path, make("(float[1,5] x) => (float[] y)", body, 21, **constants))
    expected = random(1, 5) @ (constants["w"].astype("f4") * constants["s"])
    np.testing.assert_allclose(nncli.compile(model).run([random(1, 5)])["y"], expected, atol=1e-7)


@pytest.mark.parametrize(
    "details",
    [
        {},
        {"each": (10,)},
        {"dtype": np.uint8},
        {"product": "ConvInteger<pads=[1,0,2,1]>", "x": "float[2,4,h,5]", "shape": (6, 4, 3, 3)},
        {"product": "ConvInteger<group=4>", "x": "float[1,4,9]", "shape": (4, 1, 3)},
    ],
)
def test_dynamically_quantized_products(details, tmp_path):
    details = {"dtype": np.uint8 if "product" in details else np.int8} | details
    assert is_compiled(check(tmp_path, dynamic(**details), "FAKE_QUANTIZE"))


def test_a_zero_point_for_each_channel(tmp_path):
    check(tmp_path, dynamic(each=(10,), dtype=np.uint8), "FAKE_QUANTIZE", "DEQUANTIZE_BLOCKS")


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z, b)",
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, s)",
        """q, scale, zero = DynamicQuantizeLinear(x)
        y = com.microsoft.MatMulIntegerToFloat(q, w, scale, s, zero, z, b)""",
    ],
)
def test_the_optimizers_fused_products(body, tmp_path):
    constants = {"w": integers((24, 10), np.int8, 64), "s": scales(10), "z": np.zeros(10, np.int8)}
    source = make("(float[n,24] x) => (float[] y)", body, b=random(10), **constants)
    check(tmp_path, source, "FAKE_QUANTIZE")


@pytest.mark.parametrize("change", ["no zero point", "sums are read"])
def test_other_integer_products_stay_exact_on_onnx_runtime(change, tmp_path):
    source = dynamic()
    if change == "no zero point":
        source.graph.node[2].input[2] = ""
    else:
        source.graph.output.add(name="sums")
    assert "ai.onnx:MatMulInteger" in types(agrees(tmp_path, source))


@pytest.mark.parametrize(
    "source", [n_bits(level=4, zero_points="packed"), dynamic()], ids=["blocks", "dynamic"]
)
def test_other_formats_and_feature_levels(source, tmp_path):
    depth = source.graph.input[0].type.tensor_type.shape.dim[-1].dim_value
    x, model = random(2, 3, depth), convert(tmp_path, source)
    (expected,) = run_source(source, {"x": x})
    for ending in "nnm", "tflite":
        nncli.save(model, tmp_path / f"model.{ending}")
    assert "FAKE_QUANTIZE" in cli("inspect", tmp_path / "model.nnm").stdout
    stored = nncli.load(tmp_path / "model.nnm", input_shapes={"x": x.shape})
    adapted = nncli.adapt(stored, feature_level=4).model
    assert not any(":" in name for name in types(adapted))
    results = [nncli.compile(each).run([x])["y"] for each in (stored, adapted)]
    results += litert_outputs((tmp_path / "model.tflite").read_bytes(), [x], USUAL_KERNELS)
    for y in results:
        np.testing.assert_allclose(y, expected, 1e-5, 1e-5)


@pytest.mark.parametrize("source", [n_bits(level=4), dynamic()], ids=["blocks", "dynamic"])
def test_weights_do_not_cross_between_steps(source, tmp_path):
    source.graph.node[0].input[0] = "curved"
    source.graph.node.append(helper.make_node("Relu", ["x"], ["positive"]))
    source.graph.node.append(helper.make_node("Celu", ["positive"], ["curved"], alpha=-1.0))
    model = convert(tmp_path, source)
    first, middle, _ = nncli.compile(model, cache=False).plan.steps
    assert [model.main.operations[index].type for index in first.operations] == ["RELU"]
    assert middle.device == "onnxruntime"


def test_strict_names_what_nnapi_lacks(tmp_path):
    with pytest.raises(BadData) as refusal:
        convert(tmp_path, n_bits(), strict=True)
    assert "each block" in refusal.value.problems[0].message
