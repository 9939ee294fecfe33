import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import nncli
from nncli.checking.comparison import Cause, Flag, Judge
from nncli.devices.fibonacci import EXTENSION
from nncli.errors import OpFailed
from nncli.graph import Builder
from nncli.model import ExtensionCode, tensor
from nncli.ops import Extension, Op, Tensor, operation
from nncli.ops.arguments import F16, F32, FL3, Q8
from tests import graphs
from tests.checking.comparison.faulty import Faulty, Fusing, compare
from tests.cli.models import DIGITS, REFERENCE, SAMPLES, Picky

GPU = str(SAMPLES / "profiles" / "toy-gpu.toml")


def floats(*values):
    return np.array(values, np.float32)


def stepped(steps):
    return lambda y: np.where(y < 128, y + steps, y - steps).astype(y.dtype)


def test_the_measures_of_a_quantized_tensor_are_in_steps_about_its_zero_point():
    operand = tensor(Q8, [4], 0.5, 100)
    expected, actual = np.uint8([103, 104, 100, 100]), np.uint8([103, 102, 101, 100])
    found = Judge(nncli.load(DIGITS)).measure(actual, expected, operand)
    assert (found.largest_error, found.mean_error, found.differing, found.in_steps) == (
        2,
        0.75,
        2,
        True,
    )
    assert found.sqnr == pytest.approx(10 * math.log10(25 / 5))
    assert (found.mismatch.index, found.mismatch.count) == ((1,), 1)
    assert found.mismatch.message.startswith("2 of 4 elements differ, 1 of them beyond")


def test_own_error_stays_with_its_operation_while_accumulated_error_travels_on():
    model = graphs.chain("ADD", "SUB", "MUL")
    found = compare(model, Faulty(SUB=lambda y: y + 0.5), inputs=[floats(1, 2)])
    assert [row.own.largest_error for row in found.rows] == [0, 0.5, 0]
    assert [row.accumulated.largest_error for row in found.rows] == [0, 0.5, 1]
    assert found.outputs["y"].largest_error == 1
    assert found.first_divergence.cause is Cause.OWN
    assert found.first_divergence.operation is found.rows[1]
    assert not found.passed


@pytest.mark.parametrize(
    ("steps", "atol", "passed"), [(1, None, True), (2, None, False), (1, 0, False), (2, 2, True)]
)
def test_one_step_passes_and_two_fail_unless_overridden(steps, atol, passed):
    found = compare(nncli.load(DIGITS), Faulty(SOFTMAX=stepped(steps)), atol=atol)
    assert found.passed is passed


def test_an_error_that_a_later_operation_hides_still_fails():
    model = graphs.chain("ADD", "MINIMUM")
    found = compare(model, Faulty(ADD=lambda y: y + 1), inputs=[floats(1, 2)])
    assert not found.outputs["y"].differing
    assert found.first_divergence.operation.type == "ADD"


def test_small_errors_that_add_up_are_told_from_a_wrong_operation():
    model = graphs.chain("ADD", "ADD", "ADD", "ADD")
    found = compare(model, Faulty(ADD=lambda y: y + 0.25), atol=0.6)
    assert (found.first_divergence.cause, found.first_divergence.operation.index) == (
        Cause.ACCUMULATED,
        2,
    )


def test_a_fault_that_exposing_intermediates_cures_is_found_in_the_unmodified_model():
    model = graphs.chain("ADD", "ADD", "ADD", "MUL", "ADD", "ADD")
    found = compare(model, Fusing(MUL=lambda y: y + 1))
    assert not any(row.own.differing or row.accumulated.differing for row in found.rows)
    assert found.outputs["y"].mismatch
    assert found.first_divergence.cause is Cause.FUSION
    assert found.first_divergence.operation.index == 3


def test_each_operation_is_measured_on_the_device_that_takes_it():
    found = compare(graphs.chain("ADD", "MUL"), Picky("MUL"), REFERENCE)
    assert [row.device for row in found.rows] == ["picky", REFERENCE]
    assert found.passed


def test_a_device_that_fails_to_run_is_still_examined():
    def crash(_):
        raise OpFailed("out of registers")

    found = compare(graphs.chain("ADD", "MUL"), Faulty(ADD=lambda y: y + 1, MUL=crash))
    assert "out of registers" in found.failure
    assert found.first_divergence.operation.type == "ADD"
    assert found.rows[1].own is None
    assert "cannot run alone" in found.notes[0]


def test_a_fault_in_a_loop_is_traced_to_its_operation_and_iteration():
    model = graphs.loop(lambda b, x: b.add("MUL", x, [2.0]), [1.0])
    found = compare(model, Faulty(MUL=lambda y: np.minimum(y, 10)), inputs=[[6]])
    row = found.first_divergence.operation
    assert (row.type, row.iteration, row.own.largest_error) == ("MUL", 3, 6)
    assert model.graphs[row.subgraph].name == "body"
    assert (found.rows[-1].type, found.rows[-1].own.largest_error) == ("WHILE", 54)


def test_a_long_loop_is_entered_only_so_far_and_says_so():
    model = graphs.loop(lambda b, x: b.add("ADD", x, [1.0]), [0.0])
    found = compare(model, Faulty(), inputs=[[500]])
    assert found.passed
    assert found.notes == ['inside operation 0 WHILE "y", the first 32 iterations were compared']


@pytest.mark.parametrize(("condition", "passed"), [(True, True), (False, False)])
def test_only_the_branch_that_runs_is_compared(condition, passed):
    model = graphs.branch(graphs.chain("ADD").main, graphs.chain("SUB").main)
    found = compare(model, Faulty(SUB=np.negative), inputs=[[condition], floats(5, 6)])
    assert [row.type for row in found.rows] == ["ADD" if condition else "SUB", "IF"]
    assert found.passed is passed


def test_a_loop_whose_tensor_grows_is_compared_on_the_devices_that_its_body_uses():
    model = graphs.loop(lambda b, x: b.add("CONCATENATION", x, x, axis=0), [1.0], shape=[None])
    found = compare(model, Faulty(CONCATENATION=lambda y: y[1:]), REFERENCE, inputs=[[3]])
    row = found.first_divergence.operation
    assert (row.type, row.device) == ("CONCATENATION", "faulty")
    assert found.first_divergence.mismatch.message == "shape is [1], but [2] was expected"


def test_an_extension_operation_is_held_to_the_kernel_of_its_declaration():
    device = Faulty(FIBONACCI=lambda y: y + 1)
    device.info = replace(device.info, extensions=(EXTENSION,))
    found = compare(nncli.load(SAMPLES / "fibonacci_extension.nnm"), device)
    assert found.rows[0].own.largest_error == 1
    assert not found.notes


def test_an_extension_operation_with_no_kernel_is_not_held_against_itself():
    @operation("TWICE", code=0)
    class Twice(Op):
        inputs = (Tensor("x", "T"),)
        types = {FL3: [F32]}

        def shape(self):
            return self.x.dims

        def kernel(self):
            raise NotImplementedError

    device = Faulty()
    device.info = replace(device.info, extensions=(Extension("com.example.twice", (), (Twice,)),))
    device.prepare = lambda *_: SimpleNamespace(run=lambda inputs, _: [inputs[0] * 3])
    b = Builder()
    x = b.input("x", F32, [2])
    twice = b.operation(ExtensionCode("com.example.twice", 0), [x], [tensor(F32, [2])])
    found = compare(b.model(*twice), device)
    assert found.rows[0].own is None
    assert "have no kernel" in found.unchecked and not found.passed


def test_a_device_that_gets_no_operation_has_not_passed():
    found = compare(graphs.chain("ADD"), Picky("ADD"), REFERENCE)
    assert (found.passed, found.unchecked) == (False, "no operation ran on picky")


def test_a_device_that_claims_to_be_exact_is_held_to_it():
    device = Faulty(CONV_2D=stepped(1))
    device.info = replace(device.info, exact=True)
    found = compare(nncli.load(DIGITS), device).first_divergence
    assert (found.cause, found.operation.index, found.mismatch.allowed) == (Cause.OWN, 0, 0)


def test_the_reference_is_not_blamed_for_the_rounding_that_it_passes_on():
    b = Builder()
    model = b.model(b.add("MUL", b.add("ADD", b.input("x", F32, [2]), [1.0]), [100.0]))
    device = Faulty(ADD=lambda y: y + np.float32(5e-6))
    device.supports = Picky("MUL").supports
    found = compare(model, device, REFERENCE).first_divergence
    assert (found.operation.device, found.seen_at.device) == ("faulty", REFERENCE)


def test_errors_that_add_up_on_the_way_do_not_fail_outputs_that_pass():
    model = graphs.chain("ADD", "ADD", "ADD", "MINIMUM")
    found = compare(model, Faulty(ADD=lambda y: y + 0.25), inputs=[floats(1, 2)], atol=0.6)
    assert found.rows[2].accumulated.mismatch and found.passed


def test_a_fault_that_shows_only_among_other_results_is_no_rounding():
    class Overwriting(Faulty):
        def faults_in(self, graph):
            return self.faults if len(graph.outputs) > 1 else {}

    found = compare(graphs.chain("ADD", "MUL"), Overwriting(ADD=lambda y: y + 1))
    assert (found.first_divergence.cause, found.first_divergence.operation.index) == (
        Cause.CONTEXT,
        0,
    )


@pytest.mark.parametrize(("dtype", "passed"), [(np.float32, True), (np.float16, False)])
def test_a_float_sum_is_judged_against_its_terms(dtype, passed):
    rng, b = np.random.default_rng(0), Builder()
    weights, x = (rng.normal(0, 3, (n, 2048)).astype(np.float32) for n in (64, 1))
    model = b.model(b.add("FULLY_CONNECTED", b.input("x", F32, x.shape), weights, [0.0] * 64))
    in_order = np.cumsum(x.astype(dtype).astype(np.float32) * weights, axis=1)[None, :, -1]
    device = Faulty(FULLY_CONNECTED=lambda _: in_order)
    assert compare(model, device, inputs=[x]).passed is passed
    assert not compare(model, device, inputs=[x], rtol=5 * 2**-23).passed


@pytest.mark.parametrize(("min_sqnr", "passed"), [(39, True), (41, False)])
def test_a_minimum_sqnr_takes_the_place_of_the_tolerance(min_sqnr, passed):
    device = Faulty(ADD=lambda y: y * np.float32(1.01))
    assert compare(graphs.chain("ADD"), device, min_sqnr=min_sqnr).passed is passed


def test_each_result_of_an_operation_has_a_row():
    b = Builder()
    halves = b.add_many("SPLIT", b.input("x", F32, [4]), axis=0, count=2, outputs=2, name="half")
    found = compare(b.model(*halves), Faulty(SPLIT=lambda ys: [ys[0], ys[1] + 1]))
    assert [(row.tensor, bool(row.own.mismatch)) for row in found.rows] == [
        ("half:0", False),
        ("half:1", True),
    ]


def squared_and_shrunk(type, relaxed=False):
    b = Builder()
    x = b.input("x", type, [2])
    return b.model(b.add("MUL", b.add("MUL", x, x), [0.001]), relaxed=relaxed)


def test_float16_overflow_is_flagged_where_it_happens():
    found = compare(squared_and_shrunk(F32, relaxed=True), GPU, inputs=[floats(1, 300)])
    assert found.rows[0].flags == [Flag.INFINITY, Flag.FLOAT16_OVERFLOW]
    assert found.rows[0].own.largest_error == math.inf
    assert found.first_divergence.operation.index == 0


def test_a_device_that_saturates_overflows_too():
    device = Faulty(MUL=lambda y: np.minimum(y, 65504))
    found = compare(squared_and_shrunk(F32), device, inputs=[floats(1, 300)])
    assert found.rows[0].flags == [Flag.FLOAT16_OVERFLOW]


def test_a_relaxed_model_is_warned_of_values_that_float16_cannot_hold():
    found = compare(squared_and_shrunk(F32, relaxed=True), Faulty(), inputs=[floats(1, 300)])
    assert [row.flags for row in found.rows] == [[Flag.BEYOND_FLOAT16], []]
    assert found.passed


def test_a_float16_model_overflows_on_the_reference_too():
    found = compare(squared_and_shrunk(F16), Faulty(), inputs=[[1, 300]])
    assert [Flag.FLOAT16_OVERFLOW in row.flags for row in found.rows] == [True, False]


def test_nan_fails_only_where_the_reference_has_a_number():
    b = Builder()
    model = b.model(b.add("SQRT", b.input("x", F32, [2])))
    alike = compare(model, Faulty(), inputs=[floats(-1, 4)])
    assert alike.passed
    assert alike.rows[0].flags == [Flag.NAN, Flag.REFERENCE_NAN]
    spoiled = compare(model, Faulty(SQRT=lambda y: y * np.nan), inputs=[floats(1, 4)], atol=1e30)
    assert not spoiled.passed
    assert spoiled.rows[0].flags == [Flag.NAN]
