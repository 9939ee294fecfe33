"""The graphs are valid, reproducible, varied and well conditioned."""

from contextlib import suppress
from functools import cache

import numpy as np
import pytest

import nncli
from nncli import container
from nncli.checking.fuzzing.campaign import operations_to_fuzz
from nncli.checking.fuzzing.choices import Unfit
from nncli.checking.fuzzing.examples import example_model
from nncli.checking.fuzzing.growing import Grower, OperationSet, alone
from nncli.checking.fuzzing.recipe import (
    RecipeStep,
    Role,
    every_step,
    fuzzed_extra,
    kinds_of,
    recipe_of,
    uses_in,
)
from nncli.checking.fuzzing.trial import DevicesUnderTest, as_case
from nncli.graph import validate
from nncli.model import FeatureLevel
from nncli.ops import bind, standard_operations
from nncli.ops.arguments import F32, I32, Q8, Q8_CHANNEL
from nncli.ops.numerics.activation import REAL_BOUNDS, Activation
from nncli.tensors import random_inputs
from tests.checking.fuzzing import faulty

FEED_NOTHING = {"DIV", "POW", "REDUCE_PROD", "L2_NORMALIZATION"}


def grower_of(*operations, exact=True, **details):
    kinds = (kind for name in operations_to_fuzz(operations) for kind in kinds_of(name))
    return Grower(OperationSet(tuple(kinds)), exact, **details)


@cache
def graphs(exact):
    grower = grower_of(exact=exact)
    return [grower.grow(seed) for seed in range(60)]


@cache
def uses_of(operation, type, count=60):
    """Random single uses whose main input has this type."""
    kinds = [kind for kind in kinds_of(operation) if kind.main_type is type]
    grower, nodes = grower_of(operation), []
    for seed in range(count):
        with suppress(Unfit):
            nodes.append(grower.build(RecipeStep(kinds[seed % len(kinds)], seed), 512, {}))
    assert len(nodes) > count * 0.6
    return nodes


def samples_of(*arguments):
    return [node.step.samples for node in uses_of(*arguments)]


def content(nodes):
    case = as_case(nodes, exact=True)
    return container.dumps(case.model), [array.tobytes() for array in case.inputs]


@pytest.mark.parametrize("declaration", standard_operations().values(), ids=lambda d: d.name)
def test_every_row_of_types_has_an_example_at_its_own_feature_level(declaration):
    for row in declaration.signature.rows:
        model = example_model(declaration, row)
        validation = validate(model)
        assert not validation.problems
        (operation,) = model.main.operations
        assert bind(model.main, operation).match.row == row
        assert model.main.inputs
        assert validation.feature_level == max(row.since, *(t.since for t in row.types.values()), 1)


@pytest.mark.parametrize("operation", operations_to_fuzz([]))
def test_most_random_uses_of_each_operation_are_valid(operation):
    kinds, grower, built = kinds_of(operation), grower_of(operation), 0
    for seed in range(10):
        with suppress(Unfit):
            node = grower.build(RecipeStep(kinds[seed % len(kinds)], seed), 256, {})
            assert not validate(alone(node)).problems
            built += 1
    assert built >= 4


@pytest.mark.parametrize("declaration", fuzzed_extra().operations, ids=lambda d: d.name)
def test_every_row_of_types_of_an_extra_operation_is_generated(declaration):
    kinds, grower = kinds_of(f"nncli.extra:{declaration.name}", [fuzzed_extra()]), grower_of()
    assert len(kinds) == len(declaration.signature.rows)
    for kind in kinds:
        built = []
        for seed in range(6):
            with suppress(Unfit):
                built.append(grower.build(RecipeStep(kind, seed), 256, {}))
        assert built and not any(validate(alone(node)).problems for node in built)


@pytest.mark.parametrize("exact", [True, False])
def test_a_recipe_rebuilds_its_graph_and_the_reference_gives_its_outputs(exact):
    for nodes in graphs(exact):
        assert 1 <= len(every_step(recipe_of(nodes))) <= 40
        assert content(grower_of(exact=exact).rebuild(recipe_of(nodes))) == content(nodes)
        case = as_case(nodes, exact)
        outputs = nncli.compile(case.model, ["nnapi-reference"]).run(case.inputs)
        for actual, expected in zip(outputs.values(), case.expected, strict=True):
            assert expected is None or np.array_equal(actual, expected)


def test_a_seed_reproduces_a_graph():
    assert all(content(grower_of().grow(seed)) == content(graphs(True)[seed]) for seed in range(9))


def test_graphs_are_connected_and_of_all_sizes():
    sizes = list(map(len, graphs(True)))
    assert min(sizes) == 1 and max(sizes) > 15
    later = [node for nodes in graphs(True) for node in nodes[1:]]
    results_read = [sum(s.role is Role.RESULT for s in node.reads) for node in later]
    assert np.count_nonzero(results_read) > 0.7 * len(later)
    assert max(results_read) > 1
    used = {use.operation for nodes in graphs(True) for use in uses_in(recipe_of(nodes))}
    assert {"IF", "WHILE"} <= used


def test_some_results_feed_nothing():
    grower, seen = grower_of(*FEED_NOTHING, "TOPK_V2", "ADD"), set()
    for nodes in map(grower.grow, range(25)):
        read = {sample for node in nodes for sample in node.reads}
        for node in nodes:
            seen.add(operation := node.step.kind.operation)
            assert operation in ("ADD", "TOPK_V2") or node.results[0] not in read
            assert operation != "TOPK_V2" or node.results[1] not in read
    assert seen >= FEED_NOTHING


def test_operations_that_jump_never_read_a_rounded_result():
    jumping = ("FLOOR", "LESS", "ARGMAX", "QUANTIZE")
    grower, reads = grower_of("EXP", "NEG", *jumping), 0
    for nodes in map(grower.grow, range(30)):
        rounded = {n.results[0] for n in nodes if n.step.kind.operation == "EXP"}
        for node in nodes:
            if not rounded.isdisjoint(node.reads):
                assert node.step.kind.operation not in jumping
                rounded.update(node.results)
                reads += 1
    assert reads


def test_a_device_that_is_slightly_off_everywhere_is_not_blamed():
    def nudges(op, kernel):
        if op.has_one_output() and op.y.type is F32 and op.name in operations:
            return lambda *arrays: kernel(*arrays) * np.float32(1 + 2**-22)
        return None

    operations = ("ADD", "SUB", "MUL", "EXP", "LOG", "SIN", "SQRT", "RSQRT", "CONV_2D", "SOFTMAX")
    grower = grower_of(*operations, "FLOOR", "EQUAL", "CAST", "DIV", "WHILE")
    devices = DevicesUnderTest([faulty.Faulty(nudges)])
    assert not any(devices.fault_in(grower.grow(seed)) for seed in range(50))


def test_either_input_broadcasts_at_every_rank():
    shapes = [[s[name].value.shape for name in "aby"] for s in samples_of("ADD", F32)]
    assert {len(y) for _, _, y in shapes} == {1, 2, 3, 4}
    assert {np.sign(len(a) - len(b)) for a, b, _ in shapes} == {-1, 0, 1}
    assert any(y not in (a, b) for a, b, y in shapes)
    assert max(s["y"].value.ndim for s in samples_of("MAXIMUM", F32)) == 5


def test_values_lie_in_each_operations_domain():
    assert all(s["b"].value.all() for type in (F32, I32) for s in samples_of("DIV", type))
    assert all(s["a"].value.min() >= 0 for s in samples_of("POW", F32))
    assert all("activation" not in node.step.parameters for node in uses_of("ADD", I32))
    activations = {node.step.parameters.get("activation", "NONE") for node in uses_of("ADD", F32)}
    assert activations == set(Activation.__members__)


def test_fully_connected_regroups_its_input():
    uses = samples_of("FULLY_CONNECTED", Q8)
    assert {s["x"].value.ndim for s in uses} == {2, 3, 4}
    assert any(s["x"].value.shape[-1] != s["filter"].value.shape[1] for s in uses)


def multiplier(samples):
    x, filter, y = (samples[name].operand.scale for name in ("x", "filter", "y"))
    return x * filter / y


def test_multipliers_exceed_one_only_from_feature_level_3():
    assert max(map(multiplier, samples_of("FULLY_CONNECTED", Q8))) > 1
    old = DevicesUnderTest([faulty.Faulty(faulty.none, level=FeatureLevel.FL1)])
    grower = grower_of("FULLY_CONNECTED", accepts=old.accepts)
    uses = [node.step.samples for seed in range(20) for node in grower.grow(seed)]
    assert 0 < max(multiplier(s) for s in uses if s["x"].type is Q8) < 1


def test_convolutions_come_in_every_form():
    nodes = uses_of("CONV_2D", Q8, 120)
    uses, parameters = [n.step.samples for n in nodes], [n.step.parameters for n in nodes]
    assert {"nchw", "dilation_w", "stride_h", "padding", "pad_left"} <= set().union(*parameters)
    assert {s["filter"].type for s in uses} == {Q8, Q8_CHANNEL}
    assert {s["filter"].role for s in uses} == {Role.CONSTANT, Role.INPUT}
    assert {0, 255} <= {s["x"].operand.zero_point for s in uses}
    assert any(len(s["bias"].value) > 16 and len(s["bias"].value) % 2 for s in uses)
    assert any(sample.key[1].startswith("parameter") for node in nodes for sample in node.reads)


def test_sums_reach_the_limits_of_int32_and_never_pass_them():
    ends, zero_points, multipliers = set(), set(), []
    for s in samples_of("FULLY_CONNECTED", Q8, 120):
        x, filter = (s[n].value.astype(np.int64) - s[n].operand.zero_point for n in ("x", "filter"))
        sums = x.reshape(-1, filter.shape[1]) @ filter.T + s["bias"].value
        ends |= {sums.min(), sums.max()}
        zero_points.add(s["y"].operand.zero_point)
        multipliers.append(np.float32(multiplier(s)))
    assert (min(ends), max(ends)) == (-(2**31), 2**31 - 1)
    assert {0, 255} <= zero_points
    assert 0.5 in np.frexp(multipliers)[0]


@pytest.mark.parametrize("operation", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_a_product_of_scales_in_double_shows_within_a_few_uses(operation):
    devices = DevicesUnderTest([faulty.Faulty(faulty.multiplies_scales_in_double)])
    assert any(devices.fault_in([node]) for node in uses_of(operation, Q8)[:25])


def dense(s):
    bias = s["bias"].value * s["bias"].operand.scale
    return s["x"].real.reshape(-1, s["filter"].value.shape[1]) @ s["filter"].real.T + bias


@pytest.mark.parametrize(
    ("operation", "in_float"),
    [
        ("ADD", lambda s: s["a"].real + s["b"].real),
        ("MUL", lambda s: s["a"].real * s["b"].real),
        ("PRELU", lambda s: s["x"].real * np.where(s["x"].real < 0, s["alpha"].real, 1)),
        ("FULLY_CONNECTED", dense),
    ],
)
def test_quantized_results_fill_their_range_without_saturating(operation, in_float):
    spreads = []
    for node in uses_of(operation, Q8):
        (y,), activation = node.results, Activation[node.step.parameters.get("activation", "NONE")]
        wanted = in_float(node.step.samples).clip(*REAL_BOUNDS[activation])
        assert np.abs(y.real - wanted).max() <= 1.01 * y.operand.scale
        spreads += [np.ptp(y.value)] if y.value.size > 50 else []
    assert np.median(spreads) > 100


def test_random_inputs_suit_every_operation():
    """This keeps the lists of operations in `tensors/random.py` complete."""
    unsuited = []
    for name in operations_to_fuzz([]):  # in the others, values decide the shapes
        kind = kinds_of(name)[0]
        model = example_model(kind.declaration, kind.row)
        outputs = nncli.compile(model, ["nnapi-reference"]).run(random_inputs(model.main))
        unsuited += [name for array in outputs.values() if not np.isfinite(array).all()]
    assert unsuited == []
