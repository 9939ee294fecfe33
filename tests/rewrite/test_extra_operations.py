"""`adapt` turns the operations of nncli's own extension into standard ones."""

from itertools import product

import numpy as np
import pytest

import nncli
from nncli.graph import Builder
from nncli.model import TENSOR_INT64 as I64
from nncli.model import constant, known_dtype, tensor
from nncli.ops import extra
from nncli.ops.arguments import B8, F16, F32, I32, Q8, Q8_SIGNED
from nncli.rewrite.adapting import adapt
from nncli.rewrite.bounds import Bounds, Ranges
from nncli.rewrite.editing import with_shapes
from nncli.rewrite.rule import Fidelity
from nncli.rewrite.search import level_support
from tests.compiler.harness import Net, counted_loop
from tests.rewrite.harness import assert_same, run, types

LOW, HIGH = (3, 5), (2, 3, 2, 5, 2, 3)
OWN_SCALES = ("L2_NORMALIZATION", "LOGISTIC", "MUL", "SOFTMAX", "TANH")  # which `built` lacks


def built(name, type, *shapes, constants=(), to=None, outputs=1, **parameters):
    """One operation on int32 inputs that are first widened, if it takes int64."""
    b, rng, xs, arrays = Builder(), np.random.default_rng(0), [], []
    for number, shape in enumerate(shapes):
        stored = I32 if type == I64 else type
        x = b.input(f"x{number}", stored, shape, float(stored.is_quantized))
        values = rng.normal(0, 4 if type in (F32, F16) else 30, shape)
        if type is I32:
            values = rng.integers(-(2**31), 2**31, shape) >> rng.integers(0, 32, shape)
        arrays.append(values > 0 if type is B8 else values.astype(int if type is Q8 else float))
        arrays[-1] = arrays[-1].astype(stored.dtype)
        if type == I64:
            x = b.add("MINIMUM", b.add("MAXIMUM", x, [-40]), [40])
            x = b.add(extra.CAST_INT64, x, output=tensor(I64))
        xs.append(x)
    code = extra.WIDENED.get(name) or getattr(extra, name)
    results = [tensor(to, None, float(to in (Q8, Q8_SIGNED)))] if to else outputs
    return b.model(*b.add_many(code, *xs, *constants, outputs=results, **parameters)), arrays


def assert_adapts(model, inputs, level=4):
    adapted = adapt(model, level_support(level))
    assert not adapted.left, adapted.left
    assert adapted.fidelity is not Fidelity.APPROXIMATE
    assert_same(model, adapted.model, inputs, adapted.fidelity)
    return adapted.model


def _uses(dims):
    """Each widened operation's name, inputs and parameters."""
    rank, axes = len(dims), range(len(dims))
    alternate = tuple(n if axis % 2 else 1 for axis, n in enumerate(dims))
    paddings = [(axis % 2, int(axis % 3 == 0)) for axis in axes]
    for name in ["ABS", "NEG", "FLOOR", "LOGISTIC", "TANH", "RELU", "RELU1", "RELU6", "DEQUANTIZE"]:
        yield name, [dims], {}
    for name in ["ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "EQUAL", "NOT_EQUAL"]:
        yield name, [dims, alternate], {}
    for name in ["GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"]:
        yield name, [dims[-1:], dims], {}
    for name in ["MEAN", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_SUM"]:
        yield name, [dims], {"axes": axes[1::2]}
    yield "REDUCE_PROD", [dims], {"axes": [0], "keep_dims": True}
    yield "SOFTMAX", [dims], {"beta": 1.0, "axis": 1}
    yield "L2_NORMALIZATION", [dims], {"axis": 0}
    yield "RESHAPE", [dims], {"new_shape": dims[::-1]}
    yield "EXPAND_DIMS", [dims], {"axis": 1}
    yield "SQUEEZE", [(1, *dims)], {"axes": [0]}
    yield "TRANSPOSE", [dims], {"perm": axes[::-1]}
    yield "REVERSE", [dims], {"axes": [1]}
    yield "TILE", [dims], {"multiples": [axis % 2 + 1 for axis in axes]}
    yield "PAD", [dims], {"paddings": paddings}
    yield "PAD_V2", [dims], {"paddings": paddings, "value": 1}
    yield "MIRROR_PAD", [dims], {"paddings": paddings, "mode": "REFLECT"}
    yield "CONCATENATION", [dims, dims], {"axis": 1}
    yield "PACK", [dims, dims], {"axis": 1}
    yield "SPLIT", [dims], {"axis": 0, "count": dims[0], "outputs": dims[0]}
    yield "SLICE", [dims], {"begin": [1] * rank, "size": [-1] * rank}
    yield "STRIDED_SLICE", [dims], {"begin": [0] * rank, "end": dims, "strides": [2] * rank}
    yield "GATHER", [dims], {"axis": 1, "constants": [constant([[2, 0], [1, 1]])]}
    yield "BROADCAST", [alternate], {"dims": dims}
    yield "CUMSUM", [dims], {"axis": 1}
    yield "SIGN", [dims], {}
    yield "ROUND", [dims], {}
    yield "COS", [dims], {}
    yield "ATAN2", [dims, alternate], {}


def _cases():
    for dims, type in product((LOW, HIGH), (F32, I32, I64, B8, Q8_SIGNED)):
        for name, shapes, parameters in _uses(dims):
            code = extra.WIDENED.get(name) or getattr(extra, name)
            rows = nncli.ops.STANDARD.declaration(code).signature.rows
            if type is Q8_SIGNED and name in OWN_SCALES:
                continue
            if (type, name) != (I64, "REDUCE_PROD") and any(r.types["T"] == type for r in rows):
                label = f"{name}-{known_dtype(type)}-{len(dims)}"
                yield pytest.param(name, type, shapes, parameters, id=label)


@pytest.mark.parametrize(("name", "type", "shapes", "parameters"), list(_cases()))
def test_an_operation_of_any_type_and_rank_becomes_standard(name, type, shapes, parameters):
    assert_adapts(*built(name, type, *shapes, **parameters))


def test_every_widened_operation_has_a_case():
    others = {"BATCH_MATMUL", "CAST", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"}
    assert {name for name, *_ in _uses(LOW)} | others >= extra.WIDENED.keys()


@pytest.mark.parametrize("type", [F32, F16, I32, Q8, Q8_SIGNED])
@pytest.mark.parametrize("other", [B8, Q8_SIGNED])
def test_casts(type, other):
    assert_adapts(*built("CAST", type, LOW, to=other))
    assert_adapts(*built("CAST", other, HIGH, to=type))


@pytest.mark.parametrize("level", [4, 6])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((2, 3), ()),
        ((), (2,)),
        ((2, 1), (1, 3)),
        ((2, 1, 2), (2, 3, 2)),
        ((1,), (1, 1)),
        ((2,), (2,)),
    ],
)
@pytest.mark.parametrize("turned", [False, True])
def test_a_product_that_broadcasts(a, b, turned, level):
    shapes = ((*a, 4, 3), (*b, 5, 4)) if turned else ((*a, 3, 4), (*b, 4, 5))
    model, inputs = built("BATCH_MATMUL", F32, *shapes, transpose_a=turned, transpose_b=turned)
    assert ("BATCH_MATMUL" in types(assert_adapts(model, inputs, level))) == (level == 6)


@pytest.mark.parametrize("name", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
def test_a_resize_to_a_constant_size(name):
    model, inputs = built(name, F32, (1, 3, 4, 2), size=[5, 9], half_pixel_centers=True)
    assert types(assert_adapts(model, inputs)) == [name]


def test_a_widened_operation_that_nnapi_takes_keeps_its_open_extents():
    b = Builder()
    x = b.input("x", F32, (None, None))
    adapted = assert_adapts(
        b.model(b.add(extra.WIDENED["ADD"], x, x, output=tensor(F32, (None, None)))),
        [np.ones(LOW, "f")],
    )
    assert types(adapted) == ["ADD"]


@pytest.mark.parametrize("type", [F32, F16])
@pytest.mark.parametrize("name", ["ROUND", "SIGN"])
def test_ties_and_special_values(name, type):
    limits = np.finfo(type.dtype)
    ties = np.array([0, 0.5, 1.5, 2.5, 3.5, 2**limits.nmant - 0.5, 2**limits.nmant + 1], type.dtype)
    near = [np.nextafter(ties, type.dtype.type(end)) for end in (0, np.inf)]
    x = np.concatenate([ties, *near, [limits.max, np.inf, np.nan]]).astype(type.dtype)
    assert_adapts(built(name, type, (2, len(x)))[0], [np.stack([x, -x])], level=3)


def test_atan2_in_every_quadrant_and_on_the_axes():
    x = np.concatenate([[0, 1e-42, np.inf, np.nan], np.geomspace(1e-3, 1e3, 60)]).astype("f")
    x = np.concatenate([x, -x])
    model, inputs = built("ATAN2", F32, (len(x), 1), x.shape)[0], [x[:, None], x]
    (actual,) = run(adapt(model, level_support(3)).model, inputs)
    np.testing.assert_allclose(actual, np.arctan2(*inputs), rtol=4e-7, atol=1e-44)


def test_the_cosine_of_a_large_angle():
    x = np.geomspace(1e-3, 1e7, 500, dtype=np.float32)
    (actual,) = run(adapt(built("COS", F32, x.shape)[0], level_support(3)).model, [x])
    np.testing.assert_allclose(actual, np.cos(x.astype(float)), rtol=0, atol=5e-7)


@pytest.mark.parametrize("type", [I32, I64])
def test_an_integer_remainder(type):
    x = np.array([0, 1, -1, 7, -7, 2**31 - 1, -(2**31)], np.int32)
    assert_adapts(built("FLOOR_MOD", type, (7, 1), (7,))[0], [x[:, None], x])


def test_a_float_remainder_is_approximate():
    model, inputs = built("FLOOR_MOD", F32, LOW, LOW)
    assert adapt(model, level_support(4)).left
    adapted = adapt(model, level_support(4), approximate=True)
    assert not adapted.left
    assert_same(model, adapted.model, inputs, Fidelity.ROUNDING)


def test_a_nan_reaches_only_the_running_sums_after_it():
    x = np.array([1, 2, 3, np.nan, 5], np.float32)
    assert_adapts(built("CUMSUM", F32, x.shape, axis=0)[0], [x], level=2)


@pytest.mark.parametrize("combination", ["REPLACE", "ADD", "MUL", "MAXIMUM", "MINIMUM"])
@pytest.mark.parametrize("type", [F32, I32])
@pytest.mark.parametrize("dims", [LOW, HIGH])
def test_a_scatter_to_constant_positions(dims, type, combination):
    b, rng = Builder(), np.random.default_rng(0)
    shapes = dims, (4, *dims[2:])
    x, updates = (b.input(f"x{n}", type, shape) for n, shape in enumerate(shapes))
    positions = constant([[1, 2], [0, -1], [1, -1], [1, 2]])
    y = b.add(extra.SCATTER_ND, x, positions, updates, combination=combination, wraps=True)
    assert_adapts(b.model(y), [rng.normal(0, 99, shape).astype(type.dtype) for shape in shapes])


def test_known_extents_are_folded_and_open_ones_are_left():
    def positions(length):
        b = Builder()
        x = b.input("x", F32, (length,))
        places = b.add(extra.RANGE, length=b.add(extra.SHAPE, x))
        return b.model(b.add("ADD", x, b.add("CAST", places, output=tensor(F32))))

    assert types(assert_adapts(positions(5), [np.ones(5, "f")], level=1)) == ["ADD"]
    assert adapt(positions(None), level_support(8)).left


def test_int64_of_open_extents_becomes_int32():
    b = Builder()
    ids = b.add(extra.CAST_INT64, b.input("ids", I64, (None, None)), output=tensor(F32))
    adapted = assert_adapts(b.model(ids), [np.arange(6).reshape(2, 3)])
    assert adapted.inputs["ids"].type is I32


def test_arithmetic_on_open_extents_is_left_alone():
    b = Builder()
    x = b.input("x", F32, (None, None))
    extents = b.add(extra.CAST_INT64, b.add(extra.SHAPE, x), output=tensor(I64))
    model = b.model(b.add(extra.WIDENED["CONCATENATION"], extents, extents, axis=0))
    assert types(adapt(model, level_support(8), approximate=True).model) == types(model)


def test_a_constant_range_and_a_shape_as_outputs():
    b = Builder()
    x = b.input("x", F32, LOW)
    model = b.model(b.add(extra.RANGE, length=[4]), b.add(extra.SHAPE, x))
    assert_adapts(model, [np.ones(LOW, "f")])


@pytest.mark.parametrize("name", ["CUMSUM", "REDUCE_SUM"])
def test_a_sum_of_int64_that_may_outgrow_int32_is_not_exact(name):
    b = Builder()
    axis = {"axis": 0} if name == "CUMSUM" else {"axes": [0]}
    code = extra.WIDENED.get(name) or extra.CUMSUM
    model = b.model(b.add(code, b.input("x", I64, LOW), **axis))
    assert adapt(model, level_support(4)).left
    assert not adapt(model, level_support(4), approximate=True).left


def test_a_fraction_may_become_true():
    b = Builder()
    x = b.add("MUL", b.add("LOGISTIC", b.input("x", F32, LOW)), [0.5])
    flags = b.add(extra.WIDENED["CAST"], x, output=tensor(B8))
    graph = with_shapes(b.model(b.add(extra.WIDENED["CAST"], flags, output=tensor(I32)))).main
    assert Ranges(graph).bounds()[graph.outputs[0]] == Bounds(0, 1)


def test_the_maximum_of_what_may_be_empty_has_no_bounds():
    b = Builder()
    flags = b.input("flags", B8, [None])
    numbers = b.add(extra.WIDENED["CAST"], flags, output=tensor(I32, [None]))
    largest = b.add(extra.WIDENED["REDUCE_MAX"], numbers, axes=[0], output=tensor(I32, [1]))
    graph = b.graph(largest)
    assert Ranges(graph).bounds()[graph.outputs[0]].low == -(2**31)


def test_a_loop_keeps_drawing_new_numbers():
    def with_noise(b, x):
        return [b.add("ADD", x, b.add(extra.RANDOM_UNIFORM, dims=[2], seed=1))]

    net = Net()
    model = net.model(*counted_loop(net, with_noise, [net.feed((2,))], [3]))
    adapted = adapt(model, level_support(3))
    assert types(adapted.model) == ["WHILE"]


def test_a_device_without_pad_gets_concatenation():
    def support(graph):
        return ["no PAD" if o.type == "PAD" else None for o in graph.operations]

    b = Builder()
    x = b.input("x", Q8, (1, 3, 3, 2), 0.5, 7)
    model = b.model(b.add("PAD", x, paddings=[[0, 0], [1, 1], [0, 2], [0, 0]]))
    adapted = adapt(model, support).model
    assert types(adapted) == ["CONCATENATION"] * 2
    assert_same(model, adapted, [np.arange(18, dtype=np.uint8).reshape(1, 3, 3, 2)])
