"""Every kind of model reaches a real NNAPI, and the phone's CPU, and gives the right result."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli.checking.contract import CheckedDriver
from nncli.devices.address import Address
from nncli.devices.discovery import open_device, real_inventory
from nncli.errors import MissedDeadline, OpFailed, OutOfMemory
from nncli.graph import Builder
from nncli.graph.operand_rules import PER_CHANNEL
from nncli.model import ChannelQuantization, OperandType, constant, tensor
from nncli.ops import extra
from nncli.ops.arguments import F32, I32, Q8
from nncli.runtime import Planner
from nncli.workflows.recording.pipeline import record
from tests import ROOT
from tests.cli.harness import cli_json
from tests.cli.models import DIGITS, SAMPLES
from tests.devices.fibonacci_scenarios import each_scenario, outcome
from tests.devices.remote.adb_server import AdbServer
from tests.devices.remote.models import X, functions
from tests.graphs import branch, chain, fibonacci_loop, loop

DEVICES = ("nnapi-reference", "cpu-jit", "sample-fibonacci", "toy-npu")
SPARSE = 3  # the kind of LSH_PROJECTION that takes no weights
on_both = pytest.mark.parametrize("name", DEVICES[:2])


@pytest.fixture(scope="module")
def devices(tmp_path_factory, libraries):
    """They share one phone, as each takes a second to start."""
    with (
        closing(AdbServer(tmp_path_factory.mktemp("phone"))) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("ADB_SERVER_SOCKET", f"tcp:{server.server_address[1]}")
        patch.setenv("ANDROID_SERIAL", "phone-1")
        server.offer_nnapi(libraries, ROOT / "samples/profiles/toy-npu.toml", "sample-fibonacci")
        yield {d.info.name.removeprefix("adb:"): d for d in real_inventory(Address(on_phone=True))}


def run(model, device, *inputs, **limits):
    (output,) = nncli.compile(model, [device], threads=2).run(list(inputs), **limits).values()
    return output


def test_the_phones_devices(devices):
    assert devices.keys() == set(DEVICES)
    assert (devices["toy-npu"].info.feature_level, devices["toy-npu"].info.exact) == (4, False)
    assert [each.name for each in devices["sample-fibonacci"].info.extensions] == [
        "com.example.fibonacci"
    ]


@on_both
def test_per_channel_weights_give_exact_results(devices, name):
    random, b = np.random.default_rng(0), Builder()
    x = b.input("x", Q8, [1, 6, 6, 3], scale=0.5, zero_point=120)
    channels = ChannelQuantization(0, (0.01, 0.002, 0.03, 0.004))
    weights = constant(random.integers(-127, 128, (4, 3, 3, 3)), PER_CHANNEL, channels=channels)
    y = tensor(Q8, scale=4.0, zero_point=100)
    model = b.model(
        b.add("CONV_2D", x, weights, constant([5, -7, 900, 0]), padding="VALID", output=y)
    )
    image = random.integers(0, 256, (1, 6, 6, 3), np.uint8)
    expected = run(model, "nnapi-reference", image)
    assert len(np.unique(expected)) > 20
    assert np.array_equal(run(model, devices[name], image), expected)


@on_both
def test_control_flow(devices, name):
    assert run(fibonacci_loop(), devices[name], [5]).tolist() == [[8, 13]]
    model = branch(chain("ADD").main, chain("MUL").main)
    assert [run(model, devices[name], [c], [3, 4]).tolist() for c in (True, False)] == [
        [5, 6],
        [6, 8],
    ]
    with pytest.raises(MissedDeadline):
        run(loop(lambda b, x: b.add("ABS", x), [1]), devices[name], [2**31 - 1], loop_timeout=0.05)


@on_both
def test_open_inputs(devices, name):
    compiled = nncli.compile(functions("ABS", shape=(None,)), [devices[name]])
    for count in (3, 100_000, 2):  # the second needs more room than the first run lends
        x = np.resize(X, count)
        assert np.array_equal(compiled.run([x])["y"], abs(x))


def test_an_output_whose_shape_an_input_gives(devices):
    b = Builder()
    x, shape = b.input("x", F32, [6]), b.input("shape", I32, [2])
    model = b.model(*b.operation("RESHAPE", [x, shape], [tensor(F32, None)]))
    for dims in ([2, 3], [6, 1]):
        y = run(model, devices["nnapi-reference"], np.arange(6), dims)
        assert y.tolist() == np.arange(6).reshape(dims).tolist()


def test_compiled_code_tells_the_shape_that_the_data_decides(devices):
    b = Builder()
    model = b.model(b.add(extra.NONZERO, b.add("LESS", b.input("x", F32, [3]), [0.0])))
    assert run(model, devices["cpu-jit"], X).tolist() == [[0], [2]]
    assert run(model, devices["cpu-jit"], -X).tolist() == [[1]]


def test_an_unknown_output_keeps_to_the_memory_limit(devices):
    b = Builder()
    model = b.model(
        *b.operation(
            "TILE", [b.input("x", F32, [3]), b.input("n", I32, [1])], [tensor(F32, [None])]
        )
    )
    with pytest.raises(OutOfMemory):
        nncli.compile(model, [devices["nnapi-reference"]], max_memory=1 << 20).run([X, [10**6]])


def test_an_omitted_input(devices):
    b = Builder()
    x, weights = b.input("x", I32, [2, 1]), b.input("weights", F32, [2])
    arguments = [b.constant([[0.1, 0.2]]), x, weights, b.constant(SPARSE, OperandType.INT32)]
    model = b.model(*b.operation("LSH_PROJECTION", arguments, [tensor(I32, [1])]))
    expected = run(model, "nnapi-reference", [[1], [7]], None)
    assert run(model, devices["nnapi-reference"], [[1], [7]], None) == expected
    with pytest.raises(OpFailed, match="must be omitted"):
        run(model, devices["nnapi-reference"], [[1], [7]], [1, 1])


def test_a_device_with_only_float16_needs_a_relaxed_model(libraries, tmp_path, monkeypatch):
    (hidden := tmp_path / "halves.toml").write_text(
        "feature_level = 3\nrelaxed_as_float16 = true\nlimits.float32_only_relaxed = true\n"
        'operations.TENSOR_FLOAT32 = ["ABS"]'
    )
    monkeypatch.setenv("NNCLI_DEVICES", str(hidden))
    live, model = open_device(f"{libraries}/libneuralnetworks.so:halves"), functions("ABS")
    assert run(replace(model, relaxed=True), live, [2049, 0, 0])[0] == 2048
    agreement = record(live, tmp_path / "phone.toml", tested=20).agreement
    assert agreement.agreed == 20 > agreement.taken_by_device > 0

    for device in (live, CheckedDriver(live), open_device(tmp_path / "phone.toml")):
        both = [replace(functions("ABS", "NEG"), relaxed=flag) for flag in (False, True)]
        strict, relaxed = (Planner(m, [device]).plan().answers[device.info.name] for m in both)
        assert ("--relaxed" in strict[0].fix, relaxed[0]) == (True, None)
        assert "NEG" in strict[1].reason and "NEG" in relaxed[1].reason


@each_scenario
def test_the_fibonacci_extension(devices, subject, n, supported, result):
    chosen = [devices["sample-fibonacci"], devices["nnapi-reference"]]
    assert outcome(subject, n, chosen) == result


def test_a_live_device_gives_its_profiles_plan_with_inferred_reasons(devices):
    model, profile = nncli.load(DIGITS), SAMPLES / "profiles/toy-npu.toml"
    live, described = (
        nncli.compile(model, [d, "nnapi-reference"]).plan for d in (devices["toy-npu"], profile)
    )
    assert [step.operations for step in live.steps] == [step.operations for step in described.steps]
    assert len(live.steps) > 1


def test_a_library_that_names_itself_as_its_device_stops(libraries, monkeypatch):
    device = f"{libraries}/libneuralnetworks.so:nnapi-reference"
    monkeypatch.setenv("NNCLI_DEVICES", device)
    assert (
        "is itself opened as a device"
        in cli_json("devices", "-d", device, status=1)["error"]["message"]
    )


def test_the_sample_specs_pass_in_workers(adb, libraries):
    adb.offer_nnapi(libraries)
    report = cli_json("test", SAMPLES / "specs/doubling.mod.py", "-d", "adb:nnapi-reference")
    assert (report["passed"], report["failed"], report["skipped"]) == (8, 0, 0)
