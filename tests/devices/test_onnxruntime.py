from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import pytest

import nncli
from nncli.convert.onnx import engine
from nncli.devices.onnxruntime.driver import OnnxRuntimeDriver
from nncli.errors import OpFailed
from tests.convert.onnx.harness import DEVICES, agrees, convert, make, random, run


def erf_model(folder):
    return convert(folder, make("(float[3] x) => (float[3] y)", "y = Celu<alpha=-1.0>(x)"))


def refusal_with_parameters(model, content):
    graph = model.main
    operands, index = list(graph.operands), graph.operations[0].inputs[0]
    operands[index] = operands[index].holding(np.frombuffer(content, np.uint8))
    return OnnxRuntimeDriver().supports(replace(graph, operands=tuple(operands)))[0].reason


def test_neighbours_share_one_session(tmp_path, monkeypatch):
    body = "a = Celu<alpha=-1.0>(x)  b = Cos(a)  c = Relu(b)  y = Celu<alpha=-1.0>(c)"
    source = make("(float[3] x) => (float[3] y)", body)
    compiled = nncli.compile(agrees(tmp_path, source), DEVICES, cache=False)
    calls, original = [], engine.OrtSession.run
    monkeypatch.setattr(engine.OrtSession, "run", lambda *a: calls.append(a) or original(*a))
    compiled.run([random(3)])
    assert [step.device for step in compiled.plan.steps] == [*DEVICES, "onnxruntime"]
    assert len(calls) == 2


def test_it_is_chosen_when_no_device_is_named(tmp_path):
    (step,) = nncli.compile(erf_model(tmp_path)).plan.steps
    assert step.device == "onnxruntime"


def test_it_refuses_standard_operations(tmp_path):
    model = convert(tmp_path, make("(float[3] x) => (float[3] y)", "y = Relu(x)"))
    assert "only ai.onnx operations" in OnnxRuntimeDriver().supports(model.main)[0].reason


def test_it_refuses_what_the_engine_computes_differently(tmp_path):
    window = "kernel_shape=[2], dilations=[2], strides=[4]"
    body = f"y = AveragePool<{window}, ceil_mode=1, count_include_pad=1>(x)"
    model = convert(tmp_path, make("(float[1,1,9] x) => (float[] y)", body, 19))
    assert "departs from the standard" in OnnxRuntimeDriver().supports(model.main)[0].reason


def test_it_refuses_malformed_parameters(tmp_path):
    assert "not an ONNX model" in refusal_with_parameters(erf_model(tmp_path), b"\xff\xff")
    two_nodes = make(
        "(float[3] x) => (float[3] y)", "a = Celu<alpha=-1.0>(x)  y = Celu<alpha=-1.0>(a)"
    ).SerializeToString()
    assert "not one ONNX node" in refusal_with_parameters(erf_model(tmp_path), two_nodes)


def test_a_node_cannot_make_it_read_a_file(tmp_path):
    node = make("(float[3] x) => (float[3] y)", "y = Add(x, w)", w=random(3))
    onnx.external_data_helper.set_external_data(node.graph.initializer[0], "weights.bin")
    assert "external file" in refusal_with_parameters(erf_model(tmp_path), node.SerializeToString())


def test_types_that_numpy_lacks(tmp_path):
    model = convert(tmp_path, make("(bfloat16[2] x) => (int4[2] y)", "y = Cast<to=22>(x)", 21))
    (y,) = run(model, [np.array([-3, 5], ml_dtypes.bfloat16)])
    assert (y.dtype, y.tolist()) == (ml_dtypes.int4, [-3, 5])


def test_a_failure_names_the_operation_and_logs_nothing(tmp_path, capfd):
    model = convert(
        tmp_path, make("(double[1] x, int64[1] i) => (double[1] y)", "y = ScatterElements(x, i, x)")
    )
    with pytest.raises(OpFailed, match=r'operation 0 ScatterElements "y".*out of data bounds'):
        run(model, [random(1), [7]])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("units", [40, 400])
def test_weights_stay_in_the_session(units, tmp_path, monkeypatch):
    weights = (random(200, units) * 100 + 100).astype(np.uint8)
    source = make("(uint8[2,200] x) => (int32[] y)", "y = MatMulInteger(x, w)", w=weights)
    compiled = nncli.compile(convert(tmp_path, source), DEVICES, cache=False)
    calls, original = [], engine.OrtSession.run
    monkeypatch.setattr(engine.OrtSession, "run", lambda *a: calls.append(a) or original(*a))
    x = weights[:, :2].T.copy()
    np.testing.assert_array_equal(compiled.run([x])["y"], x.astype(int) @ weights)
    assert [len(feeds) for _, feeds, *_ in calls] == [1]
