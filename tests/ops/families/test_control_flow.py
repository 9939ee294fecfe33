import numpy as np
import pytest

import nncli
from nncli.errors import MissedDeadline, OpFailed
from nncli.graph import Builder
from nncli.ops.arguments import F32, I32
from tests.graphs import chain, fibonacci_loop, loop, loop_graphs
from tests.ops.examples import Example, check_example, run
from tests.ops.spoiling import assert_invalid

PLUS, TIMES = chain("ADD").main, chain("MUL").main
X = np.array([3, 4], np.float32)
DOUBLING = loop_graphs(lambda b, x: b.add("MUL", x, [2.0]), [2])

EXAMPLES = [
    Example("IF", [[True], PLUS, TIMES, X], [5.0, 6], label="then"),
    Example("IF", [[False], PLUS, TIMES, X], [6.0, 8], label="else"),
    Example("WHILE", [*DOUBLING, X, [0], [3]], [24.0, 32]),
    Example("WHILE", [*DOUBLING, X, [5], [3]], (X, [5]), label="no-iterations"),
]


@pytest.mark.parametrize("example", EXAMPLES, ids=str)
def test_example(example):
    check_example(example)


def test_fibonacci():
    assert run(fibonacci_loop(), [[9]])[0].tolist() == [[55, 89]]


def grow(b, x):
    return b.add("CONCATENATION", x, x, axis=0)


def test_loop_state_can_grow():
    assert run(loop(grow, [1, 2], [None]), [[2]])[0].tolist() == [1, 2] * 4


def test_a_loop_value_must_keep_to_its_declared_shape():
    cond, _ = loop_graphs(grow, [2])
    _, body = loop_graphs(grow, [None])
    b = Builder()
    model = b.model(b.add("WHILE", cond, body, X, [0], [2]))
    with pytest.raises(OpFailed, match=r"loop value 0 became \[4\], but cond declares it \[2\]"):
        run(model)


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"loop_timeout": 0.01}, "did not end within 0.01 s"),
        ({"timeout": 0.01}, "past its timeout"),
    ],
)
def test_timeouts(limit, message):
    compiled = nncli.compile(fibonacci_loop(), ["nnapi-reference"])
    with pytest.raises(MissedDeadline, match=message):
        compiled.run([[2**31 - 1]], **limit)


def test_a_loop_timeout_above_the_maximum_is_clamped():
    assert nncli.ops.Clock.starting_now(None, 1000).loop_timeout == 15


def integer_graph():
    b = Builder()
    return b.graph(b.add("ADD", b.input("x", I32, [2]), [1]))


@pytest.mark.parametrize(
    ("type", "tensors", "rule", "values"),
    [
        ("IF", [[True, True], PLUS, TIMES, X], "condition_is_one_boolean", ["TENSOR_BOOL8 [2]"]),
        (
            "IF",
            [[True], PLUS, TIMES, X, X],
            "branches_match",
            ["1 then_graph inputs", "2 arguments"],
        ),
        ("IF", [[True], integer_graph(), TIMES, X], "branches_match", [I32.name, F32.name]),
        ("WHILE", [PLUS, PLUS, X], "cond_gives_one_boolean", ["TENSOR_FLOAT32 [2]"]),
        ("WHILE", [*DOUBLING, X[:1], [0], [3]], "loop_values_match", ["is [2]", "is [1]"]),
    ],
)
def test_refusal(type, tensors, rule, values):
    assert_invalid(Example(type, tensors, X), rule, *values)
