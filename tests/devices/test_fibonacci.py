"""The eight scenarios of Android's extension test, and what goes beyond them."""

import math
from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli.devices.fibonacci import (
    EXTENSION,
    FIBONACCI,
    INT64,
    NAME,
    TENSOR_QUANT64_ASYMM,
)
from nncli.errors import BadData, NnapiWarning, OpFailed
from nncli.graph import Builder
from nncli.model import ExtensionCode, FeatureLevel, Operand, tensor
from nncli.ops import Extension, ExtensionType, Op, Tensor, operation
from nncli.ops.arguments import F32
from nncli.runtime import Planner
from tests.cli.harness import cli_json
from tests.devices.fibonacci_scenarios import (
    ONE_FLOAT,
    ONE_INT,
    SCALAR,
    TEN,
    each_scenario,
    model,
    outcome,
    quant64,
)
from tests.drivers import FakeDriver
from tests.graphs import loop

DEVICES = ["sample-fibonacci", "nnapi-reference"]


def run(subject, n, devices=DEVICES):
    (output,) = nncli.compile(subject, devices).run([n]).values()
    return output.tolist()


@each_scenario
def test_scenario_through_the_api(subject, n, supported, result):
    assert nncli.validate(subject).valid
    assert [device is not None for device in Planner(subject, DEVICES).plan().chosen] == supported
    assert outcome(subject, n, DEVICES) == result


@each_scenario
def test_scenario_through_a_file(tmp_path, subject, n, supported, result):
    path = tmp_path / "model.nnm"
    nncli.save(subject, path)
    assert cli_json("validate", path)["valid"]
    inputs = [f"--input={name}={n}" for name in subject.main.input_names]
    if isinstance(result, list):
        (output,) = cli_json("run", path, *inputs)["outputs"].values()
        assert output["values"] == result
    else:
        assert cli_json("run", path, *inputs, status=1)["error"]["code"] == result


def test_a_malformed_operation_is_refused_alone():
    b = Builder()
    n = b.input("n", F32, [1])
    results = [b.operation(FIBONACCI, [n], [y])[0] for y in (ONE_FLOAT, ONE_INT)]
    good, bad = Planner(b.model(*results)).plan().answers["sample-fibonacci"]
    assert good is None
    assert "y (output 0) is TENSOR_INT32, but must be" in bad.reason


@pytest.mark.parametrize(
    ("output", "n", "message"),
    [
        (tensor(F32, [None]), 187, "float32 overflows after number 186"),
        (tensor(F32, [None]), 2**31, "float32 overflows"),
        (tensor(F32, [None]), math.nan, "n is nan"),
        (tensor(F32, [3]), 4, r"declared \[3\], but the inputs make it \[4\]"),
        (quant64(None), 94, "64 bits overflows after number 93"),
        (quant64(None, 0.5), 93, "number 93 quantizes to .* overflows 64 bits"),
        (quant64(None, 1, -5), 3, "number 1 quantizes to -4"),
    ],
)
def test_failures_name_their_cause(output, n, message):
    with pytest.raises(OpFailed, match=message):
        run(model([ONE_FLOAT], [output]), n)


def test_quantization_truncates_and_so_does_a_float_n():
    assert run(model([ONE_FLOAT], [quant64(None, 2.0)]), 5.9) == [0, 0, 1, 1, 2]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (replace(quant64(1), extension_params=b"short"), "5 bytes of parameters"),
        (quant64(1, 0.0), "scale 0.0"),
        (replace(quant64(1), shape=()), "TENSOR_QUANT64_ASYMM is a tensor"),
        (Operand(ExtensionCode(NAME, 9), (1,)), "which no device declares"),
    ],
)
def test_malformed_operands(output, message):
    with pytest.raises(BadData, match=message):
        run(model([ONE_FLOAT], [output]), 1)


@operation("LAST", code=5)
class Last(Op):
    """The last element, as a count."""

    inputs = (Tensor("x", TENSOR_QUANT64_ASYMM),)
    outputs = (Tensor("y", INT64),)
    types = {FeatureLevel.FL3: [()]}

    def shape(self):
        return ()

    def kernel(self):
        return lambda x: np.array(x[-1], np.int64)


def test_several_extensions_with_any_prefixes_and_extension_typed_temporaries(tmp_path):
    last = ExtensionCode("org.example.last", 5)
    b = Builder()
    numbers = b.operation(FIBONACCI, [b.input("n", INT64, [])], [quant64(None)])
    counted = b.operation(FIBONACCI, b.operation(last, numbers, [SCALAR]), [tensor(F32, [None])])
    table = ((last.extension, 7), ("org.example.unused", 1), (NAME, 0x7FFF))
    nncli.save(replace(b.model(*counted), extensions=table), tmp_path / "model.nnm")
    loaded = nncli.load(tmp_path / "model.nnm")
    other = FakeDriver("other", last, extensions=(Extension(last.extension, (), (Last,)),))
    assert loaded.extensions == table
    assert run(loaded, 6, [other, *DEVICES]) == TEN[:8]


def test_an_extension_inside_a_loop():
    def step(b, value):
        (numbers,) = b.operation(FIBONACCI, [b.constant([3.0])], [tensor(F32, [3])])
        return b.add("ADD", value, numbers)

    assert run(loop(step, [0, 0, 0]), [5], devices=None) == [5, 5, 10]


def test_conflicting_declarations_disable_an_extension():
    narrow = replace(EXTENSION, operand_types=(ExtensionType("INT64", 0, np.int32, False),))
    rival = FakeDriver("rival", FIBONACCI, extensions=(narrow,))
    with pytest.warns(NnapiWarning, match="disabled"), pytest.raises(BadData, match="disabled"):
        run(model([ONE_FLOAT], [ONE_FLOAT]), 1, [rival, *DEVICES])


def test_an_extension_that_no_device_offers():
    with pytest.raises(BadData, match=r"org\.example\.absent:3"):
        run(model([ONE_FLOAT], [ONE_FLOAT], ExtensionCode("org.example.absent", 3)), 1, None)
