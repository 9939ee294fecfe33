"""Each rule keeps what it promises, on the fuzzer's operations and on some rarer ones."""

from itertools import product

import numpy as np
import pytest

from nncli.graph import Builder, validate
from nncli.model import ChannelQuantization, constant, tensor
from nncli.ops import standard_operations
from nncli.ops.arguments import F32, I32, Q8, Q8_CHANNEL, Q8_SIGNED
from nncli.ops.numerics.quantization import dequantize
from nncli.ops.value import Value
from nncli.rewrite import signedness
from nncli.rewrite.rule import Fidelity
from nncli.rewrite.rules import RULES, elementwise, functions, movement
from nncli.rewrite.search import apply
from nncli.tensors.random import random_inputs
from tests.rewrite.harness import assert_same, run, single_uses

GENERAL = ("CONV_2D", "INSTANCE_NORMALIZATION", "ADD")  # for a rule that names no operation


def _made(type, x_type, dims, *tensors, **parameters):
    b = Builder()
    x = b.input("x", x_type, dims, *((0.1, 3) if x_type.is_quantized else ()))
    model = b.model(b.add(type, x, *tensors, **parameters))
    return model, random_inputs(model.main)


def _weighted(type, x_type, dims, filter_dims, alike=False, zero_point=4, **parameters):
    """A convolution. With `alike` its channels have equal weights; else int8's are per channel."""
    rng, axis = np.random.default_rng(1), 3 if type == "DEPTHWISE_CONV_2D" else 0
    count = filter_dims[axis]
    taps = rng.integers(0, 9, (*filter_dims[:3], 1) if alike else filter_dims)
    taps, biases = np.broadcast_to(taps, filter_dims), np.arange(count) * (not alike) + 5
    named = {k: v for k, v in ({"padding": "VALID"} | parameters).items() if v is not None}
    if x_type is F32:
        return _made(type, x_type, dims, taps / 8, biases / 2, **named)
    if x_type is Q8_SIGNED and not alike:
        channels = ChannelQuantization(axis, tuple(rng.uniform(0.1, 0.5, count)))
        tensors = constant(taps - 4, Q8_CHANNEL, channels=channels), constant(biases)
    else:
        filter = constant(taps, x_type, scale=0.5, zero_point=zero_point)
        tensors = filter, constant(biases, scale=0.05)
    return _made(type, x_type, dims, *tensors, output=tensor(x_type, None, 3.0, 60), **named)


def _rare_uses():
    rng = np.random.default_rng(0)
    for type in (F32, Q8, Q8_SIGNED):
        for name, size in product(
            ("AVERAGE_POOL_2D", "MAX_POOL_2D"), (4, 10, 21) if type is not Q8 else ()
        ):
            window = {"filter_h": size, "filter_w": size, "stride_h": size, "stride_w": size}
            yield _made(name, type, (1, size, 2 * size, 2), padding="VALID", **window)
        yield _made("AVERAGE_POOL_2D", type, (2, 3, 4, 2), padding="VALID", filter_h=3, filter_w=4)
        yield _made("RESIZE_BILINEAR", type, (1, 3, 5, 2), height=9, width=9, align_corners=True)
        yield _made("PAD_V2", type, (2, 2), paddings=[[1, 0], [0, 2]], value=3 * type.is_quantized)
        steps = {"begin": [0] * 4, "end": [1, 13, 12, 2], "strides": [1, 2, 4, 1]}
        yield _made("STRIDED_SLICE", type, (1, 13, 12, 2), **steps)
    yield _made("DEPTH_TO_SPACE", F32, (1, 8, 2, 3), block_size=2, nchw=True)
    yield _made("TRANSPOSE", F32, (2, 1, 3, 4), perm=(3, 1, 0, 2))
    taps = rng.normal(size=(2, 3, 2, 2))
    yield _made("CONV_2D", F32, (1, 7, 8, 2), taps, [1.0, 2], padding="SAME", dilation_h=2)
    yield _made("DIV", F32, (2, 3), [3.0, -7, 0.1])
    yield _made("RESHAPE", I32, (2, 3), new_shape=(2, 1, 3))
    yield _made("MAX_POOL_2D", F32, (1, 9, 9, 1), padding="SAME", filter_h=8, filter_w=9)
    for type in (F32, Q8, Q8_SIGNED):
        yield _weighted("DEPTHWISE_CONV_2D", type, (2, 9, 8, 40), (1, 9, 8, 40), alike=True)
        yield _weighted(
            "DEPTHWISE_CONV_2D", type, (1, 10, 11, 35), (1, 8, 9, 70), depth_multiplier=2
        )
        yield _weighted("GROUPED_CONV_2D", type, (1, 9, 9, 66), (99, 8, 3, 2), groups=33)
        spaced = {"padding": "SAME", "dilation_h": 2, "stride_w": 2}
        yield _weighted("DEPTHWISE_CONV_2D", type, (2, 7, 6, 3), (1, 3, 2, 3), **spaced)
        yield _weighted("CONV_2D", type, (1, 9, 9, 2), (2, 3, 3, 2), stride_h=2, stride_w=2)
        for taps, stride in ((2, 2), (3, 2), (4, 3), (3, 1)):
            strides = {"stride_h": stride, "stride_w": stride, "padding": None}
            crops = {"pad_top": 1, "pad_bottom": 0, "pad_left": 0, "pad_right": 1}
            filter = (3, taps, taps + 1, 2)
            yield _weighted("TRANSPOSE_CONV_2D", type, (2, 3, 4, 2), filter, **strides, **crops)
    yield _weighted(
        "TRANSPOSE_CONV_2D", Q8_SIGNED, (1, 3, 4, 2), filter, True, 0, **strides, **crops
    )
    for name in ("ADD", "DIV", "MUL", "SUB"):
        b = Builder()
        indexes = b.add("ARGMAX", b.input("x", F32, (40, 1, 500)), axis=2)
        model = b.model(b.add(name, indexes, constant([-7, 3, 48])))
        yield model, random_inputs(model.main)
    for taps, stride in ((9, 6), (20, 1)):
        filter, strides = (
            rng.normal(size=(2, taps, taps, 2)),
            {"stride_h": stride, "stride_w": stride},
        )
        yield _made("CONV_2D", F32, (1, 20, 20, 2), filter, [1.0, 2], padding="VALID", **strides)


RARE_USES = list(_rare_uses())


def _real(array, operand):
    return dequantize(array, Value("", operand)).astype(np.float64)


def _check(rule, count):
    names = [name for name in rule.types or GENERAL if name in standard_operations()]
    cases = [
        case
        for name in names
        for case in single_uses(name, count if len(names) < 9 else count // 10)
    ]
    applied = 0
    for model, inputs in (*cases, *RARE_USES):
        if not rule.takes(model.main.operations[-1].type):
            continue
        rewritten = apply(model, rule)
        if _content(rewritten) == _content(model):
            continue
        applied += 1
        if rule.fidelity is not Fidelity.APPROXIMATE:
            assert_same(model, rewritten, inputs, rule.fidelity)
            if "CONV" in model.main.operations[-1].type and inputs[0].dtype.kind == "f":
                _assert_a_nan_stays_in_its_windows(model, rewritten, inputs)
            if inputs and inputs[0] is not None and next(iter(model.inputs.values())).quantized:
                limits = np.iinfo(inputs[0].dtype)
                ends = np.where(inputs[0] % 2, limits.min, limits.max).astype(limits.dtype)
                assert_same(model, rewritten, [ends, *inputs[1:]], rule.fidelity)
        elif rule.id != "per_tensor_weights":  # the fuzzer's channels differ without limit
            (y,), (wanted,), (actual,) = (
                model.outputs.values(),
                run(model, inputs),
                run(rewritten, inputs),
            )
            step = max(operand.scale for operand in (y, *model.inputs.values()))
            margin = 3 * step + 0.02 * np.abs(_real(wanted, y)).max()
            assert np.abs(_real(actual, y) - _real(wanted, y)).max() <= margin
    assert applied


def _assert_a_nan_stays_in_its_windows(model, rewritten, inputs):
    image = inputs[0].copy()
    image.flat[image.size // 3 :: image.size // 2 + 1] = np.nan
    (wanted,), (actual,) = (run(each, [image, *inputs[1:]]) for each in (model, rewritten))
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(wanted))


def _content(model):
    graph = model.main
    return [
        (o.type, [x.type for x in graph.select(o.inputs)], len(graph.operands))
        for o in graph.operations
    ]


# These change only what NNAPI lacks, so test_extra_operations.py has their cases.
OF_WIDENED = (movement.booleans_as_bytes, functions.reduction_in_pairs, functions.cast_in_steps)
OF_STANDARD_OPERATIONS = [
    pytest.param(rule, id=rule.id)
    for rule in RULES
    if (not rule.types or set(rule.types) & set(standard_operations())) and rule not in OF_WIDENED
]


@pytest.mark.parametrize("rule", OF_STANDARD_OPERATIONS)
def test_a_rule_keeps_its_fidelity(rule):
    _check(rule, 4)


@pytest.mark.slow
@pytest.mark.parametrize("rule", OF_STANDARD_OPERATIONS)
def test_a_rule_keeps_its_fidelity_on_many_graphs(rule):
    _check(rule, 100)


def _in_uint8(names, count):
    """Checks uses of each operation, and gives those that lost all their int8."""
    converted = set()
    for name in names:
        for model, inputs in single_uses(name, count, Q8_SIGNED):
            unsigned = signedness.to_unsigned(model, exactly=True)
            if not validate(unsigned):
                assert max(len(operand.shape or ()) for operand in model.main.operands) > 4
                continue
            assert_same(model, unsigned, inputs)
            if all(o.type is not Q8_SIGNED for o in unsigned.main.operands):
                converted.add(name)
    return converted


def test_int8_gives_the_same_in_uint8_or_stays():
    names = ("ADD", "CONV_2D", "PAD_V2", "SOFTMAX", "BATCH_MATMUL", "RESIZE_BILINEAR")
    assert _in_uint8(names, 2) == set(names[:4])


@pytest.mark.slow
def test_every_int8_operation_gives_the_same_in_uint8():
    assert len(_in_uint8(standard_operations(), 40)) > 50


def test_an_int8_pool_rounds_a_negative_tie_downward_and_a_uint8_pool_upward():
    b = Builder()
    x = b.input("x", Q8_SIGNED, (1, 1, 2, 1), 1.0)
    model = b.model(b.add("AVERAGE_POOL_2D", x, padding="VALID", filter_h=1, filter_w=2))
    pixels = np.array([128 - 3, 128 - 2], np.uint8).reshape(1, 1, 2, 1)
    assert run(signedness.to_unsigned(model, exactly=True), [pixels])[0].item() == 128 - 3
    assert run(signedness.to_unsigned(model), [pixels])[0].item() == 128 - 2


def test_elu_keeps_tiny_values():
    model, _ = _made("ELU", F32, (3,))
    (y,) = run(apply(model, elementwise.elu_as_exponential), [np.float32([-1e-10, -1e-30, -200])])
    np.testing.assert_allclose(y, [-1e-10, -1e-30, -1], rtol=1e-6)


def test_large_integers_survive_being_moved_as_floats():
    b = Builder()
    x = b.input("x", I32, (4,))
    model = b.model(b.add("PACK", x, constant([1, 2, 3, 2**31 - 1]), axis=1, output=tensor(I32)))
    values = np.array([-(2**31), 2**24 + 1, -65537, 2**31 - 1], np.int32)
    assert_same(model, apply(model, movement.integers_as_floats), [values])
