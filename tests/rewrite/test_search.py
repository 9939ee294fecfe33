"""The search does little work on repeated layers, and finds what it would find for each alone."""

import numpy as np

from nncli.graph import Builder
from nncli.ops.arguments import F32
from nncli.rewrite.adapting import adapt
from nncli.rewrite.search import level_support
from nncli.tensors import random_inputs
from tests.rewrite.harness import assert_same, types

RNG = np.random.default_rng(0)


def asked(model, support, **options):
    """The adaptation, and the fragments that the device was asked about."""
    graphs = []

    def recorded(graph):
        graphs.append(graph)
        return support(graph)

    result = adapt(model, recorded, **options)
    named = {operand.name for operand in model.inputs.values()}
    return result, [graph for graph in graphs if named.isdisjoint(graph.input_names)]


def refusing(reason_for):
    return lambda graph: [reason_for(graph, operation) for operation in graph.operations]


def depthwise_layers(*depths):
    b, results = Builder(), []
    for n, depth in enumerate(depths):
        x = b.input(f"x{n}", F32, (1, 8, 8, depth))
        filter, bias = RNG.normal(size=(1, 3, 3, depth)), RNG.normal(size=depth)
        results.append(b.add("DEPTHWISE_CONV_2D", x, filter, bias, padding="VALID", name=f"l{n}"))
    return b.model(*results)


def test_layers_that_are_alike_are_searched_once_and_keep_their_own_inputs_and_names():
    def products(count):
        b = Builder()
        x, y = (b.input(name, F32, (2, 3, 3)) for name in "xy")
        for n in range(count):
            x, y = y, b.add("BATCH_MATMUL", x, y, name=f"l{n}")
        return b.model(b.add("BATCH_MATMUL", y, y, name="square"))

    (_, few), (result, many) = (asked(products(n), level_support(4)) for n in (3, 4))
    assert len(many) == len(few) > 0
    assert {change.name for change in result.changes} == {"l0", "l1", "l2", "l3", "square"}
    assert_same(products(4), result.model, random_inputs(result.model.main), result.fidelity)


def test_operations_that_differ_in_a_constant_get_their_own_replacements():
    b = Builder()
    x = b.input("x", F32, (3, 3))
    model = b.model(*(b.add("REVERSE", x, axes=[axis]) for axis in (0, 1)))
    result = adapt(model, level_support(4))
    assert "REVERSE" not in types(result.model)
    assert_same(model, result.model, random_inputs(model.main))


def test_a_long_replacement_is_given_up_at_its_first_layer():
    result, fragments = asked(depthwise_layers(64), refusing(lambda _, o: f"no {o.type}"))
    convolutions = [sum(o.type == "CONV_2D" for o in graph.operations) for graph in fragments]
    assert len(result.left) == 1 and 0 < max(convolutions) < 64


def test_what_led_to_the_same_refusal_is_not_tried_on_larger_and_smaller_layers():
    support = refusing(lambda *_: "it takes no floats")
    (_, one), (result, three) = (asked(depthwise_layers(*n), support) for n in ([16], [16, 24, 12]))
    assert len(result.left) == 3 and len(three) == len(one) > 0


def test_a_rule_that_failed_for_one_layers_size_is_still_tried_on_the_next():
    def reason_for(graph, operation):
        if operation.type != "CONV_2D":
            return f"no {operation.type}"
        return "too deep" if graph.operands[operation.outputs[0]].shape[3] > 12 else None

    result = adapt(depthwise_layers(16, 12), refusing(reason_for), approximate=True)
    assert types(result.model) == ["DEPTHWISE_CONV_2D", "CONV_2D"]
