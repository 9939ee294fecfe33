"""A model with open extents is imported once, and then runs at every shape without its engine."""

import numpy as np
import onnx
import pytest

import nncli
from nncli.errors import OpFailed
from nncli.rewrite.resizing import resized
from nncli.rewrite.sizing import related
from tests.convert.onnx.harness import agrees, convert, make, random, run_source, types

CONSTANTS = {
    **{f"i{n}": n for n in range(4)},
    **{f"v{n}": [n] for n in range(5)},
    "last": [-1],
    "end": [2**63 - 1],
    "huge": 10**9,
    "heads": [2, 2],
    "zeros": [0, 0],
    "ones": [1.0, 1.0],
    "ratio": 0.7,
    "zero": 0.0,
    "one": 1.0,
    "w": random(4, 4),
    "filter": random(2, 2, 3, 3),
}
SEQUENCES = "float[b,s,4] x", [[(1, 1, 4)], [(3, 5, 4)], [(2, 0, 4)], [(0, 3, 4)]]
SOME_SEQUENCES = SEQUENCES[0], SEQUENCES[1][:2]
PAIRS = "float[n,m] x, float[n,m] z", [[(2, 3)] * 2, [(1, 3), (4, 1)], [(2, 1), (1, 0)]]
IMAGES = "float[b,2,h,w] x", [[(1, 2, 7, 9)], [(2, 2, 4, 3)], [(1, 2, 12, 10)]]
LENGTH = "shape = Shape(x)  n = Gather(shape, i1)  count = Unsqueeze(n, v0)"
SIZE = "hw = Shape<start=2>(x)  real = Cast<to=1>(hw)"
CASES = {
    "heads": (
        SEQUENCES,
        "p = MatMul(x, w)  bs = Shape<end=2>(p)  t = Concat<axis=0>(bs, heads)"
        " r = Reshape<allowzero=1>(p, t)  q = Transpose<perm=[0,2,1,3]>(r)"
        " k = Transpose<perm=[0,2,3,1]>(r)  y = MatMul(q, k)",
    ),
    "causal mask": (
        SEQUENCES,
        f"{LENGTH}  r = Range(i0, n, i1)  c = Unsqueeze(r, v1)  m = LessOrEqual(r, c)"
        " y = Where(m, zero, one)",
    ),
    "expand as torch writes it": (
        SEQUENCES,
        f"{LENGTH}  t = Concat<axis=0>(v2, last, count, last)  e = Equal(t, last)"
        " s = Where(e, v1, t)  y = Expand(x, s)",
    ),
    "a width that pads or crops": (
        SOME_SEQUENCES,
        f"{LENGTH}  d = Sub(v3, count)  p = Concat<axis=0>(zeros, zeros, d, v0)  y = Pad(x, p)",
    ),
    "halves": (
        SEQUENCES,
        f"{LENGTH}  h = Div(count, v2)  a = Slice(x, v0, h, v1)  c = Slice(x, h, end, v1)"
        " y = Concat<axis=1>(c, a)",
    ),
    "a size that comes to -1": (
        SOME_SEQUENCES,
        f"{LENGTH}  d = Sub(count, v2)  t = Concat<axis=0>(d, v4)"
        " a = Slice(x, v0, v3, v1)  b = Slice(a, v0, v1)  r = Reshape(b, t)  y = Shape(r)",
    ),
    "shapes as data": (
        SEQUENCES,
        "s = Shape(x)  d = Sub(s, i3)  q = Div(d, i2)  r = Mod<fmod=1>(d, i2)  m = Mod(d, i2)"
        " p = Mul(s, huge)  a = Pow(s, i2)  y = Concat<axis=0>(q, r, m, p, a)",
    ),
    "the last step": (SOME_SEQUENCES, "y = Gather<axis=1>(x, last)"),
    "the best few": (SOME_SEQUENCES, f"{LENGTH}  k = Min(count, v3)  v, y = TopK<axis=1>(x, k)"),
    "names that lie": (
        PAIRS,
        "a = Add(x, z)  s = Shape(a)  c = ConstantOfShape(s)  y = Concat<axis=0>(a, c)",
    ),
    "sizes in floats": (
        IMAGES,
        f"{SIZE}  m = Mul(real, ratio)  f = Floor(m)  i = Cast<to=7>(f)  bc = Shape<end=2>(x)"
        ' t = Concat<axis=0>(bc, i)  r = Resize<mode="linear">(x, , , t)'
        " y = Conv<pads=[1,1,1,1]>(r, filter)",
    ),
    "computed scales": (
        IMAGES,
        f"{SIZE}  more = Add(real, one)  q = Div(more, real)  s = Concat<axis=0>(ones, q)"
        " y = Resize(x, , s)",
    ),
    "down and up": (
        IMAGES,
        "p = MaxPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)"
        ' c = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(p, filter)  s = Shape(x)'
        " r = Resize(c, , , s)  y = Concat<axis=1>(x, r)",
    ),
}


def reference(model, inputs):
    return list(nncli.compile(model, ["nnapi-reference"], cache=False).run(inputs).values())


def assert_agrees(model, source, inputs):
    for actual, expected in zip(reference(model, inputs), run_source(source, inputs), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(actual, expected, atol=2e-5)


def saved(folder, source):
    nncli.save(convert(folder, source), folder / "model.nnm")
    model = nncli.load(folder / "model.nnm")
    assert "ai.onnx" not in model.used_extensions()
    return model


def untyped(inputs, body, opset=18):
    source = make(f"({inputs}) => (float[] y)", body, opset, **CONSTANTS)
    source.graph.output[0].ClearField("type")
    return source


def all_types(model):
    return [operation.type_name for graph in model.graphs for operation in graph.operations]


@pytest.mark.parametrize("case", CASES)
def test_the_nnm_gives_what_the_onnx_gives(tmp_path, case):
    (inputs, runs), body = CASES[case]
    source = untyped(inputs, body)
    model = saved(tmp_path, source)
    assert not [step.obstacle for step in related(model.main).steps if step.obstacle]
    for shapes in runs:
        feeds = dict(zip(model.inputs, (random(*shape) for shape in shapes), strict=True))
        assert_agrees(model, source, feeds)
        if all(map(all, shapes)):
            fixed = resized(model, shapes)
            assert "nncli.extra:SHAPE" not in types(fixed)
            assert_agrees(fixed, source, feeds)


def test_a_stride_longer_than_the_window_skips_the_last_pixels(tmp_path):
    window = 'auto_pad="SAME_LOWER", kernel_shape=[3,2], strides=[4,1], storage_order=1'
    body = f"y = MaxPool<{window}>(x)"
    agrees(tmp_path, untyped(IMAGES[0], body), {"x": random(1, 2, 4, 3)})


def test_each_formula_is_computed_once(tmp_path):
    layer = """p{0} = MatMul({1}, w)  s{0} = Shape<end=2>(p{0})  t{0} = Concat<axis=0>(s{0}, heads)
        r{0} = Reshape(p{0}, t{0})  e{0} = Softmax(r{0})  u{0} = Shape({1})
        {2} = Reshape(e{0}, u{0})  """
    body = "".join(layer.format(*row) for row in zip("123", "xac", "acy", strict=True))
    found = types(convert(tmp_path, untyped(SEQUENCES[0], body)))
    shape_work = "nncli.extra:SHAPE", "GATHER", "nncli.extra:CONCATENATION"
    assert list(map(found.count, shape_work)) == [1, 2, 2]


def test_reading_a_shape_prevents_no_fusion(tmp_path):
    body = "c = Conv(x, filter)  s = Shape(c)  r = Relu(c)  y = Reshape(r, s)"
    assert "RELU" not in types(convert(tmp_path, untyped(IMAGES[0], body)))


def test_inputs_keep_the_names_of_their_extents(tmp_path):
    model = saved(tmp_path, untyped(SEQUENCES[0], "y = Relu(x)"))
    assert model.inputs["x"].extent_names == ("b", "s", "")


def test_equal_searches_are_one(tmp_path):
    body = """m = Greater(x, zero)  a = NonZero(m)  b = NonZero(m)  p = Transpose(a)
        q = Transpose(b)  v = GatherND(x, p)  n = Neg(v)  y = ScatterND(x, q, n)"""
    source = untyped("float[n,m] x", body)
    model = saved(tmp_path, source)
    assert types(model).count("nncli.extra:NONZERO") == 1
    for x in random(3, 4), -np.ones((2, 1), np.float32):
        assert_agrees(model, source, {"x": x})


def test_a_range_to_a_limit_that_data_decides(tmp_path):
    body = "c = Ceil(x)  t = ReduceSum<keepdims=0>(c)  n = Cast<to=7>(t)  y = Range(i1, n, i2)"
    source = untyped("float[n] x", body)
    model = saved(tmp_path, source)
    for x in [2.5, 4], [0.5], [-3]:
        assert_agrees(model, source, {"x": np.array(x, np.float32)})


SQUEEZE = """shape = Shape(x)  n = Gather(shape, i1)  lone = Equal(n, i1)
    z = If(lone) <then_branch = t () => (float[] a) { a = Squeeze(x, v1) },
                  else_branch = e () => (float[] b) { b = Identity(x) }>"""


@pytest.mark.parametrize("rest", ["a = Relu(z)  y = Flatten(a)", "y = Relu(z)"])
def test_branches_may_give_different_ranks(tmp_path, rest):
    source = untyped(SEQUENCES[0], f"{SQUEEZE} {rest}")
    model = saved(tmp_path, source)
    for shape in (3, 1, 4), (2, 5, 4):
        assert_agrees(model, source, {"x": random(*shape)})
        fixed = resized(model, [shape])
        assert "IF" not in types(fixed)
        assert_agrees(fixed, source, {"x": random(*shape)})


def test_a_branch_that_the_rest_does_not_fit_fails_when_taken(tmp_path):
    source = untyped(SEQUENCES[0], f"{SQUEEZE} y = Gemm(z, w)")
    model = saved(tmp_path, source)
    assert_agrees(model, source, {"x": random(3, 1, 4)})
    with pytest.raises(OpFailed, match=r"else_branch, which does not fit.*Gemm"):
        reference(model, [random(3, 2, 4)])


@pytest.mark.parametrize("step", ["Add(v, x)", "Concat<axis=1>(v, x)"])
def test_a_loop_over_an_open_extent(tmp_path, step):
    body = f"""{LENGTH}  r = Loop(n, "", x) <body = step (int64 i, bool go, float[] v) =>
        (bool more, float[] next) {{ more = Identity(go)  next = {step} }}>  y = Flatten(r)"""
    source = untyped(SEQUENCES[0], body)
    model = saved(tmp_path, source)
    for shape in (2, 3, 4), (1, 1, 4):
        assert_agrees(model, source, {"x": random(*shape)})


def test_silero_vad(shared, tmp_path):
    source = onnx.load(shared / "models" / "silero_vad.onnx")
    model = saved(tmp_path, source)
    for batch, samples, rate in (1, 576, 16000), (3, 288, 8000):
        inputs = {"input": random(batch, samples), "state": random(2, batch, 128)}
        fixed = resized(model, [*(array.shape for array in inputs.values()), None])
        assert "nncli.extra:SHAPE" not in all_types(fixed)
        for each in model, fixed:
            assert_agrees(each, source, inputs | {"sr": np.array(rate)})


def test_random_numbers_have_their_distributions(tmp_path):
    body = """a = RandomNormalLike<mean=3.0, scale=2.0>(x)  b = RandomNormalLike(x)
        c = RandomUniformLike<low=-1.0, high=5.0>(x)  d = RandomUniform<shape=[40000]>()
        e = RandomNormal<shape=[40000], seed=1.0>()"""
    results = ", ".join(f"float[] {name}" for name in "abcde")
    model = saved(tmp_path, make(f"(float[n] x) => ({results})", body))
    compiled = nncli.compile(model, ["nnapi-reference"], cache=False)
    first, second = (np.stack([*compiled.run([random(40000)]).values()]) for _ in range(2))
    np.testing.assert_allclose(first.mean(1), [3, 0, 2, 0.5, 0], atol=0.04)
    np.testing.assert_allclose(first.std(1), [2, 1, 3**0.5, 12**-0.5, 1], rtol=0.02)
    assert abs((np.abs(first[1]) < 1).mean() - 0.6827) < 0.01
    assert -1 <= first[2].min() <= first[2].max() <= 5
    np.testing.assert_allclose(np.corrcoef([*first, *second]), np.eye(10), atol=0.025)
