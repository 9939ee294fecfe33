"""An import keeps the file's meaning: its sizes, its sampling, and none of its stale hints."""

import re

import numpy as np
import onnx
import pytest
from ai_edge_litert import interpreter as litert

import nncli
from nncli.convert.onnx import sizes
from nncli.convert.onnx.lowerings import LOWERINGS
from nncli.convert.onnx.protos import without_declared_shapes
from nncli.errors import BadData, OpFailed
from tests.cli.harness import cli
from tests.convert.onnx.harness import agrees, convert, make, random, run, run_source, types


def row(*values):
    return np.array(values, np.float32).reshape(1, 1, 1, -1)


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


NEAREST = 'mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"'


@pytest.mark.parametrize(
    ("body", "opset", "x", "expected"),
    [
        (f'Resize<{NEAREST}>(x, "", scales)', 18, range(10), [0, 1, 2, 4, 5, 7, 8]),
        (
            'Resize<nearest_mode="round_prefer_ceil">(x, "", "", six)',
            18,
            range(20),
            [1, 5, 8, 11, 15, 18],
        ),
        ("Resize(x, scales)", 10, range(10), [0, 2, 3, 5, 6, 8, 9]),
        (
            "AveragePool<ceil_mode=1, count_include_pad=1, kernel_shape=[1,2], pads=[0,1,0,1],"
            " strides=[1,2]>(x)",
            17,
            [2, 4, 6],
            [1, 5],
        ),
        (
            'ConvTranspose<auto_pad="SAME_UPPER", output_padding=[0,1], strides=[1,2]>(x, w)',
            18,
            [1, 10],
            [2, 13, 20, 30],
        ),
        ("Elu<alpha=-1.0>(x)", 18, [-np.log(2), 0, 3], [0.5, 0, 3]),
    ],
)
def test_sizes_and_sampling(tmp_path, body, opset, x, expected):
    constants = {"scales": [1, 1, 1, 0.7], "six": [1, 1, 1, 6], "w": row(1, 2, 3)}
    source = make(f"(float[1,1,1,{len(x)}] x) => (float[] y)", f"y = {body}", opset, **constants)
    model = agrees(tmp_path, source, {"x": row(*x)})
    assert not model.used_extensions()
    np.testing.assert_allclose(run(model, [row(*x)])[0], row(*expected), 1e-6)


def test_extents_of_one_name_may_differ(tmp_path):
    source = make(
        "(float[1,1,height,width] a, float[1,1,height,width] b) => (float[] y)",
        's = Shape(b)  y = Resize(a, "", "", s)',
    )
    inputs = {"a": counting(1, 1, 2, 2), "b": counting(1, 1, 4, 4)}
    assert run(agrees(tmp_path, source, inputs), inputs)[0].shape == (1, 1, 4, 4)


def test_a_product_broadcasts_batches_of_one_name(tmp_path):
    source = make(
        "(float[n,2,3] a, float[n,2,3] b, float[n,3,2] c) => (float[] y)",
        "s = Add(a, b)  y = MatMul(s, c)",
    )
    model = agrees(tmp_path, source)
    assert types(model) == ["ADD", "nncli.extra:BATCH_MATMUL"]
    agrees(tmp_path, source, {"a": random(4, 2, 3), "b": random(4, 2, 3), "c": random(1, 3, 2)})


BRANCH = "() => (float[1,2] {0}) <float[1,2] {0}2> {{ {0}2 = {1}(x)  {0} = Relu({0}2) }}"
STALE_IF = f"""y = If(c) <then_branch = t {BRANCH.format("a", "Neg")},
    else_branch = e {BRANCH.format("b", "Abs")}>"""
GROWING_LOOP = """y = Loop(two, "", x) <body = step (int64 i, bool go, float[3,4] v) =>
    (bool more, float[3,4] next) { more = Identity(go)  next = Concat<axis=0>(v, x) }>"""


@pytest.mark.parametrize(
    ("signature", "body"),
    [
        ("(float[batch,seq,3] x) => (float[batch,6] y", "y = Flatten(x)"),
        ("(float[batch,seq] x) => (float[batch,2] y", "y = Relu(x)"),
        ("(float[3,4] x) => (float[12] y", "y = Relu(x)"),
        ("(float[3,4] x) => (float[1,2] y", "k = Greater(x, x)  y = Compress<axis=0>(x, some)"),
        ("(float[3,4] x) => (float[2,2] y", "k = NonZero(x)  y = Cast<to=1>(k)"),
        ("(float[n,m] x, bool c) => (float[1,2] y", STALE_IF),
        ("(float[3,4] x) => (float[3,4] y", GROWING_LOOP),
    ],
)
def test_declared_shapes_are_only_hints(tmp_path, signature, body):
    def with_signature(signature):
        body_and_shape = f"{body}  s = Shape(y)"
        return make(f"{signature}, int64[] s)", body_and_shape, some=[True, False, True], two=2)

    source = with_signature(signature)
    x = counting(1, 4, 3) if "seq,3" in signature else counting(3, 4)
    inputs = {"x": x} | ({"c": np.array(True)} if "bool c" in signature else {})
    y, shape = run(convert(tmp_path, source), inputs)
    # ONNX Runtime believes some declarations, so it gets a model without them.
    honest = with_signature(re.sub(r"\[[\w,]*\] y", "[] y", signature))
    for node in (node for node in honest.graph.node if node.op_type == "If"):
        node.CopyFrom(without_declared_shapes(node))
    np.testing.assert_array_equal(y, run_source(honest, inputs)[0])
    assert tuple(shape) == y.shape


DECODER_STEP = make(
    "(float[1,p,2] past, float[1,1,2] x) => (float[] y, float[] keys, float[] total)",
    """y = Concat<axis=1>(past, x)  t = Transpose<perm=[0,2,1]>(past)  keys = MatMul(x, t)
    total = ReduceSum(past)""",
)
EMPTY_CACHE = {"past": np.zeros((1, 0, 2), np.float32), "x": counting(1, 1, 2)}


@pytest.mark.parametrize("shapes", [None, {"past": (1, 0, 2)}])
def test_an_input_may_be_empty(tmp_path, shapes):
    model = agrees(tmp_path, DECODER_STEP, EMPTY_CACHE, input_shapes=shapes)
    assert not model.used_extensions()
    nncli.save(model, tmp_path / "model.nnm")
    outputs = nncli.compile(nncli.load(tmp_path / "model.nnm")).run(EMPTY_CACHE)
    assert [array.tolist() for array in outputs.values()] == [[[[0, 1]]], [[[]]], [[[0]]]]


def test_a_model_that_was_not_imported_keeps_nnapis_rule():
    b = nncli.Builder()
    model = b.model(b.add("RELU", b.input("x", nncli.OperandType.TENSOR_FLOAT32, [None])))
    with pytest.raises(BadData, match="empty, which NNAPI forbids"):
        run(model, [np.zeros(0, np.float32)])


def run_command(folder, source, inputs, *options):
    onnx.save(source, folder / "model.onnx")
    names = [info.name for info in source.graph.output]
    np.savez(folder / "expected.npz", **dict(zip(names, run_source(source, inputs), strict=True)))
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
        options += ("-i", f"{name}={folder / name}.npy")
    return cli("run", folder / "model.onnx", "--expect", folder / "expected.npz", *options)


@pytest.mark.parametrize("options", [(), ("--input-shape", "past=1,0,2")])
def test_the_command_takes_an_empty_input(tmp_path, options):
    assert not run_command(tmp_path, DECODER_STEP, EMPTY_CACHE, *options).stderr


@pytest.mark.parametrize("body", ["y, i = TopK(x, none)", "y = Slice(x, none, none)"])
def test_a_result_may_be_empty(tmp_path, body):
    model = agrees(tmp_path, make("(float[3] x) => (float[] y)", body, none=[0]))
    assert run(model, [random(3)])[0].shape == (0,)


SCALED = make(
    "(float[1,n] x, int64 k) => (float[] y)",
    "f = Cast<to=1>(k)  m = Mul(x, f)  e = Cos(m)  y = Relu(e)",
)


@pytest.mark.parametrize("scalar", [(), ("--input-shape", "k=1"), ("--input-shape", "k=")])
def test_input_shapes_work_but_need_no_advice(tmp_path, scalar):
    inputs = {"x": counting(1, 2), "k": np.array(2)}
    assert not run_command(tmp_path, SCALED, inputs).stderr
    cli("convert", tmp_path / "model.onnx", tmp_path / "model.nnm")
    assert not cli("run", tmp_path / "model.nnm", "--input", "x=1,2", "--input", "k=2").stderr
    assert not run_command(tmp_path, SCALED, inputs, "--input-shape", "x=1,2", *scalar).stderr


@pytest.mark.parametrize(("result", "step"), [("float", "Relu"), ("double", "Cast<to=11>")])
def test_a_branch_that_is_never_taken_need_not_fit(tmp_path, result, step):
    """With a float64 result, the whole If goes to ONNX Runtime."""
    source = make(
        f"(float[1,n] x, bool c) => ({result}[] y)",
        f"""r = Tan(x)  y = If(c) <
            then_branch = wide () => ({result}[] a) {{ p = MatMul(r, w4)  a = {step}(p) }},
            else_branch = narrow () => ({result}[] b) {{ q = MatMul(r, w2)  b = {step}(q) }}>""",
        w4=9 * random(4, 3),
        w2=9 * random(2, 3),
    )
    inputs = {"x": random(1, 4), "c": np.array(True)}
    model = agrees(tmp_path, source, inputs, input_shapes={"x": (1, 4)})
    assert types(model)[-1] == ("IF" if result == "float" else "ai.onnx:If")
    with pytest.raises(OpFailed, match="MatMul"):
        run(model, inputs | {"c": np.array(False)})


@pytest.mark.parametrize(
    ("rate", "samples"), [(16000, 512), pytest.param(8000, 256, marks=pytest.mark.slow)]
)
def test_silero_vad_with_fixed_shapes(shared, tmp_path, rate, samples):
    inputs = {"input": random(1, samples), "state": random(2, 1, 128), "sr": np.array(rate)}
    shapes = {name: array.shape for name, array in inputs.items()}
    source = onnx.load(shared / "models" / "silero_vad.onnx")
    model = agrees(tmp_path, source, inputs, input_shapes=shapes)
    assert model.used_extensions() == ["nncli.extra"]

    nncli.save(model, tmp_path / "silero.tflite")
    written = litert.Interpreter(str(tmp_path / "silero.tflite")).get_signature_runner()
    outputs = written(**inputs)
    for name, expected in zip(model.outputs, run_source(source, inputs), strict=True):
        np.testing.assert_allclose(outputs[name], expected, atol=1e-4)
    if rate == 16000:  # the other branch cannot take so many samples
        with pytest.raises(RuntimeError):
            written(**inputs | {"sr": np.array(8000)})


@pytest.mark.parametrize(
    ("shape", "mean", "standard"),
    [
        ("1,2,2,2", "ReduceMean<axes=[2,3]>(d)", "AVERAGE_POOL_2D"),
        ("1,2,2,2", "ReduceMean<axes=[2,3], keepdims=0>(d)", "AVERAGE_POOL_2D"),
        ("1,2,4", "GlobalAveragePool(d)", "MEAN"),
        ("2,4", "ReduceMean<axes=[1]>(d)", "MEAN"),
    ],
)
def test_a_quantized_mean_rounds_to_nearest(tmp_path, shape, mean, standard):
    body = f"d = DequantizeLinear(x, s, z)  m = {mean}  y = QuantizeLinear(m, s, z)"
    source = make(f"(int8[{shape}] x) => (int8[] y)", body, 17, s=0.5, z=np.int8(0))
    x = np.array([1, 1, 1, 0, -1, -1, -1, 0], np.int8).reshape(list(map(int, shape.split(","))))
    model = agrees(tmp_path, source, {"x": x})
    assert standard in types(model) and not model.used_extensions()
    assert run(model, [x])[0].ravel().tolist() == [1, -1]


@pytest.mark.parametrize("error", [TypeError, ValueError, IndexError, ZeroDivisionError])
@pytest.mark.parametrize("stage", ["lowering", "inference"])
def test_a_bug_in_the_importer_is_reported_as_one(tmp_path, monkeypatch, error, stage):
    def broken(*_):
        raise error("oops")

    if stage == "lowering":
        monkeypatch.setitem(LOWERINGS, "Relu", LOWERINGS["Relu"]._replace(function=broken))
    else:
        monkeypatch.setitem(sizes.SHAPE_RULES, "Relu", broken)
    with pytest.raises(OpFailed, match=f'a bug in nncli .* Relu "y": {error.__name__}: oops'):
        convert(tmp_path, make("(float[2] x) => (float[2] y)", "y = Relu(x)"))


def test_operations_carry_their_nodes_numbers(tmp_path):
    body = "k = Constant<value=float {2.0}>()  m = Mul(x, k)  t = Sin(m)  y = Transpose(t)"
    model = agrees(tmp_path, make("(float[2,3] x) => (float[] y)", body))
    assert [(o.source_node, o.source_outputs) for o in model.main.operations] == [
        (1, (0,)),
        (2, (0,)),
        (2, (None,)),
    ]


def test_a_signal_of_rank_2_is_transformed_as_the_engine_does(tmp_path):
    body = "y = STFT(x, step, window)"
    source = make("(float[1,16] x) => (float[] y)", body, step=4, window=random(8))
    agrees(tmp_path, source)


@pytest.mark.parametrize(
    ("body", "shapes", "is_advised"),
    [
        ("y = Shape(x)", {}, True),
        ("n = NonZero(x)  y = Shape(n)", {}, False),
        ("r = Range(zero, count, one)  y = Shape(r)", {"x": (3,)}, False),
    ],
)
def test_fixing_sizes_is_advised_only_where_it_may_help(tmp_path, body, shapes, is_advised):
    source = make("(float[n] x, int64 count) => (int64[] y)", body, zero=0, one=1)
    model = convert(tmp_path, source, input_shapes=shapes)
    assert any("--input-shape" in o.reason for o in model.main.operations) == is_advised


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1])
def test_a_backward_slice_to_the_largest_integer_reaches_the_start(tmp_path, end):
    body = "y = Slice(x, start, end, axis, step)"
    source = make("(float[4] x) => (float[] y)", body, start=[2], end=[end], axis=[0], step=[-1])
    assert run(agrees(tmp_path, source), [np.arange(4)])[0].tolist() == [2, 1, 0]


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
@pytest.mark.parametrize("width", [1, 2, 3])
def test_each_mode_pads_with_its_own_elements(tmp_path, mode, width):
    body = f'y = Pad<mode="{mode}">(x, pads)'
    agrees(tmp_path, make("(float[4] x) => (float[] y)", body, opset=19, pads=[width, 1]))
