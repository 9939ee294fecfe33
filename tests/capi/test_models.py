"""Devices, models, compilations and capture."""

from ctypes import byref, c_bool, c_float, c_int32, c_int64, c_void_p
from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli import OperandType
from nncli.capi import devices, interface
from nncli.devices.c_interface import PREFIX
from nncli.errors import OpFailed
from tests import ROOT
from tests.capi.client import (
    BAD_DATA,
    BAD_STATE,
    FLOATS,
    MISSED,
    NULL,
    OK,
    OP_FAILED,
    Refused,
    Scales,
    Type,
    array,
    buffer,
    counted,
    describe,
    unary,
)
from tests.drivers import FakeDriver

REFERENCE = "nnapi-reference"
TOY = ROOT / "samples/profiles/toy-npu.toml"
FIBONACCI = b"com.example.fibonacci"
ADD, RELU, MUL = 0, 19, 18


def with_operands(nn, *descriptions):
    model = nn.get("Model_create")
    for description in descriptions:
        nn.ok("Model_addOperand", model, description)
    return model


def test_there_are_as_many_functions_as_android_exports():
    assert len({export.name for export in interface.exports()}) == 75


@pytest.mark.parametrize("wrong", [None, 0x123])
def test_every_function_refuses_a_null_or_wild_handle(nn, capsys, wrong):
    scratch = array([0] * 16)
    checked = 0
    for export in interface.exports():
        name = export.name.removeprefix(PREFIX).lstrip("_")
        if name.endswith("_free"):
            getattr(nn, name)(wrong)
            assert ("no live" in capsys.readouterr().err) == bool(wrong)
        elif any(parameter.kind for parameter in export.parameters):
            arguments = [
                wrong if p.kind else scratch if p.ctype.spelling.endswith("*") else 0
                for p in export.parameters
            ]
            assert getattr(nn, name)(*arguments) == (BAD_DATA if wrong else NULL), name
            assert capsys.readouterr().err.startswith(f"nncli: {export.name}: ")
            checked += 1
    assert checked > 50


def test_a_freed_or_mistaken_handle_is_refused(nn):
    model = nn.get("Model_create")
    assert nn.Compilation_finish(model) == BAD_DATA
    nn.Model_free(model)
    nn.Model_free(model)
    assert nn.Model_finish(model) == BAD_DATA
    assert nn.Model_create(None) == NULL


def test_the_devices(nn):
    found = nn.devices()
    assert [next(iter(found)), list(found)[-1]] == ["cpu-jit", REFERENCE]
    assert nn.get("Device_getType", found[REFERENCE], type=c_int32) == 2
    assert nn.get("Device_getFeatureLevel", found[REFERENCE], type=c_int64) == 1000008
    assert nn.Device_wait(found[REFERENCE]) == OK
    assert nn.getDevice(len(found), byref(c_void_p())) == BAD_DATA
    assert (nn.getDefaultLoopTimeout(), nn.getMaximumLoopTimeout()) == (2 * 10**9, 15 * 10**9)


def test_an_old_phone(nn, configure, capsys, tmp_path):
    configure(DEVICES=f"{TOY}, feature-level-1", FEATURE_LEVEL=3, CAPTURE=tmp_path)
    found = nn.devices().items()
    levels = [(name, nn.get("Device_getFeatureLevel", d, type=c_int64)) for name, d in found]
    assert levels == [("toy-npu", 29), ("feature-level-1", 27), (REFERENCE, 29)]
    assert nn.getRuntimeFeatureLevel() == 29
    nn.model(unary("ABS").main)
    assert nn.Model_finish(nn.model(unary("HARD_SWISH").main, finish=False)) == BAD_DATA
    assert "feature level 4" in capsys.readouterr().err
    assert nncli.validate(nncli.load(tmp_path / "model-2.nnm")).feature_level == 4


def test_a_function_that_an_old_phone_lacks_warns_once(configure, capsys):
    configure(FEATURE_LEVEL=3)
    (export,) = [e for e in interface.exports() if e.name.endswith("getDefaultLoopTimeout")]
    call = export.entry_point()
    assert call() == call() == 2 * 10**9
    assert capsys.readouterr().err.count("a phone at level 3 does not have this function") == 1


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"FEATURE_LEVEL": 29}, "Android API level 29 is feature level 3"),
        ({"THREADS": "many"}, "NNCLI_THREADS is 'many'"),
        ({"DEVICES": "cpu-git"}, "did you mean cpu-jit?"),
        ({"DEVICES": f"{TOY},{TOY}"}, "NNCLI_DEVICES: the device toy-npu is listed more than once"),
        ({"DEVICES": "\x1b[2J"}, "\\x1b[2J"),
        ({"CAPTURE_RUNS": 1}, "NNCLI_CAPTURE names no folder"),
    ],
)
def test_a_wrong_variable(nn, configure, capsys, variables, message):
    configure(**variables)
    assert nn.getDeviceCount(array([0])) == BAD_DATA
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (describe(99), "no operand type 99"),
        (describe(7 << 16), "no operand type"),
        (describe(OperandType.INT32, [2]), "INT32 is a scalar"),
        (describe(FLOATS, [2], 1.0), "scale is 1"),
        (describe(OperandType.TENSOR_QUANT8_ASYMM, [2], 1.0, 256), "zero point is 256"),
        (describe(FLOATS, [2**16, 2**16]), "the limit is"),
        (byref(Type(FLOATS, 2, None)), "the dimensions are NULL"),
        (byref(Type(FLOATS, 0, array([1]))), "the dimensions are not NULL"),
        (byref(Type(FLOATS, 2**32 - 1, array([1]))), "must be at most 32"),
    ],
)
def test_a_wrong_operand(nn, capsys, description, message):
    assert nn.Model_addOperand(nn.get("Model_create"), description) == BAD_DATA
    assert message in capsys.readouterr().err


def test_wrong_values(nn):
    per_channel = describe(OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL, [2, 3])
    model = with_operands(nn, describe(FLOATS, [2]), describe(FLOATS, [0]), per_channel)
    two = np.zeros(2, np.float32)
    assert nn.Model_setOperandValue(model, 0, None, 8) == NULL
    for index, length in (0, 0), (0, 4), (0, 2**40), (1, 8), (3, 8), (-1, 8):
        assert nn.Model_setOperandValue(model, index, two.ctypes, length) == BAD_DATA
    assert nn.Model_setOperandExtensionData(model, 0, *buffer(two)) == BAD_DATA
    assert nn.Model_setOperandValueFromModel(model, 0, model) == BAD_STATE

    def set_scales(index, axis, count, scale=1.0):
        scales = Scales(axis, count, array([scale] * 3, c_float))
        return nn.Model_setOperandSymmPerChannelQuantParams(model, index, byref(scales))

    for wrong in (0, 0, 2), (2, 0, 3), (2, 2, 3), (2, 1, 2**31), (2, 1, 3, 0.0):
        assert set_scales(*wrong) == BAD_DATA
    assert set_scales(2, 1, 3) == OK


def test_only_a_small_value_is_copied_at_once(nn):
    b = nncli.Builder()
    x = b.input("x", FLOATS, [33])
    model = b.model(b.add("ADD", b.add("ADD", x, np.zeros(33)), [0.0]))
    large, small = np.full(33, 1, np.float32), np.full(1, 10, np.float32)
    handle = nn.model(model.main, finish=False)
    for operation, value in zip(model.main.operations, (large, small), strict=True):
        nn.ok("Model_setOperandValue", handle, operation.inputs[1], *buffer(value))
        value *= 2
    nn.ok("Model_finish", handle)
    large[:] = np.nan
    compilation = nn.get("Compilation_createForDevices", handle, *nn.device_list(REFERENCE))
    nn.ok("Compilation_finish", compilation)
    x, y = np.zeros((2, 33), np.float32)
    nn.ok("Execution_compute", nn.execution(compilation, [x], [y]))
    assert set(y) == {12}


def test_an_operation_is_refused_as_it_is_added(nn, capsys):
    quantized = describe(OperandType.TENSOR_QUANT8_ASYMM, [1, 2], 2.0)
    activation, rank5 = describe(OperandType.INT32), describe(FLOATS, [1] * 5)
    model = with_operands(nn, quantized, activation, quantized, rank5, rank5)
    for code, inputs, outputs, message in [
        (999, [0], [2], "no operation with the code 999"),
        (RELU, [0], [5], "no operand 5"),
        (RELU, [], [2], "there are 0 inputs"),
        (RELU, [0, 1], [2], "has 2 inputs"),
        (RELU, [0], [3], "is TENSOR_FLOAT32"),
        (RELU, [3], [4], "rank 5"),
        (MUL, [0, 0, 1], [2], "output scale"),
    ]:
        assert nn.Model_addOperation(model, code, *counted(inputs), *counted(outputs)) == BAD_DATA
        assert message in capsys.readouterr().err
    assert nn.Model_addOperation(model, RELU, 2**32 - 1, array([0]), *counted([2])) == BAD_DATA
    assert nn.Model_identifyInputsAndOutputs(model, *counted([0]), *counted([0])) == BAD_DATA
    assert nn.Model_identifyInputsAndOutputs(model, *counted([0]), *counted([2])) == OK


def test_a_models_states(nn):
    model = nn.model(unary("RELU").main, finish=False)
    compilation = c_void_p(1)
    assert nn.Compilation_create(model, byref(compilation)) == BAD_STATE
    assert compilation.value is None
    assert [nn.Model_finish(model), nn.Model_finish(model)] == [OK, BAD_STATE]
    assert nn.Model_addOperand(model, describe(FLOATS)) == BAD_STATE
    assert nn.Model_setOperandValue(model, 0, None, 0) == BAD_STATE
    assert nn.Model_relaxComputationFloat32toFloat16(model, True) == BAD_STATE

    empty = nn.get("Model_create")
    assert [nn.Model_finish(empty), nn.Model_finish(empty)] == [BAD_DATA, BAD_STATE]
    assert nn.Compilation_create(empty, byref(compilation)) == BAD_STATE


def test_operations_keep_the_programs_numbers(nn, configure, capsys):
    configure(DEVICES="feature-level-1")
    graph = unary("ABS", "RELU", "TANH").main
    model = nn.model(replace(graph, operations=graph.operations[::-1]))
    supported, old = array([False] * 3, c_bool), nn.device_list("feature-level-1")
    nn.ok("Model_getSupportedOperationsForDevices", model, *old, supported)
    assert list(supported) == [True, True, False]
    assert "operation 2 ABS" in capsys.readouterr().err
    for wrong in (old[0], 0), nn.device_list(REFERENCE, REFERENCE):
        assert nn.Model_getSupportedOperationsForDevices(model, *wrong, supported) == BAD_DATA


def test_extensions(nn):
    model, code = nn.get("Model_create"), byref(c_int32())
    assert nn.Model_getExtensionOperandType(model, b"com.example.\xff", 0, code) == BAD_DATA
    scalar = nn.get("Model_getExtensionOperandType", model, FIBONACCI, 0, type=c_int32)
    assert nn.Model_addOperand(model, describe(scalar, [2])) == BAD_DATA
    assert nn.Model_addOperand(model, describe(scalar + 2)) == BAD_DATA

    compilation = nn.compilation(unary("RELU"), finish=False)
    attribute = FIBONACCI, 1, None, 0
    codes = [nn.Compilation_addExtensionAttribute(compilation, *attribute) for _ in range(2)]
    nn.ok("Compilation_finish", compilation)
    execution = nn.get("Execution_create", compilation)
    codes += [nn.Execution_addExtensionAttribute(execution, *attribute) for _ in range(2)]
    assert codes == [OK, BAD_DATA] * 2


def test_a_compilations_options_and_states(nn, tmp_path):
    compilation = nn.compilation(unary("RELU"), devices=(), finish=False)
    assert [nn.Compilation_setPreference(compilation, p) for p in (-1, 3, 0)] == [4, 4, OK]
    assert [nn.Compilation_setPriority(compilation, p) for p in (95, 110)] == [BAD_DATA, OK]
    assert nn.Compilation_setTimeout(compilation, 10**9) == BAD_DATA
    assert nn.Execution_create(compilation, byref(c_void_p())) == BAD_STATE
    nn.ok("Compilation_setCaching", compilation, bytes(tmp_path), bytes(32))
    assert [nn.Compilation_finish(compilation), nn.Compilation_finish(compilation)] == [0, 6]
    assert list(tmp_path.iterdir())
    assert nn.Compilation_setPreference(compilation, 0) == BAD_STATE
    assert nn.Compilation_getPreferredMemoryPaddingForInput(compilation, 0, array([0])) == OK
    assert nn.Compilation_getPreferredMemoryAlignmentForOutput(compilation, 1, array([0])) == 4

    hurried = nn.compilation(unary("RELU"), finish=False)
    nn.ok("Compilation_setTimeout", hurried, 1)
    assert nn.Compilation_finish(hurried) == MISSED
    assert nn.Burst_create(hurried, byref(c_void_p())) == BAD_STATE


@pytest.mark.parametrize("stage", ["prepare", "run"])
def test_the_cpu_takes_over_unless_devices_are_named(nn, configure, monkeypatch, capsys, stage):
    class Failing(FakeDriver):
        def prepare(self, graph, options):
            return self if stage == "run" else self.run()

        def run(self, *_):
            raise OpFailed("it overheated")

    configure(DEVICES="npu")
    monkeypatch.setattr(devices, "_named_drivers", lambda names: [Failing("npu", "RELU")])
    x, y = np.float32([-1, 2]), np.zeros(2, np.float32)
    nn.ok("Execution_compute", nn.execution(nn.compilation(unary("RELU"), ()), [x], [y]))
    assert y.tolist() == [0, 2]
    assert "it overheated; nnapi-reference takes the whole model" in capsys.readouterr().err
    with pytest.raises(Refused) as refusal:
        nn.ok("Execution_compute", nn.execution(nn.compilation(unary("RELU"), ["npu"]), [x], [y]))
    assert refusal.value.args[0] == OP_FAILED


def test_operations_left_to_the_cpu_are_counted(nn, configure, capsys):
    configure(DEVICES=TOY)
    nn.compilation(nncli.load(ROOT / "samples/digits.nnm"), devices=())
    assert "nnapi-reference takes 2 of the 6 operations" in capsys.readouterr().err


def test_capture(nn, configure, tmp_path):
    (tmp_path / "model-7.nnm").write_text("earlier")
    configure(CAPTURE=tmp_path)
    loop = nncli.load(ROOT / "samples/fibonacci_while.nnm")
    nn.model(loop.main, relaxed=True)  # after its two subgraphs
    captured = nncli.load(tmp_path / "model-10.nnm")
    (fib,) = nncli.compile(captured, [REFERENCE]).run([[10]]).values()
    assert captured.relaxed and fib.tolist() == [[55, 89]]

    model = with_operands(nn, describe(FLOATS, [2]), describe(FLOATS, [3]))
    assert nn.Model_addOperation(model, ADD, *counted([0]), *counted([1])) == BAD_DATA
    nn.ok("Model_addOperation", model, RELU, *counted([0]), *counted([1]))
    nn.ok("Model_identifyInputsAndOutputs", model, *counted([0]), *counted([1]))
    nn.ok("Model_finish", model)  # Android leaves shapes to the devices
    for name, rule in ("model-11.json", "input_count"), ("model-12.json", "output_shape"):
        assert rule in [p.rule for p in nncli.validate(nncli.load(tmp_path / name)).problems]
    assert (tmp_path / "model-7.nnm").read_text() == "earlier"
    assert len(list(tmp_path.iterdir())) == 6


def test_a_capture_that_fails_only_warns(nn, configure, tmp_path, capsys):
    (tmp_path / "file").touch()
    configure(CAPTURE=tmp_path / "file")
    nn.model(unary("RELU").main)
    assert "nncli: warning: NNCLI_CAPTURE: " in capsys.readouterr().err
