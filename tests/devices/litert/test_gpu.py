"""No GPU is assumed: LiteRT's real compiled models stand in for one, on the CPU."""

import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.hardware_accelerator import HardwareAccelerator

import nncli
from nncli.convert.tflite.format.parsing import parse
from nncli.convert.tflite.format.schema import operator_name
from nncli.devices.litert import gpu
from nncli.errors import ProblemsFound, UnavailableDevice
from nncli.graph import Builder
from nncli.model import OperandType
from tests.tflite_files import floats


class PretendGpu:
    """Like `CompiledModel`, for an accelerator that lacks some operators."""

    def __init__(self):
        self.leaves_to_cpu = {"SIN"}
        self.fails_on = {"FLOOR"}
        self.requests = []

    def from_buffer(self, content, options):
        self.requests.append(options)
        operators = set(map(operator_name, parse(content).operatorCodes))
        if operators & self.fails_on:
            raise RuntimeError("ERROR: [compiled_model.cc:1]")
        compiled = CompiledModel.from_buffer(content)
        is_whole = not operators & self.leaves_to_cpu
        compiled.is_fully_accelerated = lambda: is_whole
        return compiled


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr(gpu, "CompiledModel", PretendGpu())
    return gpu.CompiledModel


def chain(*operations, shape=(2, 3), relaxed=False):
    b = Builder()
    z, a = (
        b.input("z", OperandType.TENSOR_FLOAT32, shape),
        b.input("a", OperandType.TENSOR_FLOAT32, [3]),
    )
    y = first = b.add("SUB", z, a, name="second")
    for operation in operations:
        y = b.add(operation, y)
    return b.model(first, b.add("NEG", y, name="first"), relaxed=relaxed)


def test_without_a_gpu_it_is_listed_with_the_cause_and_no_log_lines():
    try:
        gpu.LitertGpuDriver()
    except UnavailableDevice as error:
        cause = error.message
    else:
        pytest.skip("this machine has a GPU")
    assert cause.startswith("there is no usable GPU: ")
    listing = subprocess.run(
        [sys.executable, "-m", "nncli", "devices", "--json"], capture_output=True, text=True
    )
    assert (listing.returncode, listing.stderr) == (0, "")
    assert cause in listing.stdout


def test_it_runs_a_model_with_its_inputs_and_outputs_in_order(accelerator, capfd):
    z, a = floats(2, 3), floats(3)
    outputs = nncli.compile(chain("ABS"), ["litert-gpu"]).run([z, a])
    np.testing.assert_equal(outputs, {"second": z - a, "first": -abs(z - a)})
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("relaxed", [False, True])
def test_it_never_allows_the_cpu_and_keeps_float32_unless_relaxed(accelerator, relaxed):
    nncli.compile(chain(relaxed=relaxed), ["litert-gpu"])
    assert {r.hardware_accelerators for r in accelerator.requests} == {HardwareAccelerator.GPU}
    assert accelerator.requests[-1].gpu_options.enforce_f32 is not relaxed


def test_what_would_stay_on_the_cpu_is_refused(accelerator):
    model = chain("SIN", "ABS", "FLOOR")
    with pytest.raises(ProblemsFound) as refusal:
        nncli.compile(model, ["litert-gpu"])
    assert {problem.operation: problem.message for problem in refusal.value.problems} == {
        1: "litert-gpu: LiteRT would run it on the CPU",
        3: "litert-gpu: LiteRT cannot compile it for the GPU",
    }


def test_it_is_unavailable_if_even_an_addition_stays_on_the_cpu(accelerator):
    accelerator.leaves_to_cpu.add("ADD")
    with pytest.raises(UnavailableDevice, match="would run it on the CPU"):
        gpu.LitertGpuDriver()


def test_unknown_shapes_are_refused(accelerator):
    with pytest.raises(ProblemsFound, match="needs every shape before a run"):
        nncli.compile(chain(shape=(None, 3)), ["litert-gpu"])
