"""Fixing a graph's extents, and relating those that stay open."""

import numpy as np
import pytest

import nncli
from nncli.errors import OpFailed
from nncli.graph import Builder
from nncli.model import Model, OperandType, tensor
from nncli.ops import STANDARD, extra
from nncli.rewrite import sizing
from nncli.rewrite.sizing import related, with_sizes

F32, BOOL = OperandType.TENSOR_FLOAT32, OperandType.TENSOR_BOOL8


def extent(b, x, axis):
    return b.add("SLICE", b.add(extra.SHAPE, x), begin=[axis], size=[1])


def types(graph):
    return [operation.type_name.removeprefix("nncli.extra:") for operation in graph.operations]


def run(graph, *inputs):
    return list(nncli.compile(Model(graph), ["nnapi-reference"]).run(list(inputs)).values())


def branch(name, **named):
    b = Builder()
    x = b.input("x", F32, [None, None])
    return b.graph(b.add(name, x, output=tensor(F32, [None, None]), **named))


def test_extents_are_followed_through_any_operation_that_moves_them():
    b = Builder()
    shape = b.add(extra.SHAPE, b.input("x", F32, [None, 3]))
    mirrored = b.add("MIRROR_PAD", shape, paddings=[[1, 1]], mode="REFLECT")
    length = b.add(extra.GATHER_ND, mirrored, np.int32([[3]]))
    graph = related(b.graph(b.add(extra.RANGE, length=length))).graph
    (x,), (y,) = graph.select(graph.inputs), graph.select(graph.outputs)
    assert x.shape[0] is not None and y.shape == x.shape[:1]


def test_only_what_the_fixed_extents_decide_is_folded():
    b = Builder()
    x = b.input("x", F32, [None, None])
    parts = (b.add(extra.RANGE, length=b.add("MUL", extent(b, x, axis), [2])) for axis in (0, 1))
    graph = b.graph(*(b.add("ADD", part, extent(b, x, 0)) for part in parts))
    sized = with_sizes(graph, [(2, None)])
    assert types(sized) == ["ADD", "SHAPE", "SLICE", "MUL", "RANGE", "ADD"]
    assert [y.tolist() for y in run(sized, np.zeros((2, 1)))] == [[2, 3, 4, 5], [2, 3]]


@pytest.mark.parametrize(("budget", "left"), [(400, 0), (399, 1)])
def test_a_constant_is_folded_if_the_budget_has_room_for_it(budget, left, monkeypatch):
    monkeypatch.setattr(sizing, "FOLDED_BYTES", budget)
    b = Builder()
    x = b.input("x", OperandType.TENSOR_INT32, [None])
    graph = b.graph(b.add("ADD", x, b.add(extra.RANGE, length=b.add(extra.SHAPE, x))))
    sized = with_sizes(graph, [(100,)])
    assert types(sized) == ["RANGE"] * left + ["ADD"]
    assert run(sized, np.ones(100, np.int32))[0].tolist() == list(range(1, 101))


def test_an_open_extent_may_still_broadcast_after_others_are_fixed():
    b = Builder()
    x, y = b.input("x", F32, [None, None]), b.input("y", F32, [None, None])
    graph = b.graph(b.add("SUB", extent(b, b.add("ADD", x, y), 1), extent(b, x, 1)))
    sized = with_sizes(graph, [(2, None), (2, None)])
    assert run(sized, np.zeros((2, 1)), np.zeros((2, 5)))[0].tolist() == [4]


@pytest.mark.parametrize(("rows", "taken"), [(1, "NEG"), (2, "EXP")])
def test_a_branch_that_the_sizes_choose_is_inlined(rows, taken):
    b = Builder()
    x = b.input("x", F32, [None, None])
    is_single = b.add("EQUAL", extent(b, x, 0), [1], output=tensor(BOOL, [1]))
    graph = b.graph(b.add("IF", is_single, branch("NEG"), branch("EXP"), x))
    assert types(with_sizes(graph, [(rows, None)])) == [taken]


def test_a_branch_that_does_not_fit_fails_only_if_it_is_taken():
    b = Builder()
    x, condition = b.input("x", F32, [None, None]), b.input("condition", BOOL, [1])
    graph = b.graph(b.add("IF", condition, branch("NEG"), branch("RESHAPE", new_shape=[2, 2]), x))
    sized = with_sizes(graph, [(1, 3), None])
    assert run(sized, np.ones((1, 3)), [True])[0].tolist() == [[-1, -1, -1]]
    with pytest.raises(OpFailed, match="does not fit these shapes"):
        run(sized, np.ones((1, 3)), [False])


def test_extents_that_must_be_equal_get_one_formula():
    b = Builder()
    mask, past, new = (b.input(name, F32, [None]) for name in ("mask", "past", "new"))
    found = related(b.graph(b.add("MUL", b.add("CONCATENATION", past, new, axis=0), mask)))
    (total,), (old,), (added,) = (x.shape for x in found.graph.select(found.graph.inputs))
    assert total == old + added
    assert [each.extent for each in found.assumptions] in (
        [sign * (found.given[0][0] - old - added)] for sign in (1, -1)
    )


def test_no_extent_is_negative_even_if_a_declaration_forgets_to_say_so(monkeypatch):
    b = Builder()
    graph = b.graph(b.add("NEG", b.input("x", F32, [None])))
    monkeypatch.setattr(STANDARD.declaration("NEG"), "shape", lambda op: (op.x.dims[0] - 3,))
    assert "x[0] >= 3" in map(str, related(graph).assumptions)


def test_a_reshape_to_a_convolutions_own_length_keeps_its_formula():
    b = Builder()
    x = b.input("x", F32, [None, 1, None, 1])
    weights = np.ones((1, 1, 10, 1), "f"), np.zeros(1, "f")
    y = b.add("CONV_2D", x, *weights, padding="VALID")
    z = b.add("RESHAPE", b.add("RESHAPE", y, new_shape=[-1]), new_shape=b.add(extra.SHAPE, y))
    graph = related(b.model(y, z).main).graph
    before, after = graph.select(graph.outputs)
    assert after.shape == before.shape
