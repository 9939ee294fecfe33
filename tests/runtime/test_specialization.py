import numpy as np
import pytest

import nncli
from nncli import limits
from nncli.errors import BadData, OpFailed
from nncli.graph import Builder
from nncli.model import OperandType
from nncli.ops import Clock
from nncli.runtime.execution import specialization
from nncli.runtime.execution.specialization import Specializer

F32 = OperandType.TENSOR_FLOAT32


@pytest.fixture
def compiled_shapes(monkeypatch):
    """The first input's shape in each graph that cpu-jit compiles."""
    pytest.importorskip("llvmlite")
    from nncli.devices.jit.driver import JitDriver

    shapes, real = [], JitDriver.compile

    def compile(self, graph, max_memory):
        shapes.append(graph.operands[graph.inputs[0]].dims)
        return real(self, graph, max_memory)

    monkeypatch.setattr(JitDriver, "compile", compile)
    return shapes


def open_sum():
    builder = Builder()
    a, b = (builder.input(name, F32, [None, 3]) for name in "ab")
    return nncli.compile(builder.model(builder.add("ADD", a, b)), cache=False)


def test_each_shape_is_compiled_once(compiled_shapes):
    compiled = open_sum()
    for rows in 2, 5, 2, 5:
        x = np.arange(rows * 3, dtype=np.float32).reshape(rows, 3)
        np.testing.assert_array_equal(*compiled.run([x, x]).values(), 2 * x)
    assert compiled_shapes == [(2, 3), (5, 3)]


def test_shapes_that_do_not_fit_get_the_general_plans_error(compiled_shapes):
    with pytest.raises((BadData, OpFailed), match="broadcast"):
        open_sum().run([np.zeros((2, 3)), np.zeros((4, 3))])
    assert compiled_shapes == []


def test_an_onnx_model_is_imported_again_unless_its_file_has_changed(compiled_shapes, tmp_path):
    onnx, path = pytest.importorskip("onnx"), tmp_path / "m.onnx"
    pytest.importorskip("onnxruntime")

    def save(function):
        text = f"""<ir_version: 8, opset_import: ["": 17]>
            g (float[n, 2] x) => (float[n, 2] y) {{
                s = Shape(x)  t = Transpose(x)  r = Reshape(t, s)  y = {function}(r)
            }}"""
        onnx.save(onnx.parser.parse_model(text), path)

    def check(rows):
        x = np.arange(rows * 2, dtype=np.float32).reshape(rows, 2)
        np.testing.assert_array_equal(compiled.run([x])["y"], -x.T.reshape(rows, 2))

    save("Neg")
    compiled = nncli.compile(nncli.load(path), cache=False)
    check(3)
    assert compiled_shapes == [(3, 2)]
    save("Relu")
    check(4)


class Simulation:
    """A general run takes 1 second, and a compilation 10."""

    def __init__(self, monkeypatch):
        self.now, self.compiled = 0, []
        monkeypatch.setattr(specialization, "perf_counter", lambda: self.now)
        self.specializer = Specializer(self.general, self.compile_for)

    def general(self, inputs, clock):
        self.now += 1
        return inputs

    def compile_for(self, shapes):
        self.now += 10
        self.compiled.append(shapes[0][0])
        return lambda inputs, clock: inputs

    def run(self, lengths, clock=Clock()):  # noqa: B008
        for length in lengths:
            self.specializer.run([np.empty(length)], clock)


def test_a_stream_of_new_shapes_stops_compiling(monkeypatch):
    simulation = Simulation(monkeypatch)
    simulation.run(range(1, 2000))
    assert simulation.compiled == [1, 2, 3]


def test_a_shape_that_keeps_coming_earns_its_code(monkeypatch):
    simulation = Simulation(monkeypatch)
    simulation.run([1, 2, 3, *[4] * 100])
    assert (simulation.compiled, simulation.now) == ([1, 2, 3, 4], 50)


def test_the_least_recently_used_code_is_dropped(monkeypatch):
    simulation, count = Simulation(monkeypatch), limits.SPECIALIZED_SHAPES + 1
    simulation.run(np.repeat([*range(1, count + 1), 2, 1], 20))
    assert simulation.compiled == [*range(1, count + 1), 1]


def test_a_run_with_a_timeout_does_not_compile(monkeypatch):
    simulation = Simulation(monkeypatch)
    simulation.run([1], Clock.starting_now(5, None))
    assert simulation.compiled == []
