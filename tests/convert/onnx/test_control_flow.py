import numpy as np
import pytest

from nncli.errors import MissedDeadline
from tests.convert.onnx.harness import agrees, convert, make, random, run, types

BRANCHES = """y = If(c) <
    then_branch = yes () => (float[3] a) { a = Mul(x, two) },
    else_branch = no () => (float[3] b) { e = Tan(x)  b = Add(e, x) }>"""


def loop(trips, condition, body, extra=""):
    return f"""y {extra and ", all"} = Loop({trips}, {condition}, x) <body =
        step (int64 i, bool go, float[3] v) => (bool more, float[3] next {extra}) {{ {body} }}>"""


@pytest.mark.parametrize("condition", [True, False])
def test_if_becomes_if(tmp_path, condition):
    source = make("(float[3] x, bool c) => (float[3] y)", BRANCHES, two=2.0)
    model = agrees(tmp_path, source, {"x": random(3), "c": np.array(condition)})
    assert types(model) == ["IF"]


def test_if_with_a_constant_condition_becomes_its_branch(tmp_path):
    source = make("(float[3] x) => (float[3] y)", BRANCHES, two=2.0, c=True)
    assert types(agrees(tmp_path, source)) == ["MUL"]


@pytest.mark.parametrize(
    "body",
    [
        loop("n", '""', "more = Identity(go)  f = Cast<to=1>(i)  g = Mul(f, x)  next = Add(v, g)"),
        loop(
            '""',
            "yes",
            "next = Add(v, v)  s = ReduceSumSquare<keepdims=0>(next)  more = Less(s, top)",
        ),
        loop("none", "yes", "more = Identity(go)  next = Neg(v)"),
    ],
)
def test_loop_becomes_while(tmp_path, body):
    source = make("(float[3] x) => (float[] y)", body, n=4, none=0, yes=True, top=1e4)
    model = agrees(tmp_path, source)
    assert types(model) == ["WHILE"]
    assert not model.used_extensions()


def test_a_loop_that_gathers_results_reads_the_values_around_it(tmp_path):
    body = "more = Identity(go)  next = Add(v, r)  each = Mul(next, weights)"
    source = make(
        "(float[3] x) => (float[3] y, float[] all)",
        "r = Relu(x)  " + loop("n", "yes", body, ", float[99,3] each"),
        n=4,
        yes=True,
        weights=random(99, 3),
    )
    assert types(agrees(tmp_path, source)) == ["RELU", "ai.onnx:Loop"]


@pytest.mark.parametrize("trips", ['""', "n"])
def test_an_endless_loop_is_stopped(tmp_path, trips):
    body = loop(trips, "yes", "more = Identity(go)  next = Neg(v)")
    model = convert(tmp_path, make("(float[3] x, int64 n) => (float[3] y)", body, yes=True))
    with pytest.raises(MissedDeadline, match="did not end within"):
        run(model, [random(3), 2**62], loop_timeout=0.05)
