from itertools import product

import numpy as np
import pytest

import nncli
from nncli import limits
from nncli.errors import BadData, OpFailed
from nncli.graph import Builder
from nncli.model import OperandType
from nncli.ops import Clock
from nncli.runtime.execution import specialization
from nncli.runtime.execution.specialization import Specializer, Variant

F32 = OperandType.TENSOR_FLOAT32


@pytest.fixture
def compiled_shapes(monkeypatch):
    """The first input's shape in each graph that cpu-jit compiles."""
    pytest.importorskip("llvmlite")
    from nncli.devices.jit.driver import JitDriver

    shapes, real = [], JitDriver.compile

    def compile(self, graph, *rest):
        shapes.append(graph.operands[graph.inputs[0]].shape)
        return real(self, graph, *rest)

    monkeypatch.setattr(JitDriver, "compile", compile)
    return shapes


def open_sum():
    builder = Builder()
    a, b = (builder.input(name, F32, [None, 3]) for name in "ab")
    return nncli.compile(builder.model(builder.add("ADD", a, b)), cache=False)


def test_the_first_shape_has_its_own_code_and_later_ones_share(compiled_shapes):
    compiled = open_sum()
    for rows in 2, 2, 5, 2, 7, 1, 300, 1:
        x = np.arange(rows * 3, dtype=np.float32).reshape(rows, 3)
        np.testing.assert_array_equal(*compiled.run([x, x]).values(), 2 * x)
    assert compiled_shapes == [(2, 3), (None, 3), (1, 3)]


def test_shapes_that_do_not_fit_get_the_general_plans_error():
    with pytest.raises((BadData, OpFailed), match="broadcast"):
        open_sum().run([np.zeros((2, 3)), np.zeros((4, 3))])


def test_a_loaded_model_does_not_change_with_its_file(compiled_shapes, tmp_path):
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
    """A run takes 1 second, and a compilation 10. Open extents leave so many operations out."""

    def __init__(self, monkeypatch, left_out=0):
        self.now, self.compiled, self.left_out = 0, [], left_out
        monkeypatch.setattr(specialization, "perf_counter", lambda: self.now)
        self.specializer = Specializer((None,), self.compile_for)

    def variant(self, inputs, clock):
        self.now += 1
        return inputs

    def compile_for(self, pattern):
        self.now += 10
        self.compiled.append(pattern[0])
        return Variant(self.variant, self.left_out * (None in (pattern[0] or [None])))

    def run(self, shapes):
        for shape in shapes:
            inputs = [np.empty(shape)]
            self.specializer.runner_for(inputs)(inputs, Clock())


def test_a_stream_of_shapes_takes_two_compilations(monkeypatch):
    simulation = Simulation(monkeypatch)
    simulation.run([(1, length, 8) for length in range(2, 300)] * 30)
    assert simulation.compiled == [(1, 2, 8), (1, None, 8)]


def test_a_decoder_has_code_for_prompts_and_for_single_tokens(monkeypatch):
    simulation = Simulation(monkeypatch)
    for prompt in 20, 7, 33:
        simulation.run([(1, prompt, 0), *((1, 1, past) for past in range(prompt, 200))])
    assert simulation.compiled == [(1, None, None), (1, 1, None)]


def test_a_shape_earns_its_own_code_if_open_extents_leave_operations_uncompiled(monkeypatch):
    simulation = Simulation(monkeypatch, left_out=1)
    simulation.run([*range(2, 2000), *[4] * 100])
    assert simulation.compiled == [(2,), (None,), (4,)]


def test_the_number_of_variants_is_bounded(monkeypatch):
    simulation = Simulation(monkeypatch)
    simulation.run([(3,) * 6, *product([2, 1], repeat=6)])
    assert len(simulation.compiled) == 2 + limits.SPECIALIZED_SHAPES
    assert simulation.compiled[-1] is None


def test_a_timeout_starts_after_compiling(compiled_shapes, monkeypatch):
    starts, real = [], Clock.starting_now

    def starting_now(*timeouts):
        starts.append(len(compiled_shapes))
        return real(*timeouts)

    monkeypatch.setattr(Clock, "starting_now", starting_now)
    open_sum().run([np.zeros((2, 3))] * 2, timeout=60)
    assert starts == [1]
