"""Devices that differ from the reference as builds of Android do, with and without real faults."""

from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli.checking.case import Case, Status, run_case
from nncli.checking.comparison import Judge, Reference, compare_capture
from nncli.checking.contract import open_checked
from nncli.checking.tracing import Tracer
from nncli.devices import Interpreter, Options
from nncli.devices.discovery import source_of
from nncli.errors import OpFailed
from nncli.graph import Builder
from nncli.model import tensor
from nncli.ops import Clock
from nncli.ops.arguments import F32, Q8, Q8_SIGNED
from tests.checking.comparison.faulty import Faulty, compare

NOISE = np.random.default_rng(0)
ROW = np.uint8([0, 3, 10, 200, 7, 90]).reshape(1, 1, 6, 1)
TRUNCATED = np.uint8([0, 1, 3, 6, 10, 105, 200, 103, 7, 48, 90, 90]).reshape(1, 1, 12, 1)


def exact(driver):
    driver.info = replace(driver.info, exact=True)
    return driver


def outcome(model, driver, inputs, exact=False):
    expected = Interpreter(nncli.validate(model).model.main, Options()).run(inputs, Clock())
    checked = open_checked(source_of(driver))
    return run_case(Case("", model, inputs, expected, exact=exact), [checked])


def magnified_resize():
    """One step of the resized row becomes four of the output."""
    b = Builder()
    wide = b.add("RESIZE_BILINEAR", b.input("x", Q8, ROW.shape, 1.0), width=12, height=1)
    return b.model(b.add("ADD", wide, wide, output=tensor(Q8, None, 0.5)))


def first_changed(y, steps):
    changed = y.copy()
    changed.flat[0] += steps
    return changed


@pytest.mark.parametrize("atol", [None, 0])
def test_an_older_resize_passes_with_all_that_follows_from_it(atol):
    older = Faulty(RESIZE_BILINEAR=lambda y: TRUNCATED.copy())
    found = compare(magnified_resize(), older, inputs=[ROW], atol=atol)
    assert found.passed
    (output,) = found.outputs.values()
    assert output.largest_error == 4
    assert "operation 0 RESIZE_BILINEAR" in output.no_single_answer
    assert "truncate" in found.notes[0]
    assert outcome(magnified_resize(), older, [ROW], exact=True).status is Status.PASSED


@pytest.mark.parametrize(
    ("driver", "blamed"),
    [
        (exact(Faulty(RESIZE_BILINEAR=lambda y: TRUNCATED.copy())), 0),
        (Faulty(RESIZE_BILINEAR=lambda y: first_changed(TRUNCATED, 1)), 0),
        (Faulty(RESIZE_BILINEAR=lambda y: np.where(y == 2, 1, y).astype(np.uint8)), 0),  # a mixture
        (Faulty(RESIZE_BILINEAR=lambda y: TRUNCATED.copy(), ADD=lambda y: first_changed(y, 1)), 1),
    ],
)
def test_a_real_fault_is_caught_beside_another_answer(driver, blamed):
    found = compare(magnified_resize(), driver, inputs=[ROW], atol=0)
    assert found.first_divergence.operation.index == blamed
    assert outcome(magnified_resize(), driver, [ROW], exact=True).status is Status.FAILED


def test_a_capture_may_hold_another_answer():
    model = nncli.validate(magnified_resize()).model
    reference = Reference(Tracer(model, nncli.compile), ["nnapi-reference"], [ROW])
    wide, y = (operation.outputs[0] for operation in model.main.operations)
    right = np.minimum(TRUNCATED * 4.0, 255).astype(np.uint8)
    for output, passes in ((right, True), (first_changed(right, 2), False)):
        assert (
            compare_capture({wide: TRUNCATED, y: output}, reference, Judge(model)).passed is passes
        )


@pytest.mark.parametrize("type", [Q8, Q8_SIGNED])
def test_a_resize_with_fused_multiply_add_passes(type):
    x = np.random.default_rng(0).integers(0, 128, (1, 1, 500, 64)).astype(type.dtype)
    positions = np.arange(3000, dtype=np.float32) * (np.float32(500) / np.float32(3000))
    lower = positions.astype(int)
    weight = (positions - lower.astype(np.float32))[:, None]
    left = x[:, :, lower] * (1 - weight)
    fused = (x[:, :, np.minimum(lower + 1, 499)] * weight.astype(float) + left).astype(np.float32)
    driver = Faulty(RESIZE_BILINEAR=lambda y: (fused + 0.5).astype(type.dtype))

    b = Builder()
    y = b.add("RESIZE_BILINEAR", b.input("x", type, x.shape, 1.0), width=3000, height=1)
    found = compare(b.model(y), driver, inputs=[x], atol=0)
    assert found.passed
    assert "fused" in found.rows[0].own.no_single_answer


def test_a_sum_may_round_its_terms_as_neon_does_but_no_further():
    # b is 2^-21 too small for the sum to be a tie. Truncating it, as NEON does, makes it so.
    b = Builder()
    terms = b.input("a", Q8, [2], 1.0), b.input("b", Q8, [2], 0.25 - 2**-21)
    model = b.model(b.add("ADD", *terms, output=tensor(Q8, None, 0.5)))
    inputs = [np.uint8([3, 3]), np.uint8([1, 4])]
    (expected,) = nncli.compile(model, ["nnapi-reference"]).run(inputs).values()
    assert expected.tolist() == [7, 8]
    for result, passes in (([6, 8], True), ([8, 8], False), ([7, 7], False)):
        driver = Faulty(ADD=lambda y, result=result: np.uint8(result))
        assert compare(model, driver, inputs=inputs, atol=0).passed is passes


def lstm(activation):
    """Its outputs are scratch, the cell state, and the negated y."""
    b = Builder()
    gates = ("input", "forget", "cell", "output")
    weights = {f"{s}_to_{gate}": np.eye(2) for s in ("input", "recurrent") for gate in gates}
    biases = {f"{gate}_bias": np.ones(2) for gate in gates}
    scratch, _, cell, y = b.add_many(
        "LSTM",
        x=b.input("x", F32, (1, 2)),
        **weights,
        **biases,
        output_state=np.ones((1, 2)),
        cell_state=np.ones((1, 2)),
        activation=activation,
        outputs=4,
    )
    return b.model(scratch, cell, b.add("NEG", y))


def spoiling(*positions):
    return lambda ys: [y + NOISE.random() + 1 if n in positions else y for n, y in enumerate(ys)]


X = [np.float32([[0.5, -1]])]


def test_stale_memory_is_not_blamed():
    driver = Faulty(LSTM=spoiling(0, 1, 3))
    found = compare(lstm("NONE"), open_checked(source_of(driver)), inputs=X)
    assert found.passed
    assert [bool(row.own.no_single_answer) for row in found.rows] == [1, 1, 0, 1, 0]
    skipped = outcome(lstm("NONE"), driver, X)
    assert skipped.status is Status.SKIPPED
    assert "operation 0 LSTM" in skipped.message


@pytest.mark.parametrize(
    ("activation", "driver", "status"),
    [
        ("TANH", Faulty(LSTM=lambda ys: [*ys[:3], ys[3] + 1]), Status.FAILED),
        ("NONE", Faulty(LSTM=spoiling(2, 3)), Status.FAILED),
        ("NONE", exact(Faulty(LSTM=lambda ys: [*ys[:3], ys[3] + 1])), Status.FAILED),
        ("NONE", Faulty(LSTM=lambda ys: 1 / 0), Status.FAILED),
        ("NONE", Faulty(NEG=lambda y: y + 1), Status.SKIPPED),  # only compare sees inside
    ],
)
def test_a_real_fault_is_caught_beside_stale_memory(activation, driver, status):
    assert not compare(lstm(activation), driver, inputs=X).passed
    assert outcome(lstm(activation), driver, X).status is status


def rnn(activation):
    b = Builder()
    tensors = b.input("x", F32, (1, 2)), np.eye(2), np.eye(2), np.ones(2), np.ones((1, 2))
    return b.model(*b.add_many("RNN", *tensors, activation=activation, outputs=2))


def test_failing_where_android_fails_is_not_blamed_but_a_wrong_value_is():
    def abort(_):
        raise OpFailed("aborted")

    assert outcome(rnn("RELU1"), Faulty(RNN=abort), X).status is Status.SKIPPED
    assert outcome(rnn("RELU"), Faulty(RNN=abort), X).status is Status.FAILED
    assert outcome(rnn("RELU1"), Faulty(RNN=lambda ys: [-y for y in ys]), X).status is Status.FAILED
    found = compare(rnn("RELU1"), Faulty(RNN=abort), inputs=X)
    assert not found.passed
    assert any("RELU1" in note for note in found.notes)


def test_a_comparison_of_only_open_results_checks_nothing():
    b = Builder()
    y = b.add("RANDOM_MULTINOMIAL", b.input("x", F32, (1, 9)), samples=9, seeds=[1, 2])
    found = compare(b.model(y), Faulty(RANDOM_MULTINOMIAL=lambda y: 8 - y))
    assert found.first_divergence is None
    assert "single" in found.unchecked
