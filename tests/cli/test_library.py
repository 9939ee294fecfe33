import pytest

from tests.cli.harness import cli, cli_json, words
from tests.cli.models import DIGITS, LOOP

pytest.importorskip("llvmlite")


def test_a_library_is_written_and_its_sizes_reported(tmp_path):
    options = ("--target", "aarch64-android", "--isa", "neon-dot", "--output", tmp_path / "out")
    report = cli_json("compile", DIGITS, *options, "--name", "digits")
    written = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")}
    example = {f"out/digits_example/{name}" for name in ("main.c", "CMakeLists.txt")}
    assert written == {"out/digits.h", "out/libdigits.a", *example}
    assert report["library_bytes"] == (tmp_path / "out/libdigits.a").stat().st_size
    assert 0 < report["code_bytes"] + report["weight_bytes"] < report["library_bytes"]
    header = (tmp_path / "out/digits.h").read_text()
    assert f"#define DIGITS_WORKSPACE_BYTES {report['workspace_bytes']}\n" in header
    assert "with the instruction set neon-dot" in words(cli("compile", LOOP, *options).stdout)


@pytest.mark.parametrize(
    "options, message",
    [
        (("--isa", "neon"), "--isa needs --target"),
        (("--target", "aarch64-ios"), "--target needs --output"),
        (
            ("--target", "aarch64-ios", "-o", "out", "-d", "cpu-jit"),
            "--device cannot be used with --target",
        ),
    ],
)
def test_options_that_do_not_go_together(options, message):
    assert message in words(cli("compile", LOOP, *options, status=2).stderr)
