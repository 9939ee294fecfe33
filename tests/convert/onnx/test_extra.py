"""The operations of nncli's own extension: imported, saved, run, and written as TFLite."""

import math

import numpy as np
import pytest

import nncli
from nncli.errors import OpFailed
from nncli.ops.catalog import extra_operations
from nncli.ops.extra import WIDENED
from nncli.ops.numerics.erf import erf
from tests.convert.onnx.harness import agrees, convert, make, random, random_inputs, run, run_source

CONSTANTS = {
    "gates": np.linspace(-1, 1, 27, dtype=np.float32).reshape(1, 9, 3),
    "table": random(5, 3),
    "pairs": [[0, -1], [1, 2]],
    "flat": [-1],
    "axis": [1],
    "twice": [2, 1],
    "zero": 0,
    "one": 1,
    "three": 3,
    "unit": 1.0,
    "half": 0.5,
    "root2": math.sqrt(2),
    "inverse_root2": math.sqrt(0.5),
}
# The inputs, the result's type, the nodes, and the operations that they become.
CASES = [
    ("float[2,9] x", "float", "y = Erf(x)", "+ERF"),
    ("float[2,9] x", "float", "y = Gelu(x)", "+GELU"),
    *(
        ("float[2,9] x", "float", f"{scaled} e = Erf(s) a = Add(e, unit) {product}", "+GELU")
        for scaled, product in (
            ("s = Div(x, root2)", "p = Mul(x, a) y = Mul(p, half)"),
            ("s = Mul(inverse_root2, x)", "p = Mul(half, a) y = Mul(p, x)"),
            ("s = Div(x, root2)", "p = Mul(x, half) y = Mul(a, p)"),
        )
    ),
    *(  # these only resemble GELU
        ("float[2,9] x", "float", f"{start} e = Erf(s) a = Add(e, unit) {product}", operations)
        for start, product, operations in (
            ("s = Div(root2, x)", "p = Mul(x, a) y = Mul(p, half)", "DIV +ERF ADD MUL MUL"),
            ("s = Div(x, root2)", "p = Mul(s, a) y = Mul(p, half)", "DIV +ERF ADD MUL MUL"),
            ("s = Div(x, root2)", "p = Mul(x, a) y = Mul(p, root2)", "DIV +ERF ADD MUL MUL"),
            ("s = Div(x, root2)", "y = Mul(a, a)", "DIV +ERF ADD MUL"),
        )
    ),
    ("int64[2,3] x", "float", "y = Cast<to=1>(x)", "+CAST_INT64"),
    ("int64[2,3] x", "bool", "y = Equal(x, one)", "+CAST_INT64 EQUAL"),
    ("int64[2,3] x", "float", "y = Gather(table, x)", "+CAST_INT64 LESS ADD SELECT GATHER"),
    ("float[4,3] x", "int64", "y = ArgMax<keepdims=0>(x)", "ARGMAX +CAST_INT64"),
    ("float[2,3,4] x", "float", "y = GatherND(x, pairs)", "+GATHER_ND"),
    ("bool[3] c, float[2,3] x, float[2,1] z", "float", "y = Where(c, x, z)", "+SELECT_V2"),
    ("float[2,3,1,2,4] x", "float", "y = Transpose<perm=[3,0,2,4,1]>(x)", "+TRANSPOSE"),
    ("float[2,3,2,1,2,4] x", "float", "y = Transpose<perm=[0,3,2,5,1,4]>(x)", "+TRANSPOSE"),
    ("float[2,1,3,2,4] x", "float", "y = Squeeze(x, axis)", "+RESHAPE"),
    ("bool[2,3] x", "bool", "y = Reshape(x, flat)", "+RESHAPE"),
    ("int64[n,m] x", "int64", "y = Unsqueeze(x, axis)", "+EXPAND_DIMS"),
    ("int32[2,3] x", "int32", "y = Concat<axis=1>(x, x)", "+CONCATENATION"),
    ("bool[2,3] x", "bool", "y = Tile(x, twice)", "+TILE"),
    ("bool[2,3] x", "bool", "y = Gather(x, axis)", "+GATHER"),
    ("int64[2,3] x", "int64", "y = Gather<axis=1>(x, pairs)", "+GATHER"),
    ("int64[3,3] x", "int64", "y = Slice(x, axis, flat)", "+SLICE"),
    ("int64[2,3] x", "int64", "y = Identity(x)", "+RESHAPE"),
    (
        "float[2,3] x",
        "float",
        "y = GatherElements<axis=1>(x, pairs)",
        "RESHAPE +CONCATENATION +GATHER_ND",
    ),
    (
        "float[4,3] x",
        "int64",
        "a = ArgMax<keepdims=0>(x) y = Add(a, one)",
        "ARGMAX ADD +CAST_INT64",
    ),
    *(
        ("float[2,9] x", "float", f"y = {op}(x)", f"+{op.upper()}")
        for op in ("Cos", "Round", "Sign")
    ),
    ("int64[2,9] x", "int64", "y = Mod(x, three)", "+FLOOR_MOD"),
    ("int64[2,9] x", "int64", "y = CumSum(x, one)", "+CUMSUM"),
    ("float[2,3] x, float[2] u", "float", "y = ScatterND(x, pairs, u)", "+SCATTER_ND"),
    ("bool[2,9] x", "int64", "n = NonZero(x) y = Transpose(n)", "+NONZERO +CAST_INT64"),
    (
        "float[1,5,4] x, float[1,2,5] s",
        "int64",
        "y = NonMaxSuppression(x, s, three)",
        "+NON_MAX_SUPPRESSION +CAST_INT64",
    ),
    ("float[4,2,3] x", "float", "y = GRU<hidden_size=3>(x, gates, gates)", "+SEQUENCE_GRU RESHAPE"),
    ("float[n] x", "int64", "n = Size(x) y = Range(zero, n, one)", "+SHAPE +RANGE +CAST_INT64"),
    ("float[n] x, float[1] z", "float", "s = Shape(x) y = Expand(z, s)", "+SHAPE +BROADCAST"),
    ("float[2,3,2,1,2] x", "float", "y = Mul(x, x)", "+MUL"),
    ("float[4,3] x", "int64", "v, y = TopK(x, axis)", "GATHER TOPK_V2 GATHER +CAST_INT64"),
]


def source_of(inputs, result, body):
    return make(f"({inputs}) => ({result}[] y)", body, 20, **CONSTANTS)


def test_every_operation_has_a_case():
    """Random nodes reach the widened ones."""
    used = {word[1:] for case in CASES for word in case[3].split() if word[0] == "+"}
    others = {"QUANTIZED_SEQUENCE_LSTM", "DETECTION_POSTPROCESSING", "ATAN2"}  # from TFLite only
    others |= {"FAIL", "RANDOM_UNIFORM"}  # whose results cannot be compared
    others |= {"DEQUANTIZE_BLOCKS", "FAKE_QUANTIZE"}  # test_low_bit.py has them
    assert used | set(WIDENED) == {op.name for op in extra_operations().values()} - others


@pytest.mark.parametrize(("inputs", "result", "body", "operations"), CASES, ids=lambda text: text)
def test_it_runs_everywhere_and_is_not_called_nnapi(tmp_path, inputs, result, body, operations):
    source = source_of(inputs, result, body)
    feeds, model = random_inputs(source), agrees(tmp_path, source)
    names = [o.type_name.replace("nncli.extra:", "+") for o in model.main.operations]
    assert " ".join(names) == operations
    assert not nncli.validate(model, feature_level=8).valid

    shapes = {name: array.shape for name, array in feeds.items()}
    fixed = convert(tmp_path, source, input_shapes=shapes)
    for ending in ("nnm", "json", "tflite"):
        nncli.save(fixed, tmp_path / f"model.{ending}")
    runs = [("nnm", None), ("json", ["nnapi-reference"]), ("nnm", ["litert-cpu"]), ("tflite", None)]
    runs += [("nnm", ["onnxruntime"])] * all(o.is_imported_extension for o in fixed.main.operations)
    (expected,) = run_source(source, feeds)
    for ending, devices in runs:
        compiled = nncli.compile(nncli.load(tmp_path / f"model.{ending}"), devices)
        (actual,) = compiled.run(feeds).values()
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(actual.astype(float), expected.astype(float), atol=2e-6)


def test_a_cubic_resize_of_a_constant_is_folded(tmp_path):
    """As a vision transformer adapts its position embeddings to the image's size."""
    body = 'r = Resize<mode="cubic">(table, , , size)  y = Add(x, r)'
    constants = {"table": random(1, 2, 5, 5), "size": [1, 2, 3, 3]}
    source = make("(float[1,2,3,3] x) => (float[] y)", body, **constants)
    assert [operation.type for operation in agrees(tmp_path, source).main.operations] == ["ADD"]


def test_erf_is_within_two_roundings():
    x = np.concatenate([np.linspace(-6, 6, 4001), np.geomspace(1e-30, 1, 99), [np.inf]]).astype(
        "f4"
    )
    exact = np.array([math.erf(number) for number in x])
    np.testing.assert_allclose(erf(x), exact, rtol=0, atol=2 * 2.0**-23)
    np.testing.assert_allclose(erf(x), exact, rtol=1e-6)


def test_an_int64_beyond_int32_keeps_its_meaning(tmp_path):
    source = make(
        "(int64[3] x) => (bool[] same, int32[] low, bool[] set)",
        "same = Equal(x, one)  low = Cast<to=6>(x)  set = Cast<to=9>(x)",
        one=1,
    )
    agrees(tmp_path, source, {"x": np.array([1, 2**32 + 1, -(2**32)])})


def test_int64_arithmetic_is_narrowed_only_where_it_must_fit(tmp_path):
    """The first is how RoBERTa numbers the tokens that are not padding."""
    counted = "e = Equal(x, one)  n = Not(e)  m = Cast<to=7>(n)  c = CumSum(m, one)  p = Mul(c, m)"
    x = np.array([[5, 2**40, 7, 9, 3, 1, 1]])
    for factor, is_wide in (3, False), (2**30, True):
        body = f"{counted}  y = Mul(p, factor)"
        source = make("(int64[1,7] x) => (int64[] y)", body, one=1, factor=factor)
        operations = agrees(tmp_path, source, {"x": x}).main.operations
        assert all(operation.is_declared for operation in operations)
        assert any(operation.type_name == "nncli.extra:MUL" for operation in operations) == is_wide


@pytest.mark.parametrize("step", ["Add(w, one)", "Sub(one, w)", "Mul(w, w)", "CumSum(w, zero)"])
def test_an_int32_that_became_int64_may_outgrow_int32(tmp_path, step):
    source = make("(int32[3] x) => (int64[] y)", f"w = Cast<to=7>(x)  y = {step}", one=1, zero=0)
    agrees(tmp_path, source, {"x": np.array([2**31 - 1, 2**31 - 1, -(2**31)], np.int32)})


@pytest.mark.parametrize("device", ["nnapi-reference", "cpu-jit", "litert-cpu"])
def test_attention_with_an_infinite_mask_needs_no_engine(tmp_path, device):
    """As PyTorch exports it: a row that is wholly masked is NaN, and is then set to 0."""
    body = """m = Where(keep, zero, lowest)  a = Add(x, m)  s = Softmax(a)
              n = IsNaN(s)  y = Where(n, zero, s)"""
    signature = "(float[2,3,3] x, bool[1,3,3] keep) => (float[] a, float[] y)"
    source = make(signature, body, zero=0.0, lowest=-np.inf)
    feeds = {"x": random(2, 3, 3), "keep": np.tri(3, k=-1, dtype=bool)[None]}
    results = nncli.compile(convert(tmp_path, source), [device]).run(feeds)
    for actual, expected in zip(results.values(), run_source(source, feeds), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_a_position_outside_the_tensor_fails(tmp_path):
    model = convert(
        tmp_path, source_of("float[2,3] x, int64[1,2] i", "float", "y = GatherND(x, i)")
    )
    with pytest.raises(OpFailed, match=r"position \[1, 3\] is outside \[2,3\]"):
        run(model, [random(2, 3), np.array([[1, 3]])])
