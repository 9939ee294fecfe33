import ctypes
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest

import nncli
from nncli.checking.case import Case, Status, run_case
from nncli.devices.litert.cpu import LitertCpuDriver
from nncli.devices.litert.support import model_bytes
from nncli.errors import MissedDeadline, OpFailed, ProblemsFound, UnavailableDevice
from nncli.graph import Builder
from nncli.model import OperandType, tensor
from nncli.ops import extra
from tests import vectors
from tests.ops.examples import all_examples
from tests.tflite_files import (
    WITHOUT_COUNTERPART,
    assert_agree,
    fed,
    floats,
    one_operator,
    options,
    our_outputs,
    out,
    variable,
)

F32 = OperandType.TENSOR_FLOAT32
DEVICES = ["litert-cpu"]


def doubling(shape=(4,)):
    b = Builder()
    x = b.input("x", F32, shape)
    return b.model(b.add("ADD", x, x, name="y"))


def stays_finite(example):
    """Where a float overflows or is NaN, LiteRT's result depends on the kernel that it picks."""
    operands = [*example.model().main.operands, *example.results]
    values = (o.value() for o in operands if o.data is not None and o.type is F32)
    return all((abs(value) < 1e38).all() for value in values)


# The only operations of which an example may be refused, each with a part of the reason.
REFUSALS = {
    **dict.fromkeys(WITHOUT_COUNTERPART, "nncli cannot write"),
    "BIDIRECTIONAL_SEQUENCE_LSTM": "cannot project 4 units to more outputs",
    "DETECTION_POSTPROCESSING": "several classes for one box",
    "LSH_PROJECTION": "SPARSE_DEPRECATED",
    "QUANTIZED_16BIT_LSTM": "16-bit cell state",
    "QUANTIZED_LSTM": "without layer normalization",
    "RANDOM_MULTINOMIAL": "other samples",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "cannot project 4 units to more outputs",
}


@pytest.mark.parametrize("example", all_examples(), ids=str)
def test_an_example_passes_unless_it_is_known_to_be_refused(example):
    expected = [result.value() if stays_finite(example) else None for result in example.results]
    outcome = run_case(Case(str(example), example.model(), [], expected), DEVICES)
    if outcome.status is Status.SKIPPED and example.type in REFUSALS:
        assert REFUSALS[example.type] in outcome.message
    else:
        assert outcome.status is Status.PASSED, outcome.message


@pytest.mark.parametrize("stride", [11, pytest.param(1, marks=pytest.mark.slow)])
def test_the_vectors_that_it_claims_pass(shared, stride):
    driver, statuses = LitertCpuDriver(), []
    for record in islice(vectors.records(), 0, None, stride):
        outcome = run_case(vectors.case_from(record), [driver])
        assert outcome.status is not Status.FAILED, f"{record['name']}: {outcome.message}"
        statuses.append(outcome.status)
    assert statuses.count(Status.PASSED) > 0.85 * len(statuses)


def test_it_uses_xnnpack_and_logs_nothing(capfd):
    compiled = nncli.compile(doubling(), DEVICES)
    compiled.run([floats(4)])
    assert capfd.readouterr() == ("", "")
    interpreter = LitertCpuDriver()._load(model_bytes(doubling().main))
    assert "DELEGATE" in [details["op_name"] for details in interpreter._get_ops_details()]


def test_shapes_may_change_between_runs_from_several_threads():
    compiled = nncli.compile(doubling([None, 2]), DEVICES)
    inputs = [floats(1 + i % 5, 2) for i in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda x: compiled.run([x])["y"], inputs))
    np.testing.assert_equal(results, [2 * x for x in inputs])


def test_state_is_read_after_its_update_although_xnnpack_reorders_operators():
    b = Builder()
    x, state = b.input("x", F32, [1, 2]), b.input("state", F32, [1, 3])
    weights = floats(3, 2), floats(3, 3), floats(3)
    model = b.model(
        *b.add_many("RNN", b.add("ABS", x), *weights, state, activation="TANH", outputs=2)
    )
    inputs = [floats(1, 2), floats(1, 3)]
    actual = list(nncli.compile(model, DEVICES).run(inputs).values())
    assert_agree(actual, our_outputs(model, inputs))


def test_rescaling_rounds_ties_away_from_zero():
    b = Builder()
    x = b.input("x", OperandType.TENSOR_QUANT8_ASYMM_SIGNED, [4], 1.0)
    model = b.model(b.add("MAXIMUM", x, x, output=tensor(x.operand.type, scale=2.0, name="y")))
    assert nncli.compile(model, DEVICES).run([[-5, -1, 1, 5]])["y"].tolist() == [-3, -1, 1, 3]


def test_a_projection_that_would_overrun_a_buffer_in_litert_is_refused(tmp_path):
    weights = [floats(2, columns) for columns in (1, 8) for _ in range(4)]
    biases, states = [floats(2) for _ in range(4)], [variable((1, 8)), variable((1, 2))]
    inputs = [fed(floats(1, 1)), *weights, *[None] * 3, *biases, floats(8, 2), None, *states]
    file = one_operator("LSTM", inputs, None, options("LSTM", fusedActivationFunction=4))
    with pytest.raises(ProblemsFound, match="cannot project 2 units to more outputs, 8"):
        nncli.compile(nncli.load(file.save(tmp_path)), DEVICES)


def test_an_endless_loop_times_out():
    def subgraph(operation):
        b = Builder()
        x = b.input("x", F32, [1])
        return b.graph(b.add(operation, x, x))

    b = Builder()
    model = b.model(b.add("WHILE", subgraph("EQUAL"), subgraph("MUL"), b.input("x", F32, [1])))
    with pytest.raises(MissedDeadline):
        nncli.compile(model, DEVICES).run([[1.0]], loop_timeout=0.01)


def test_a_difference_is_refused_with_its_reason():
    b = Builder()
    with pytest.raises(ProblemsFound, match="LiteRT draws other samples"):
        nncli.compile(b.model(b.add(extra.RANDOM_UNIFORM, dims=[2], seed=1)), DEVICES)


def test_a_sum_that_litert_would_wrap_is_refused():
    b = Builder()
    x = b.input("x", OperandType.TENSOR_QUANT8_ASYMM_SIGNED, [16], 1.0)
    model = b.model(b.add("ADD", x, x, output=tensor(x.operand.type, scale=2**-8)))
    with pytest.raises(ProblemsFound, match="65,536 steps from zero"):
        nncli.compile(model, DEVICES)


def test_a_failure_inside_litert_is_a_short_error(tmp_path, capfd):
    file = one_operator("GATHER_ND", [fed(floats(3)), fed([[7]])], out(shape=[1]))
    with pytest.raises(OpFailed, match=r"^litert-cpu failed to run: gather_nd index out of bounds"):
        nncli.compile(nncli.load(file.save(tmp_path)), ["litert-cpu"]).run(file.values)
    assert capfd.readouterr() == ("", "")


def test_one_gathered_element_keeps_its_axis():
    """TFLite's GATHER_ND gives rank 0 there, which a later operator would refuse."""
    builder = nncli.Builder()
    element = builder.add(extra.GATHER_ND, builder.input("x", F32, [3]), np.int32([2]))
    model = builder.model(builder.add("CONCATENATION", element, np.float32([9]), axis=0))
    (y,) = nncli.compile(model, ["litert-cpu"]).run([np.float32([4, 5, 6])]).values()
    assert y.tolist() == [6, 9]


def test_a_missing_delegate_is_a_short_error(tmp_path):
    with pytest.raises(UnavailableDevice, match=r"absent\.so cannot be loaded"):
        LitertCpuDriver(tmp_path / "absent.so")


# It claims no operator, and counts the models that it is offered.
IDLE_DELEGATE = """
int offered;
static int prepare(void *context, void *delegate) { offered++; return 0; }
static void *delegate[8] = {0, (void *)prepare};
void *tflite_plugin_create_delegate(char **k, char **v, int n, void *report) { return delegate; }
void tflite_plugin_destroy_delegate(void *delegate) {}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler to build a delegate")
def test_a_delegate_is_offered_the_model(tmp_path):
    (tmp_path / "idle.c").write_text(IDLE_DELEGATE)
    library = tmp_path / "idle.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, tmp_path / "idle.c"], check=True)
    x = floats(4)
    np.testing.assert_equal(
        nncli.compile(doubling(), [LitertCpuDriver(library)]).run([x])["y"], 2 * x
    )
    assert ctypes.c_int.in_dll(ctypes.CDLL(str(library)), "offered").value > 0
