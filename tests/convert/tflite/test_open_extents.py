"""A model with open extents is written with them, and is right after LiteRT resizes it."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import nncli
from nncli.checking.case import Case, Status, judge_outputs
from nncli.checking.criteria import RELAXED
from nncli.checking.fuzzing.choices import Unfit
from nncli.checking.fuzzing.growing import Grower, OperationSet, alone
from nncli.checking.fuzzing.recipe import RecipeStep, fuzzed_extra, kinds_of
from nncli.checking.fuzzing.trial import DevicesUnderTest, cases_of
from nncli.convert.tflite.format.counterparts import RECURRENT
from nncli.devices.litert.cpu import LitertCpuDriver
from nncli.devices.quiet import quiet
from nncli.errors import NnapiWarning, ProblemsFound
from nncli.graph import Builder
from nncli.model import tensor
from nncli.ops import extra
from nncli.ops.arguments import F32
from tests.tflite_files import PLAIN_KERNELS, USUAL_KERNELS, floats

pytestmark = pytest.mark.filterwarnings("ignore::nncli.errors.NnapiWarning")

STANDARD = """ADD AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MAX_POOL_2D
    MEAN PAD RESHAPE RESIZE_NEAREST_NEIGHBOR SLICE SOFTMAX STRIDED_SLICE TILE TRANSPOSE_CONV_2D"""
EXTRA = "BROADCAST CUMSUM RANGE SCATTER_ND SELECT_V2"


@pytest.fixture
def loaded(tmp_path):
    """An interpreter whose tensors are allocated at the default size."""

    def load(model, kernels=USUAL_KERNELS):
        nncli.save(model, path := tmp_path / "model.tflite")
        with quiet():
            interpreter = Interpreter(
                model_content=path.read_bytes(), experimental_op_resolver_type=kernels
            )
            interpreter.allocate_tensors()
        return interpreter

    return load


def check(loaded, cases):
    for kernels in (USUAL_KERNELS, PLAIN_KERNELS):
        interpreter = loaded(cases[0].model, kernels)
        inputs = [details["index"] for details in interpreter.get_input_details()]
        for case in cases:
            for index, x in zip(inputs, case.inputs, strict=True):
                interpreter.resize_tensor_input(index, x.shape, strict=True)
            interpreter.allocate_tensors()
            for index, x in zip(inputs, case.inputs, strict=True):
                interpreter.set_tensor(index, x)
            interpreter.invoke()
            ys = (
                interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()
            )
            outcome = judge_outputs(case, dict(zip(case.model.outputs, ys, strict=True)))
            assert outcome.status is Status.PASSED, (
                [x.shape for x in case.inputs],
                outcome.message,
            )


def check_shapes(loaded, model, shapes):
    reference, arrays = nncli.compile(model, ["nnapi-reference"]), [[floats(*s)] for s in shapes]
    check(loaded, [Case("", model, xs, list(reference.run(xs).values())) for xs in arrays])


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 150), marks=pytest.mark.slow)])
def test_random_graphs_as_files_and_on_the_device(loaded, seeds):
    names = [*STANDARD.split(), *(f"nncli.extra:{name}" for name in EXTRA.split())]
    kinds = tuple(kind for name in names for kind in kinds_of(name, [fuzzed_extra()]))
    device = DevicesUnderTest([LitertCpuDriver()], open_shapes=True)
    grower, opened = Grower(OperationSet(kinds), False, device.accepts), 0
    for seed in seeds:
        nodes = grower.grow(seed)[:4]
        if cases := cases_of(nodes, exact=False, open_shapes=True):
            assert len({tuple(x.shape for x in case.inputs) for case in cases}) > 1
            check(loaded, cases)
            assert device.fault_in(nodes, audited=False) is None, seed
            opened += 1
    assert opened > 0.6 * len(seeds)


EXPLICIT = {
    "pad_left": 1,
    "pad_right": 1,
    "pad_top": 2,
    "pad_bottom": 0,
    "stride_w": 2,
    "stride_h": 3,
}
WINDOW = {"filter_w": 3, "filter_h": 3, **EXPLICIT}
IMAGE_OPERATIONS = {
    "AVERAGE_POOL_2D": WINDOW,
    "L2_POOL_2D": WINDOW,
    "MAX_POOL_2D": WINDOW,
    "CONV_2D": EXPLICIT,
    "TRANSPOSE_CONV_2D": EXPLICIT,
    "RESIZE_BILINEAR": {"width_scale": 1.7, "height_scale": 2.0},
    "RESIZE_NEAREST_NEIGHBOR": {"width_scale": 3.0, "height_scale": 1.1},
    "INSTANCE_NORMALIZATION": {"gamma": 1.0, "beta": 0.0, "epsilon": 0.1},
}


@pytest.mark.parametrize("name", IMAGE_OPERATIONS)
def test_images_of_any_size_with_channels_first(loaded, name):
    b, weights = Builder(), (floats(4, 3, 3, 2), floats(4)) if "CONV" in name else ()
    x = b.input("x", F32, [None, 2, None, None])
    model = b.model(b.add(name, x, *weights, nchw=True, **IMAGE_OPERATIONS[name]))
    check_shapes(loaded, model, [(1 + n % 2, 2, n, m) for n in (1, 5, 6, 10) for m in (1, 4, 7)])


def test_the_default_size_is_the_least_that_is_valid(loaded):
    b = Builder()
    image, past, new, mask = (
        b.input(name, F32, shape)
        for name, shape in {"i": [None, None, 9, 1], "p": [None], "n": [None], "m": [None]}.items()
    )
    pooled = b.add("MAX_POOL_2D", image, filter_w=2, filter_h=5, padding="VALID")
    blocks = b.add("SPACE_TO_DEPTH", pooled, block_size=4)
    model = b.model(blocks, b.add("MUL", b.add("CONCATENATION", past, new, axis=0), mask))
    details = loaded(model).get_input_details()
    assert [each["shape"].tolist() for each in details] == [[1, 8, 9, 1], [1], [1], [2]]
    assert details[0]["shape_signature"].tolist() == [-1, -1, 9, 1]


def test_a_model_that_suits_no_small_size_says_so(tmp_path):
    b = Builder()
    y = b.add("SLICE", b.input("x", F32, [None]), begin=[2**24], size=[1])
    with pytest.warns(NnapiWarning, match="no default size"):
        nncli.save(b.model(y), tmp_path / "model.tflite")


def test_open_extents_beyond_the_ranks_of_litert(loaded):
    b, wide = Builder(), extra.WIDENED
    x = b.input("x", F32, [None, 2, 1, None, 1, 2, 1, 2, None])
    halves = b.add_many(wide["SPLIT"], x, axis=5, count=2, outputs=2)
    model = b.model(
        b.add(wide["TRANSPOSE"], x, perm=[3, 8, 0, 1, 7, 2, 6, 5, 4]),
        b.add(wide["PAD"], x, paddings=[[n % 2, n // 8] for n in range(9)]),
        b.add(wide["REVERSE"], x, axes=[3]),
        b.add(wide["CONCATENATION"], *halves, axis=3),
        b.add(wide["SOFTMAX"], x, beta=1.0, axis=3),
        b.add(wide["SUB"], x, b.add(wide["MEAN"], x, axes=[0, 8], keep_dims=1)),
        b.add(wide["BATCH_MATMUL"], x, halves[0], transpose_a=False, transpose_b=True),
        b.add(extra.ATAN2, x, np.float32([2])),
    )
    sizes = (1, 1, 1), (2, 3, 4), (3, 1, 2)
    check_shapes(loaded, model, [(n, 2, 1, m, 1, 2, 1, 2, k) for n, m, k in sizes])


@pytest.mark.parametrize("name", RECURRENT)
def test_a_recurrent_layer_with_an_open_batch_and_length(loaded, name, tmp_path):
    grower, kinds, checked = Grower(OperationSet(()), exact=False), kinds_of(name), 0
    for seed in range(40):
        try:
            node = grower.build(RecipeStep(kinds[seed % len(kinds)], seed), 256, {})
            nncli.save(alone(node), tmp_path / "fixed.tflite")
        except (Unfit, ProblemsFound):  # TFLite lacks some activations and projections
            continue
        model, arrays = with_open_batch(node)
        reference, cases = nncli.compile(model, ["nnapi-reference"]), []
        for xs in map(arrays, (1, 3, 2), (4, 1, 5)):
            ys = zip(reference.run(xs).values(), node.results, strict=True)
            expected = [y if result.is_compared else None for y, result in ys]
            cases.append(Case("", model, xs, expected, criteria=RELAXED))
        check(loaded, cases)
        if (checked := checked + 1) == 3:
            return
    pytest.fail("too few layers could be written")


def with_open_batch(node):
    """The layer, and a function that gives its inputs for a batch and a length."""
    samples, leading = node.step.samples, {}
    for name, sample in samples.items():
        if sample in node.reads and (name in ("x", "aux") or name.endswith("state")):
            is_sequence, is_time_major = (
                sample.value.ndim == 3,
                node.step.parameters.get("time_major"),
            )
            leading[sample] = ("tb" if is_time_major else "bt") if is_sequence else "b"
    b = Builder()
    refs = {
        s: b.input(f"x{n}", s.type, (*[None] * len(axes), s.value.shape[-1]))
        for n, (s, axes) in enumerate(leading.items())
    }
    inputs = [
        refs.get(s) or (s.operand.holding(s.value) if s in node.reads else s) for s in node.inputs
    ]
    ys = b.operation(node.step.kind.code, inputs, [tensor(y.type) for y in node.results])

    def arrays(batch, length):
        extents = {"b": batch, "t": length}
        return [
            floats(*map(extents.get, axes), s.value.shape[-1]).astype(s.value.dtype)
            for s, axes in leading.items()
        ]

    return b.model(*ys), arrays


def test_the_default_size_suits_a_layer_of_fixed_size_after_a_stride(loaded):
    b = Builder()
    x = b.input("x", F32, [1, None, 1, 1])
    pooled = b.add("MAX_POOL_2D", x, filter_w=1, filter_h=3, stride_h=2, padding="VALID")
    (details,) = loaded(b.model(b.add("ADD", pooled, floats(4, 1, 1)))).get_input_details()
    assert details["shape"].tolist() == [1, 9, 1, 1]
