import re

import pytest

from tests.cli.harness import cli, cli_json
from tests.cli.models import DIGITS

pytest.importorskip("llvmlite")


def passes_in(result):
    return re.findall(r"^# after (\w+) \((\S+)\)", result.stderr, re.MULTILINE)


def test_each_pass_is_printed_even_if_the_code_is_cached(tmp_path):
    command = "compile", DIGITS, "--cache-dir", tmp_path
    assert not passes_in(cli(*command))
    result = cli(*command, "--print-passes")
    names = [name for name, _ in passes_in(result)]
    assert names[0] == "lower" and names.index("fuse") < names.index("schedule")
    assert "= MatMul" in result.stderr and "MatMul" not in result.stdout
    assert not passes_in(cli("compile", DIGITS, "--no-cache"))
    assert cli_json(*command, "--print-passes")["steps"]


def test_a_library_is_printed_for_its_own_instruction_set(tmp_path):
    target = "--target", "aarch64-android", "--isa", "neon-dot", "-o", tmp_path
    result = cli("compile", DIGITS, *target, "--print-passes")
    assert {isa for _, isa in passes_in(result)} == {"neon-dot"}


def test_a_device_that_does_not_compile_gives_a_warning():
    result = cli("compile", DIGITS, "-d", "nnapi-reference", "--print-passes")
    assert "warning" in result.stderr and not passes_in(result)
