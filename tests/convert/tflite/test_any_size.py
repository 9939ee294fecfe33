"""One import serves every size: a .nnm made from a dynamic file gives LiteRT's results at each."""

from typing import NamedTuple

import numpy as np
import pytest

import nncli
from nncli.errors import BadData
from nncli.rewrite.resizing import at_default_size, opened, resized
from tests.cli.harness import cli, cli_json
from tests.tflite_files import (
    PLAIN_KERNELS,
    File,
    assert_agree,
    const,
    fed,
    floats,
    litert_outputs,
    one_operator,
    options,
    out,
    reasons,
)

pytestmark = pytest.mark.filterwarnings("ignore::nncli.errors.NnapiWarning")

# What is left of nncli's own operations: none at all, none once the sizes are fixed, or some.
STANDARD, FOLDED, OWN = range(3)


class Case(NamedTuple):
    build: object
    signature: list
    kind: int


ADD = options("Add")
CASES = {}


def case(kind, *signature):
    return lambda build: CASES.update({build.__name__: Case(build, list(signature), kind)})


def ints(*shape, dtype="int32"):
    return out(dtype, shape=shape, hasRank=True)


def extent(add, x, axis, dtype="int32"):
    code = {"int32": 2, "int64": 4}[dtype]
    shape = add("SHAPE", [x], out(dtype), options("Shape", outType=code))
    settings = options("StridedSlice", shrinkAxisMask=1)
    return add("STRIDED_SLICE", [shape, [axis], [axis + 1], [1]], ints(dtype=dtype), settings)


def packed(add, *numbers):
    return add("PACK", numbers, ints(len(numbers)), options("Pack", valuesCount=len(numbers)))


@case(STANDARD, -1, 2, 3)
def flatten(add, x):
    return add("RESHAPE", [x, packed(add, extent(add, x, 0), -1)])


@case(FOLDED, -1, -1, 3)
def flatten_any_length(add, x):
    rest = packed(add, extent(add, x, 1), 3)
    size = add("REDUCE_PROD", [rest, [0]], ints(), options("Reducer"))
    return add("RESHAPE", [x, packed(add, extent(add, x, 0), size)])


@case(FOLDED, -1, -1, 3)
def merged_as_for_an_einsum(add, x):
    shape = add("SHAPE", [x], out("int32"), options("Shape", outType=2))
    return add("RESHAPE", [x, add("UNSORTED_SEGMENT_PROD", [shape, [0, 2, 2], 3], ints(3))])


@case(FOLDED, -1, -1, 3)
def dense_on_a_sequence(add, x):
    settings = options("FullyConnected", keepNumDims=True)
    return add("FULLY_CONNECTED", [x, floats(4, 3), None], None, settings)


@case(FOLDED, -1, -1)
def int64_arithmetic(add, x):
    two = const(2, "int64")
    twice = add("MUL", [extent(add, x, 1, "int64"), two], ints(dtype="int64"), options("Mul"))
    return add("TILE", [x, packed(add, 1, add("CAST", [twice], ints()))])


@case(FOLDED, -1, 3)
def first_state(add, x):
    return add("ADD", [x, add("FILL", [packed(add, extent(add, x, 0), 3), 0.5])], None, ADD)


@case(FOLDED, -1, -1)
def zeros_like(add, x):
    return add("MAXIMUM", [x, add("ZEROS_LIKE", [x])])


@case(FOLDED, -1, -1)
def causal_mask(add, x):
    steps = add("RANGE", [0, extent(add, x, 1), 1], out("int32"))
    is_past = add(
        "GREATER_EQUAL", [add("EXPAND_DIMS", [steps, 1], out("int32")), steps], out("bool")
    )
    settings = options("BatchMatMul")
    return add("BATCH_MATMUL", [x, add("CAST", [is_past])], None, settings)


@case(FOLDED, -1, -1)
def float_range(add, x):
    steps = add("RANGE", [1.0, add("CAST", [extent(add, x, 1)], out(hasRank=True)), 0.75])
    return add("CONCATENATION", [add("RESHAPE", [x, [-1]]), steps], None, options("Concatenation"))


@case(STANDARD, -1, 1, -1)
def broadcast(add, x):
    shape = add("SHAPE", [x], out("int32"), options("Shape", outType=2))
    return add("BROADCAST_TO", [x, add("BROADCAST_ARGS", [shape, [3, 1]], out("int32"))])


@case(FOLDED, -1, -1)
def position_table(add, x):
    end, settings = packed(add, extent(add, x, 1)), options("StridedSlice", beginMask=1)
    positions = add("STRIDED_SLICE", [floats(16), [0], end, [1]], None, settings)
    return add("ADD", [x, positions], None, ADD)


@case(FOLDED, -1, -1, 2)
def middle_step(add, x):
    middle = add("FLOOR_DIV", [extent(add, x, 1), -2], ints())
    bounds = packed(add, 0, middle, 0, 0)
    settings = options("StridedSlice", beginMask=9, endMask=9, shrinkAxisMask=2, newAxisMask=4)
    return add("STRIDED_SLICE", [x, bounds, bounds, [1] * 4], None, settings)


@case(STANDARD, -1, 4)
def slice_to_the_batch(add, x):
    return add("SLICE", [x, [0, 1], packed(add, extent(add, x, 0), 2)])


@case(STANDARD, 2, -1)
def uneven_split(add, x):
    parts = add(
        "SPLIT_V", [x, [1, -1, 1], 1], [out(), out(), out()], options("SplitV", numSplits=3)
    )
    return add("CONCATENATION", parts[::-1], None, options("Concatenation", axis=1))


@case(FOLDED, -1, -1, -1, 2)
def upsampling(add, x):
    sides = packed(add, extent(add, x, 1), extent(add, x, 2))
    size = add("MUL", [sides, [2, 3]], ints(2), options("Mul"))
    return add("RESIZE_BILINEAR", [x, size], None, options("ResizeBilinear", halfPixelCenters=True))


@case(STANDARD, -1, -1, -1, 2)
def transposed_convolution(add, x):
    sides = (add("MUL", [extent(add, x, axis), 2], ints(), options("Mul")) for axis in (1, 2))
    shape = packed(add, extent(add, x, 0), *sides, 3)
    settings = options("TransposeConv", strideH=2, strideW=2)
    return add("TRANSPOSE_CONV", [shape, floats(3, 3, 3, 2), x], None, settings)


@case(FOLDED, -1, -1, 2)
def dilated_sequence(add, x):
    missing = add("FLOOR_MOD", [add("NEG", [extent(add, x, 1)], ints()), 3], ints())
    margins = add("RESHAPE", [packed(add, 0, missing), [1, 2]], ints(1, 2))
    phases = add("SPACE_TO_BATCH_ND", [x, [3], margins])
    return add("BATCH_TO_SPACE_ND", [add("REVERSE_V2", [phases, [2]]), [3], margins])


@case(FOLDED, -1, -1)
def top_k(add, x):
    rounded = add("FLOOR", [x])
    return add("TOPK_V2", [rounded, 2], [out(), out("int32")])[1]


@case(OWN, -1, -1)
def backward_sums(add, x):
    return add("CUMSUM", [x, 1], None, options("Cumsum", exclusive=True, reverse=True))


@case(FOLDED, -1, -1)
def one_hot(add, x):
    indexes = add("CAST", [add("ABS", [x])], out("int32"))
    return add("ONE_HOT", [indexes, extent(add, x, 1), 1.0, 0.0], None, options("OneHot", axis=1))


@case(OWN, -1, -1)
def masked_values(add, x):
    return add(
        "GATHER_ND", [x, add("WHERE", [add("GREATER", [x, 0.0], out("bool"))], out("int64"))]
    )


@case(OWN, -1, -1, 2)
def cache_update(add, x):
    new = add("NEG", [add("SLICE", [x, [0, 0, 0], [-1, 2, -1]])])
    return add("DYNAMIC_UPDATE_SLICE", [x, new, packed(add, 0, extent(add, x, 1), 0)])


@case(OWN, -1, -1, -1, 4, 2)
def volume(add, x):
    settings = options("Conv3D", strideD=2, strideH=2, strideW=1)
    return add("CONV_3D", [x, floats(3, 2, 2, 2, 3), floats(3)], None, settings)


@case(OWN, -1, 3)
def integer_division(add, x):
    numbers = add("CAST", [add("MUL", [x, 9.0], None, options("Mul"))], out("int32"))
    return add("DIV", [numbers, [2, -3, 4]], out("int32"), options("Div"))


@case(STANDARD, -1, 12)
def spectrum(add, x):
    rows = add("RFFT2D", [add("EXPAND_DIMS", [x, 1]), [1, 16]], out("complex64"))
    return add("COMPLEX_ABS", [add("RESHAPE", [rows, [-1, 9]], out("complex64"))])


@case(STANDARD, -1, -1, -1)
def spectrum_of_an_image(add, x):
    both = add("RFFT2D", [x, [4, 8]], out("complex64"))
    parts = [add(part, [both]) for part in ("REAL", "IMAG")]
    return add("CONCATENATION", parts, None, options("Concatenation"))


def input_of(signature, sizes):
    return floats(*(size if n < 0 else n for n, size in zip(signature, sizes, strict=False)))


def built(name):
    build, signature, _ = CASES[name]
    file = File()
    x = fed(input_of(signature, [1, 3, 2, 1, 1]), name="x", shapeSignature=signature)
    file.main.gives(build(file.main.add, x))
    return file


@pytest.mark.parametrize("name", CASES)
def test_a_converted_file_takes_any_size(name, tmp_path):
    file, (_, signature, kind) = built(name), CASES[name]
    nncli.save(nncli.load(file.save(tmp_path)), tmp_path / "model.nnm")
    model = nncli.load(tmp_path / "model.nnm")
    assert not model.source.sizes_folded
    assert bool(reasons(model)) == (kind != STANDARD)
    assert bool(nncli.validate(model).not_nnapi) == (kind == OWN)
    batch_left_open = resized(model, [(None, *file.values[0].shape[1:])])
    general = nncli.compile(opened(model), ["nnapi-reference"])
    for sizes in [1, 3, 2, 1, 1], [4, 3, 2, 1, 1], [2, 8, 9, 1, 1], [3, 11, 1, 1, 1]:
        x = input_of(signature, sizes)
        expected = litert_outputs(file.to_bytes(), [x], PLAIN_KERNELS)
        assert_agree(general.run([x]).values(), expected)
        sized = resized(model, [x.shape])
        assert bool(reasons(sized)) == (kind == OWN)
        for each in [sized, batch_left_open][: 1 + (sizes[1] == 3)]:
            assert_agree(nncli.compile(each, ["nnapi-reference"]).run([x]).values(), expected)


def test_commands_judge_the_default_size_and_convert_keeps_the_rest(tmp_path):
    source, target = built("dense_on_a_sequence").save(tmp_path), tmp_path / "model.nnm"
    cli("convert", source, target)
    np.save(tmp_path / "x.npy", floats(2, 5, 3))
    for path in source, target:
        assert cli_json("validate", path, "--feature-level", 1, "--strict")["valid"]
        assert len(cli_json("compile", path, "-d", "feature-level-1")["steps"]) == 1
        assert cli_json("adapt", path, tmp_path / "a.nnm", "--feature-level", 1)["complete"]
        cli("run", path, "-i", tmp_path / "x.npy", "-o", tmp_path / "y.npy")
        assert np.load(tmp_path / "y.npy").shape == (2, 5, 4)


def test_the_delegate_says_how_to_ask_about_another_size(tmp_path):
    np.save(tmp_path / "x.npy", floats(2, 2, 3))
    command = "run", built("flatten").save(tmp_path), "-i", tmp_path / "x.npy", "--client", "tflite"
    assert "--input-shape x=2,2,3" in cli(*command, status=1).stderr
    cli(*command, "--input-shape", "x=2,2,3")


def test_one_size_fixes_the_default(tmp_path):
    model = nncli.load(built("causal_mask").save(tmp_path), one_size=True)
    assert not reasons(model) and at_default_size(model) is model
    with pytest.raises(BadData, match=r"takes \[1,3\]"):
        resized(model, [(2, 3)])


def test_a_default_size_that_the_model_cannot_take_is_left_open(tmp_path):
    x = fed(floats(1, 1, 1, 2), name="x", shapeSignature=[1, -1, -1, 2])
    settings = options("Conv2D", padding=1, strideH=1, strideW=1)
    file = one_operator("CONV_2D", [x, floats(2, 3, 3, 2), floats(2)], None, settings)
    model, image = nncli.load(file.save(tmp_path), strict=True), floats(1, 5, 4, 2)
    assert model.inputs["x"].shape == (1, None, None, 2)
    assert_agree(
        nncli.compile(model).run([image]).values(), litert_outputs(file.to_bytes(), [image])
    )


def test_an_axis_that_the_file_itself_pins_leaves_the_others_free(tmp_path):
    x = fed(floats(1, 3), shapeSignature=[-1, -1])
    file = one_operator("ADD", [x, floats(3)], None, ADD)
    model, batch = nncli.load(file.save(tmp_path)), floats(4, 3)
    assert opened(model) is None
    ours = nncli.compile(resized(model, [batch.shape])).run([batch])
    assert_agree(ours.values(), litert_outputs(file.to_bytes(), [batch]))


def test_a_rank_is_a_constant(tmp_path):
    file = one_operator("RANK", [fed(floats(1, 2), shapeSignature=[-1, 2])], ints())
    (rank,) = nncli.compile(nncli.load(file.save(tmp_path), strict=True)).run(file.values).values()
    assert (rank.shape, rank.item()) == ((), 2)


@pytest.mark.parametrize(
    ("builtin", "quartiles"),
    [("RANDOM_UNIFORM", [0.25, 0.5, 0.75]), ("RANDOM_STANDARD_NORMAL", [-0.674, 0, 0.674])],
)
def test_random_numbers_have_the_distribution_of_litert(builtin, quartiles, tmp_path):
    file = one_operator(builtin, [fed([200, 300])], None, options("Random", seed=3, seed2=4))
    compiled = nncli.compile(nncli.load(file.save(tmp_path)), ["nnapi-reference"])
    (first,), (second,) = (compiled.run(file.values).values() for _ in range(2))
    for numbers in first, second, *litert_outputs(file.to_bytes(), file.values, PLAIN_KERNELS):
        assert numbers.shape == (200, 300)
        np.testing.assert_allclose(np.quantile(numbers, [0.25, 0.5, 0.75]), quartiles, atol=0.02)
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.02
