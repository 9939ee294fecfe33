"""--client tflite. The expectations come from nnapi_delegate.cc in LiteRT 2.2.0."""

import warnings

import numpy as np
import pytest

import nncli
from nncli.convert.tflite.importer.delegate.rules import RULES
from nncli.convert.tflite.importer.lowerings import IMPORTS
from nncli.errors import NnapiWarning
from nncli.runtime.delegation import delegate_to
from tests import ROOT
from tests.cli.harness import cli, cli_json, words
from tests.convert.tflite.test_builtins import (
    CASES,
    EXTRA,
    SAME_I8,
    channel_bias,
    f32,
    i8,
    per_channel,
)
from tests.convert.tflite.test_state_and_control import LAYERS, detector, loop
from tests.tflite_files import (
    File,
    assert_agree,
    const,
    fed,
    floats,
    litert_outputs,
    one_operator,
    options,
    out,
    reasons,
)


@pytest.fixture
def delegated(tmp_path):
    def delegated(file, *devices):
        """The compiled model, for feature levels or other devices."""
        named = [f"feature-level-{each}" if type(each) is int else each for each in devices]
        delegation, drivers = delegate_to(named)
        return nncli.compile(nncli.load(file.save(tmp_path), delegation=delegation), drivers)

    return delegated


def settled(*description, version=1):
    file = one_operator(*description)
    file.settle_shapes()
    code = file.model.operatorCodes[0]
    code.version = max(code.version, version)
    return file


def types(compiled):
    return [operation.type_name.split(":")[-1] for operation in compiled.model.main.operations]


def devices_of(compiled):
    return [step.device for step in compiled.plan.steps]


def results(compiled, file):
    return list(compiled.run(file.values).values())


@pytest.mark.parametrize("level", [3, 4])
def test_a_quantized_mean_is_truncated_and_then_rescaled(level, delegated):
    x = fed(np.reshape([2, 4, 8, 13], (1, 2, 2, 1)), "int8", 0.5)
    file = settled("MEAN", [x, [1, 2]], out("int8", 0.0625, -10), options("Reducer", keepDims=True))
    compiled = delegated(file, level)
    assert (types(compiled), devices_of(compiled)) == (["MEAN", "ADD"], [f"feature-level-{level}"])
    assert results(compiled, file)[0].item() == 38  # the file means 44


def test_int8_is_offered_as_uint8_at_level_3_only(delegated):
    inputs = [i8(1, 4, 4, 3), per_channel(4, 3, 3, 3), channel_bias(4)]
    file = settled("CONV_2D", inputs, out(*SAME_I8), options("Conv2D", strideH=1, strideW=1))
    compiled = delegated(file, 3)
    assert devices_of(compiled) == ["feature-level-3"]
    assert_agree(results(compiled, file), litert_outputs(file.to_bytes(), file.values))
    assert reasons(delegated(file, 2).model) == [
        "the delegate takes CONV_2D of int8 only from feature level 3 (Android 10)"
    ]


PACK = "PACK", [f32(2, 3), f32(2, 3)], None, options("Pack", valuesCount=2, axis=1)


@pytest.mark.parametrize(
    ("operator", "level", "expected"),
    [
        (("HARD_SWISH", [f32(9)]), 3, ["MUL", "MUL", "MUL", "ADD"]),
        (("HARD_SWISH", [f32(9)]), 4, ["HARD_SWISH"]),
        (PACK, 5, ["CONCATENATION", "RESHAPE"]),
        (PACK, 6, ["PACK"]),
        (("COS", [f32(9)]), 3, ["SUB", "SIN"]),
        (
            ("UNPACK", [f32(2, 3)], [out(), out()], options("Unpack", num=2)),
            4,
            ["RESHAPE", "SPLIT"],
        ),
    ],
)
def test_expansions(operator, level, expected, delegated):
    file = settled(*operator)
    compiled = delegated(file, level)
    assert (types(compiled), devices_of(compiled)) == (expected, [f"feature-level-{level}"])
    assert_agree(results(compiled, file), litert_outputs(file.to_bytes(), file.values))


NEVER_TAKEN = {"ADD_N", "BROADCAST_TO", "CEIL", "FLOOR_DIV", "SELECT_V2", "SQUARE"}


@pytest.mark.filterwarnings("ignore::nncli.errors.NnapiWarning")
@pytest.mark.slow
@pytest.mark.parametrize("level", [3, 4])
def test_every_builtin_runs_and_is_taken_or_left_for_a_reason(level, delegated):
    taken = set()
    for case in CASES:
        if case.reason == "wraps":  # NNAPI's CAST clamps, and the delegate takes it all the same
            continue
        file = settled(case.builtin, case.inputs, case.outputs, case.options)
        compiled = delegated(file, level)
        # A quantized MEAN truncates, and below level 4 HARD_SWISH rounds four times.
        steps = 2 if case.builtin == "HARD_SWISH" else 1
        assert_agree(results(compiled, file), litert_outputs(file.to_bytes(), file.values), steps)
        if left := reasons(compiled.model):
            assert left[0].startswith("the delegate"), left
        else:
            taken.add(case.builtin)
    assert not taken & NEVER_TAKEN
    assert len(taken) >= (75 if level == 4 else 65)


def test_every_builtin_that_it_takes_has_a_lowering():
    assert RULES.keys() - IMPORTS.keys() == {"COS"}


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        (loop(grows=False), "never takes WHILE"),
        (detector(False, True, False), "never takes TFLite_Detection_PostProcess"),
        (settled("SUM", [f32(3), [0]], None, options("Reducer")), "SUM with a scalar result"),
        (settled("TILE", [i8(3), [2]], out(*SAME_I8), version=3), "up to version 1, and this is"),
    ],
)
def test_what_is_left_behind_has_the_reason(file, reason, delegated):
    (given,) = reasons(delegated(file, 8).model)
    assert reason in given


def chain(*builtins):
    file, x = File(), f32(4)
    for builtin in builtins:
        x = file.main.add(builtin, [x], out(shape=[4]))
    file.main.gives(x)
    return file


def test_only_the_three_largest_partitions_are_kept(delegated):
    runs = ["NEG"] * 2, ["ABS"], ["NEG"] * 3, ["NEG"] * 2
    file = chain(*(builtin for run in runs for builtin in (*run, "CEIL")))
    compiled = delegated(file, 4)
    assert devices_of(compiled).count("feature-level-4") == 3
    assert compiled.model.main.operations[3].reason.endswith("its 3 largest partitions, of 4")
    assert_agree(results(compiled, file), litert_outputs(file.to_bytes(), file.values))


def test_what_a_device_refuses_goes_to_tflite_and_not_to_the_cpu_of_nnapi(delegated):
    compiled = delegated(chain("SIN"), ROOT / "samples/profiles/toy-dsp.toml", "nnapi-reference")
    assert devices_of(compiled) == ["litert-cpu"]
    assert "but it is refused (toy-dsp" in reasons(compiled.model)[0]
    assert devices_of(delegated(chain("SIN"), "nnapi-reference")) == ["nnapi-reference"]


def test_float16_weights_are_widened(delegated):
    file = File()
    weights = file.main.add("DEQUANTIZE", [const(floats(3), "float16")], out(shape=[3]))
    file.main.gives(file.main.add("ADD", [f32(3), weights], out(shape=[3]), options("Add")))
    assert types(delegated(file, 1)) == ["ADD"]


def test_an_operation_that_nnapi_would_reject_gets_a_warning(delegated):
    inputs = [i8(2, 4), per_channel(5, 4), channel_bias(5)]
    file = settled("FULLY_CONNECTED", inputs, out(*SAME_I8), options("FullyConnected"))
    with pytest.warns(NnapiWarning, match="cannot have per-channel weights; on a phone"):
        assert devices_of(delegated(file, 4)) == ["litert-cpu"]


@pytest.mark.parametrize("command", ["devices", "compile", "run", "compare"])
def test_a_report_says_whose_limits_it_shows(command, tmp_path):
    inputs = ["-i", "1,2,3,4"] * (command == "run")
    arguments = command, chain("NEG", "CEIL").save(tmp_path), "-d", "feature-level-3", *inputs
    assert "NNAPI's limits, not the TFLite delegate's" in words(cli(*arguments).stdout)
    report = words(cli(*arguments, "--client", "tflite").stdout)
    assert "As TFLite's NNAPI delegate" in report
    assert ("never takes CEIL" in report) == (command in ("devices", "compile"))


def test_the_table_of_levels(tmp_path):
    path = chain("HARD_SWISH", "NEG", "CEIL").save(tmp_path)

    def taken(*more):
        levels = cli_json("devices", path, "--levels", *more)["levels"]
        return [(level["operations"], level["total_operations"]) for level in levels]

    assert taken() == [(1, 5), (1, 5), (4, 5), *[(5, 5)] * 5]
    assert taken("--client", "tflite") == [(4, 6), (4, 6), (5, 6), *[(2, 3)] * 5]
    assert "3 10 4 of 5 1 HARD_SWISH" in words(cli("devices", path, "--levels").stdout)


def test_what_is_left_behind_keeps_its_share_of_the_work(tmp_path):
    inputs = [f32(1, 2, 4), floats(5, 4), floats(5)]
    file = settled("FULLY_CONNECTED", inputs, None, options("FullyConnected", keepNumDims=True))
    arguments = "devices", file.save(tmp_path), "--client", "tflite", "-d", "feature-level-3"
    (share,) = cli_json(*arguments)["shares"]
    assert (share["device"], share["multiply_accumulates"]) == ("litert-cpu", 40)


def test_only_a_tflite_file_has_a_delegate():
    refused = cli("devices", ROOT / "samples/digits.nnm", "--client", "tflite", status=1)
    assert "takes only .tflite files" in refused.stderr


def test_the_delegate_never_uses_extra_operations(delegated):
    lstm = LAYERS["int8 sequence LSTM"]
    lstm.settle_shapes()
    for file in (lstm, *(settled(*case[:4]) for case in EXTRA)):
        with warnings.catch_warnings(action="ignore", category=NnapiWarning):
            operations = delegated(file, 8).model.main.operations
        assert not any(o.type_name.startswith("nncli.extra") for o in operations)
