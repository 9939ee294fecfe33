"""Files whose meaning NNAPI's nearest operation would change."""

import random
from unittest import mock

import numpy as np
import pytest

import nncli
from nncli.convert.tflite.format.counterparts import new_options
from nncli.convert.tflite.format.parsing import parse
from nncli.convert.tflite.importer.lowerings import IMPORTS
from nncli.errors import BadData, NnapiWarning, OpFailed, ProblemsFound
from tests.convert.tflite.builtin_cases import CASES
from tests.fuzzing.mutation import mutate_tree
from tests.tflite_files import (
    File,
    assert_agree,
    check_file,
    const,
    fed,
    floats,
    litert_outputs,
    one_operator,
    options,
    our_outputs,
    out,
    reasons,
    stored,
    variable,
)


@pytest.fixture
def run(tmp_path):
    def run(file, **settings):
        model = nncli.load(file.save(tmp_path), **settings)
        return list(nncli.compile(model, cache=False).run(file.values).values())

    return run


def test_a_quantized_mean_rounds_to_nearest(run):
    x = fed([[[1, -1], [1, -1], [1, -1], [0, 0]]], "int8", 1.0)
    file = one_operator("MEAN", [x, [1]], out("int8", 1.0), options("Reducer"))
    assert run(file, strict=True)[0].tolist() == [[1, -1]]


@pytest.mark.parametrize("axes", [[0], [1, 2], [-1], [0, 2], [0, 1, 2], fed([1])], ids=str)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_quantized_mean_rounds_to_nearest_over_any_axes(axes, dtype, tmp_path):
    x = fed(stored(3, 5, 7, dtype=dtype), None, 0.5, 7)  # odd counts give no ties
    file = one_operator("MEAN", [x, axes], out(dtype, 0.5, 7), options("Reducer", keepDims=True))
    file.settle_shapes()
    (y,) = our_outputs(nncli.load(file.save(tmp_path), strict=True), file.values)
    exact = x.value.mean(tuple(getattr(axes, "value", axes)), keepdims=True)
    np.testing.assert_array_equal(y, np.rint(exact))


def test_top_k_gives_the_earlier_of_equal_elements_first(run):
    file = one_operator("TOPK_V2", [fed([[1.0, 7, 7, 3, 7]]), 3], [out(), out("int32")])
    assert run(file, strict=True)[1].tolist() == [[1, 2, 4]]


def written_and_ours(model, x, folder):
    nncli.save(model, folder / "model.tflite")
    return litert_outputs((folder / "model.tflite").read_bytes(), [x]), our_outputs(model, [x])


def test_a_written_top_k_gives_the_later_first_as_nnapi_does(tmp_path):
    b = nncli.Builder()
    x = b.input("x", nncli.OperandType.TENSOR_FLOAT32, [5])
    model = b.model(*b.add_many("TOPK_V2", x, k=3, outputs=2))
    written, ours = written_and_ours(model, np.float32([1, 7, 7, 3, 7]), tmp_path)
    assert written[1].tolist() == ours[1].tolist() == [4, 2, 1]


@pytest.mark.parametrize("alpha", [-2.0, 0.0, 0.5, 1.0])
def test_a_written_elu_follows_nnapi_for_any_alpha(alpha, tmp_path):
    b = nncli.Builder()
    model = b.model(b.add("ELU", b.input("x", nncli.OperandType.TENSOR_FLOAT32, [4]), alpha=alpha))
    assert_agree(*written_and_ours(model, np.float32([-3, -0.5, 0, 2]), tmp_path))


@pytest.mark.parametrize("builtin", ["FULLY_CONNECTED", "CONV_2D", "BATCH_MATMUL"])
def test_int16_sums_do_not_overflow(builtin, run):
    shape = (1, 1, 1, 1024) if builtin == "CONV_2D" else (1, 1024)
    x = fed(np.full(shape, 32767), "int16", 1e-4)
    y = out("int16", 0.25, shape=[1] * len(shape))
    weights, bias = const(np.full(shape, 127), "int8", 0.01), None
    settings = options("FullyConnected")
    if builtin == "CONV_2D":
        bias, settings = const([0], "int64", 1e-6), options("Conv2D", strideH=1, strideW=1)
    inputs = [x, weights, bias]
    if builtin == "BATCH_MATMUL":
        inputs = [x, const(np.full(shape, 127), "int16", 0.01)]
        settings = options("BatchMatMul", adjY=True)
    assert run(one_operator(builtin, inputs, y, settings))[0].item() == 17045


def nonzero_positions(file, flags):
    positions = out("int64", shape=[1, 1], shapeSignature=[-1, 1])
    return file.main.add("WHERE", [fed(flags)], positions)


def test_an_empty_result(run):
    file = File()
    file.main.gives(nonzero_positions(file, [False] * 4))
    (y,) = run(file)
    assert (y.dtype, y.shape) == (np.int64, (0, 1))


def test_standard_operations_take_an_empty_result(run):
    file, rows = File(), {"shape": [1, 2], "shapeSignature": [-1, 2]}
    positions = file.main.add(
        "CAST",
        [nonzero_positions(file, [False] * 4)],
        out("int32", shape=[1, 1], shapeSignature=[-1, 1]),
    )
    positions = file.main.add(
        "RESHAPE", [positions, [-1]], out("int32", shape=[1], shapeSignature=[-1])
    )
    found = file.main.add("GATHER", [floats(4, 2), positions], out(**rows), options("Gather"))
    total = file.main.add("SUM", [found, [0]], out(shape=[2]), options("Reducer"))
    file.main.gives(file.main.add("TANH", [found], out(**rows)), total)
    bent, total = run(file)
    assert (bent.shape, total.tolist()) == ((0, 2), [0, 0])


@pytest.mark.parametrize("builtin", ["RELU", "COS"])
def test_an_empty_input(builtin, run):
    x = fed(floats(0, 3), name="x", shapeSignature=[-1, 3])
    x.shape = (1, 3)
    file = one_operator(builtin, [x], out(shape=[1, 3], shapeSignature=[-1, 3]))
    assert run(file, input_shapes={"x": (0, 3)})[0].shape == (0, 3)


def test_a_stale_shape_of_a_carried_operator_is_not_folded(run):
    file = File()
    cosine = file.main.add("COS", [fed(floats(2, 3))], out(shape=[7]))
    file.main.gives(file.main.add("SHAPE", [cosine], out("int32"), options("Shape", outType=2)))
    assert run(file)[0].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("builtin", "inputs", "outputs"),
    [
        ("MEAN", [fed(stored(2, 3, dtype="int16"), None, 0.5), [1]], out("int16", 0.5)),
        ("SUM", [fed([[1, 2]], "int64"), [0, 1]], out("int64")),
        ("TOPK_V2", [fed([1, 3, 2], "int64"), 2], [out("int64"), out("int32")]),
        ("TOPK_V2", [fed(floats(2, 5)), fed(3)], [out(), out("int32")]),
        ("GATHER", [floats(4, 3), fed(np.zeros(0, np.int32))], out()),
        ("STRIDED_SLICE", [fed(floats(2, 3)), [0, 2], [2, 1], [1, 1]], out()),
        ("CONCATENATION", [fed(floats(0, 3)), fed(floats(2, 3))], out()),
    ],
)
def test_a_result_with_no_declared_shape_is_a_scalar_only_if_it_can_be(
    builtin, inputs, outputs, tmp_path
):
    file = one_operator(builtin, inputs, outputs, new_options(builtin))
    check_file(file, tmp_path, steps=builtin == "MEAN")


@pytest.mark.parametrize("builtin", ["RANGE", "FILL"])
def test_a_declared_shape_does_not_bind_a_result_that_values_size(builtin, tmp_path):
    inputs = [0, fed(5), 1] if builtin == "RANGE" else [fed([5]), 7]
    check_file(one_operator(builtin, inputs, out("int32", shape=[1])), tmp_path)


def biased(scale, builtin="FULLY_CONNECTED"):
    x, weights = fed([[4]], "int8", 0.5), const([[3]], "int8", 0.5)
    inputs = [x, weights, const([8], "int32", scale)]
    return one_operator(builtin, inputs, out("int8", 1.0), options("FullyConnected"))


def test_a_wrong_bias_scale_gets_a_warning(run, recwarn):
    assert run(biased(0.25))[0].item() == 5
    assert not recwarn
    message = "node 0 FULLY_CONNECTED .* bias scale is 1, but input scale × weight scale is 0.25"
    with pytest.warns(NnapiWarning, match=message):
        assert run(biased(1.0))[0].item() == 5
    with pytest.raises(RuntimeError):
        litert_outputs(biased(1.0).to_bytes(), biased(1.0).values)


def test_an_svdf_that_would_crash_litert_is_refused(run):
    def int8(*shape):
        return const(stored(*shape), None, 0.01)

    state, bias = variable((1, 32), "int8", 0.5), const([0] * 4, "int32", 0.005)
    inputs = [fed(stored(1, 6), None, 0.1), int8(4, 6), int8(4, 8), bias, state]
    settings = options("SVDF", rank=1, fusedActivationFunction=1)
    with pytest.raises(ProblemsFound, match="needs int16 time weights and state"):
        run(one_operator("SVDF", inputs, out("int8", 0.2, shape=[1, 4]), settings))


@pytest.mark.parametrize("bug", [TypeError, ValueError, KeyError, ZeroDivisionError])
def test_a_bug_in_a_lowering_is_not_blamed_on_the_file(bug, tmp_path):
    message = f"a bug in nncli stopped the import of node 0 RELU: {bug.__name__}"
    broken = IMPORTS["RELU"]._replace(function=mock.Mock(side_effect=bug))
    with mock.patch.dict(IMPORTS, RELU=broken), pytest.raises(OpFailed, match=message):
        nncli.load(one_operator("RELU", [fed([1.0])]).save(tmp_path))


def test_a_malformed_operator_gets_its_own_reason(tmp_path):
    file = one_operator("RESIZE_BILINEAR", [fed(floats(1, 2, 2, 1)), [1, 2, 3]])
    assert reasons(nncli.load(file.save(tmp_path))) == ["input 1 has 3 values, but must have 2"]


@pytest.mark.filterwarnings("ignore::nncli.errors.NnapiWarning")
@pytest.mark.parametrize("rounds", [1, pytest.param(100, marks=pytest.mark.slow)])
def test_no_malformed_operator_raises_what_a_bug_would(rounds, tmp_path):
    chance, loaded = random.Random(1), 0
    for case in CASES:
        content = one_operator(case.builtin, case.inputs, case.outputs, case.options).to_bytes()
        for _ in range(rounds):
            file = File()
            file.model = parse(content)
            try:
                mutate_tree(file.model.subgraphs, chance)
                path = file.save(tmp_path)
            except Exception:  # the change cannot be encoded
                continue
            try:
                loaded += bool(nncli.load(path))
            except BadData:
                continue
    assert loaded > len(CASES) * rounds / 4


@pytest.mark.parametrize("taken", [True, False])
def test_a_branch_gives_its_own_shape_and_not_the_declared_one(taken, tmp_path):
    file = File()
    branches = file.subgraph(), file.subgraph()
    for branch, shape in zip(branches, ([2, 4], [8]), strict=True):
        (x,) = branch.takes(out(shape=[2, 4]))
        branch.gives(branch.add("RESHAPE", [x, shape], out(shape=shape)))
    settings = options("If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    y = file.main.add("IF", [fed([taken]), fed(floats(2, 4))], out(shape=[2, 4]), settings)
    file.main.gives(file.main.add("RELU", [y], out(shape=[2, 4])))
    expected = litert_outputs(file.to_bytes(), file.values)
    assert_agree(our_outputs(nncli.load(file.save(tmp_path)), file.values), expected)


def int16(*shape):
    return stored(*shape, dtype="int16") // 256, "int16", 0.5


CARRIED = {
    "CONV_2D": (
        [const(stored(3, 2, 2, 2), None, 0.5), const(np.zeros(3), "int64", 0.25)],
        options("Conv2D", strideW=2, strideH=2),
    ),
    "MEAN": ([[1]], options("Reducer")),
    "STRIDED_SLICE": ([[0, 1], [1, 4], [1, 2]], options("StridedSlice")),
}


@pytest.mark.parametrize("stale", [[1], [1, 7, 7, 3], [1, 7, 2]])
@pytest.mark.parametrize("builtin", CARRIED)
def test_a_carried_operator_is_sized_by_its_inputs(builtin, stale, tmp_path):
    file, (others, settings) = File(), CARRIED[builtin]
    y = out("int16", 0.5, shape=stale)
    file.main.add(builtin, [fed(*int16(1, 4, 4, 2)), *others], y, settings)
    file.main.gives(file.main.add("SHAPE", [y], out("int32"), options("Shape", outType=2)), y)
    expected = litert_outputs(file.to_bytes(), file.values)
    assert_agree(our_outputs(nncli.load(file.save(tmp_path)), file.values), expected, steps=1)


def test_a_dynamic_shape_is_stale_too_once_the_input_was_edited(tmp_path):
    file = File()
    x = fed([[0, 2, 1, 1, 0]], shapeSignature=[-1, 5])
    same = file.main.add("ABS", [x], out("int32", shape=[1, 2], shapeSignature=[-1, 2]))
    y = out(shape=[1, 2, 3], shapeSignature=[-1, 2, 3])
    file.main.gives(file.main.add("ONE_HOT", [same, 3, 1.0, 0.0], y, options("OneHot", axis=-1)))
    (actual,) = our_outputs(nncli.load(file.save(tmp_path)), file.values)
    assert np.array_equal(actual, np.eye(3)[x.value])
