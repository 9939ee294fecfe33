"""What holds for every command."""

import errno
import os
import subprocess
import sys
import warnings
from pathlib import Path

import click
import pytest

import nncli
from nncli.cli.group import COMMANDS
from nncli.cli.group import nncli as group
from nncli.errors import NnapiWarning
from tests.cli.harness import cli, cli_json
from tests.cli.models import DIGITS, LOOP, REFERENCE, chain, saved

ENGINES = {"llvmlite", "ai_edge_litert", "onnx", "onnxruntime", "PIL", "dask"}


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "nncli", *map(str, arguments)]
    plain = os.environ | {"FORCE_COLOR": ""}
    result = subprocess.run(command, capture_output=True, text=True, check=True, env=plain)
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.split("\n")}


def test_help_imports_neither_numpy_nor_an_engine():
    imported = imported_by("--help")
    assert "click" in imported
    assert imported.isdisjoint({"numpy", "rich", *ENGINES})


def test_validating_a_native_model_imports_no_engine():
    assert imported_by("validate", DIGITS).isdisjoint(ENGINES)


def test_a_script_does_not_wait_for_the_terminal_library():
    assert "rich" not in imported_by("run", LOOP, "-i", "n=3", "-d", REFERENCE)


def test_version():
    assert cli("--version").stdout == f"nncli {nncli.__version__}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_listed_and_has_json_and_an_example(name):
    assert f"  {name} " in cli("--help").stdout
    usage, _, examples = cli(name, "--help").stdout.rpartition("Example")
    assert "--json" in usage
    assert f"nncli {name}" in examples


def test_an_option_has_one_name_and_type_in_every_command():
    seen = {}
    for name in COMMANDS:
        for option in group.get_command(click.Context(group), name).params:
            # `devices --ops` lists operations, and `fuzz --ops` chooses among them.
            if isinstance(option, click.Option) and option.opts != ["--ops"]:
                for flag in option.opts:
                    kind = (option.opts[-1], option.is_flag)
                    assert seen.setdefault(flag, kind) == kind, f"{name} {flag}"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("nncli co", "convert"), ("nncli run -d cpu", "cpu-jit"), ("nncli ops conv", "CONV_2D")],
)
def test_shell_completion(typed, offered):
    last = str(len(typed.split()) - 1)
    env = {"_NNCLI_COMPLETE": "bash_complete", "COMP_WORDS": typed, "COMP_CWORD": last}
    assert f"plain,{offered}" in cli(env=env).stdout.splitlines()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["valdate"], "did you mean validate?"),
        (["run"], "Missing argument"),
        (["run", DIGITS, "--max-memory", "lots"], "such as 512M"),
        (["run", DIGITS, "--timeout", "nan"], "finite"),
        (["run", DIGITS, "--threads", "0"], "--threads"),
        (["run", DIGITS, "--std", "0"], "must not be 0"),
        (["run", DIGITS, "--input-shape", "1,2"], "a name and a shape"),
        (["run", DIGITS, "--delegate", "x.so"], "needs --device litert-cpu"),
        (["devices", "--max-partitions", "1"], "--max-partitions needs MODEL"),
        (["devices", DIGITS, "--ops"], "--ops cannot be used with MODEL"),
    ],
)
def test_wrong_usage_exits_2(arguments, message):
    assert message in cli(*arguments, status=2).stderr


def test_an_error_has_its_code_and_fix():
    result = cli("compile", DIGITS, "--device", "cpu-git", status=1)
    assert result.stdout == ""
    assert result.stderr.splitlines() == [
        'error (BAD_DATA): there is no device "cpu-git"',
        "fix: did you mean cpu-jit?",
    ]
    error = cli_json("compile", DIGITS, "--device", "cpu-git", status=1)["error"]
    assert (error["code"], error["fix"]) == ("BAD_DATA", "did you mean cpu-jit?")


@pytest.mark.parametrize(
    ("raised", "status", "message"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (MemoryError(), 1, "OUT_OF_MEMORY"),
        (OSError(errno.ENOSPC, "No space left on device"), 1, "No space left"),
    ],
)
def test_the_machine_stopping_a_command_is_no_traceback(monkeypatch, raised, status, message):
    def load(*_, **__):
        raise raised

    monkeypatch.setattr(nncli, "load", load, raising=False)
    assert message in cli("inspect", DIGITS, status=status).stderr


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_closed_pipe_ends_a_command_quietly(form):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "nncli", "ops", "ADD", *form]
    with os.fdopen(writer, "wb") as pipe:
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (1, b"")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_report_that_cannot_be_written_is_one_line_on_stderr():
    command = [sys.executable, "-m", "nncli", "ops", "ADD", "--json"]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with Path("/dev/full").open("wb") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, env=buffered)
    assert result.returncode == 1
    assert result.stderr.splitlines() == [b"error (OP_FAILED): No space left on device"]


def test_a_warning_is_shown_once_on_stderr(monkeypatch):
    def load(*_, **__):
        warnings.warn("take care", NnapiWarning, stacklevel=1)
        return chain("RELU")

    monkeypatch.setattr(nncli, "load", load, raising=False)
    result = cli("validate", "a.nnm", "b.nnm", "--json")
    assert result.stderr == "warning: take care\n"
    assert "take care" not in result.stdout


@pytest.mark.parametrize("colour", [None, "1"])
@pytest.mark.parametrize(
    "arguments",
    [
        ["validate"],
        ["inspect", "--operations"],
        ["devices", "-d", "feature-level-1", "-d", REFERENCE],
        ["run", "-i", "1,2,3,4", "-d", REFERENCE],
    ],
    ids=lambda arguments: arguments[0],
)
def test_a_name_stays_text(tmp_path, arguments, colour):
    path = saved(chain("EXP", name="[/red]:cat:\x1b]0;\a\n\u202e"), tmp_path)
    shown = cli(*arguments, path, env={"FORCE_COLOR": colour, "COLUMNS": "300"}).stdout
    assert r"[/red]:cat:\x1b]0;\x07\n\u202e" in shown
    assert "\x1b]" not in shown


def test_colour_follows_the_terminal_and_no_color():
    green = "\x1b[32m"
    terminal = {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": None}
    assert green in cli("validate", DIGITS, env=terminal).stdout
    assert green not in cli("validate", DIGITS, env=terminal | {"NO_COLOR": "1"}).stdout
    assert "\x1b" not in cli("validate", DIGITS).stdout
