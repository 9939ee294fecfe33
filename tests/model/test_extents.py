"""Formulas of symbols must agree with the same arithmetic on numbers."""

import operator
from contextlib import nullcontext
from itertools import product

import numpy as np
import pytest

from nncli.model.extents import (
    Undecided,
    assuming,
    at_least,
    bounds,
    differ,
    exact_quotient,
    exceeds,
    highest,
    maximum,
    minimum,
    substituted,
    symbol,
)
from nncli.ops.families.slicing import Stretch

H, W = symbol("h", 0, 9), symbol("w", 1, 6)
POINTS = list(product(range(10), range(1, 7)))
STEPS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (operator.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
    (maximum, max),
    (minimum, min),
    (at_least, lambda a, b: int(a >= b)),
]


def at(extent, h, w):
    return substituted(extent, lambda atom: {H: h, W: w}.get(atom.extent))


def random_formula(rng, depth):
    """An extent, and its value at each of the points."""
    if not depth:
        leaf = int(rng.integers(-4, 9))
        return [
            (H, [h for h, _ in POINTS]),
            (W, [w for _, w in POINTS]),
            (leaf, [leaf] * len(POINTS)),
        ][rng.integers(3)]
    (a, xs), (b, ys) = random_formula(rng, depth - 1), random_formula(rng, rng.integers(depth))
    symbolic, plain = STEPS[rng.integers(len(STEPS))]
    if plain in (operator.floordiv, operator.mod) and 0 in ys:
        return a, xs
    return symbolic(a, b), list(map(plain, xs, ys))


@pytest.mark.parametrize("seed", range(4))
def test_a_formula_has_the_values_of_its_arithmetic_and_keeps_to_its_bounds(seed):
    rng = np.random.default_rng(seed)
    for _ in range(150):
        extent, values = random_formula(rng, 3)
        assert [at(extent, *point) for point in POINTS] == values, extent
        assert bounds(extent).low <= min(values) <= max(values) <= bounds(extent).high, extent
        assert highest(extent) == max(values), extent


def test_equal_extents_have_one_formula():
    assert ((H + 1) // 2 + 1) // 2 == (H + 3) // 4
    assert maximum(H, W) == maximum(W, H)
    assert H - minimum(H, 1) == maximum(H - 1, 0)
    assert exact_quotient((H + W) * H * 6, 2 * W + 2 * H) == 3 * H
    assert exact_quotient(H * W + 1, W) is None
    assert (H + 5 - H, bounds(minimum(H, 1)), bounds(H % 4)) == (5, (0, 1), (0, 3))


def test_only_the_bounds_decide_an_order():
    for compare, number in product((operator.lt, operator.le, operator.gt, operator.ge), range(8)):
        answers = {compare(w, number) for w in range(1, 7)}
        with pytest.raises(Undecided) if len(answers) > 1 else nullcontext():
            assert {compare(W, number)} == answers
    assert not H + W <= 0
    for undecided in (lambda: H < W, lambda: max(H, 3), lambda: range(H), lambda: differ(H, W)):
        with pytest.raises(Undecided):
            undecided()


def test_a_rule_assumes_what_it_cannot_know():
    with assuming() as assumed:
        answers = differ(H, W), differ(H, H + 1), exceeds(3, H), exceeds(H, 9), exceeds(W, 0)
    assert answers == (False, True, False, False, True)
    assert list(map(str, assumed)) == ["h == w", "h >= 3"]


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_a_slice_takes_what_python_does(step):
    for begin, end in product([None, 0, 2, -3, -99, 2**31 - 1, W - 3], repeat=2):
        taken = Stretch.of_slice(H, begin, end, step)
        for point in POINTS[::7]:
            start, length = at(taken.start, *point), at(taken.length, *point)
            expected = range(point[0])[at(begin, *point) : at(end, *point) : step]
            assert range(start, start + length * step, step) == expected


def test_a_formula_that_doubles_with_each_layer_stays_cheap():
    def layers(n):
        for _ in range(40):
            n = minimum(n // 2, 60) + maximum(n // 3, 5) + 7
        return n

    formula = layers(n := symbol("n"))
    assert substituted(formula, {n.atoms[0]: 900}.get) == layers(900)
    assert len(str(formula)) < 2000
