"""What a declaration claims about its arithmetic holds in each of its worked examples."""

import numpy as np

from nncli.model import ExtensionCode
from nncli.ops import Trait, bind, extra, has_trait
from tests.ops.examples import all_examples


def claims(trait):
    """Each example's type, inputs and first result, unless it requantizes."""
    found = []
    for example in (each for each in all_examples() if has_trait(each.type, trait)):
        graph = example.model().main
        op, y = bind(graph, graph.operations[0]), example.results[0]
        xs = [x.operand for x in op.tensors if x]
        if all((x.scale, x.zero_point) == (y.scale, y.zero_point) for x in xs if x.quantized):
            found.append((example.type, [x.value().ravel() for x in xs], y.value().ravel()))
    return found


def test_what_reshapes_keeps_the_order():
    found = claims(Trait.RESHAPES)
    assert {type for type, _, _ in found} == {"EXPAND_DIMS", "RESHAPE", "SQUEEZE"}
    for type, (x,), y in found:
        np.testing.assert_array_equal(y, x, type)


def test_what_rearranges_loses_no_element():
    found = claims(Trait.REARRANGES)
    assert {"CONCATENATION", "MIRROR_PAD", "TILE", "TRANSPOSE"} <= {type for type, _, _ in found}
    for type, xs, y in found:
        np.testing.assert_array_equal(np.unique(y), np.unique(np.concatenate(xs)), type)


def test_what_takes_only_some_elements_takes_them_from_its_first_input():
    found = [each for each in claims(Trait.MOVES) if not has_trait(each[0], Trait.REARRANGES)]
    assert {"GATHER", "SLICE", "SPLIT", "STRIDED_SLICE"} <= {type for type, _, _ in found}
    for type, xs, y in found:
        assert np.isin(y, xs[0]).all(), type


def test_a_widened_operation_has_the_traits_of_the_standard_one():
    assert has_trait(extra.WIDENED["MIRROR_PAD"], Trait.REARRANGES)
    assert not has_trait(extra.WIDENED["PAD"], Trait.MOVES)


def test_a_foreign_operation_is_taken_for_the_worst():
    foreign = ExtensionCode("com.example.other", 0)
    assert has_trait(foreign, Trait.JUMPS | Trait.UNBOUNDED)
    assert not has_trait(foreign, Trait.SELECTS)
