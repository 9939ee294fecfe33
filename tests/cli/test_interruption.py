"""Real commands that are stopped halfway through a file leave none, and harm none."""

import os
import signal
import subprocess
import sys

import pytest

from tests.cli.models import DIGITS, LOOP, REFERENCE

resource = pytest.importorskip("resource", reason="needs POSIX signals and limits")

# The command, but it waits for a line on standard input before it puts a file in place.
PAUSING = """
import sys
from pathlib import Path
from nncli.cli import main

def pause(partial, target, replace=Path.replace):
    print("paused", file=sys.stderr, flush=True)
    sys.stdin.readline()
    replace(partial, target)

Path.replace = pause
main()
"""
RUN = ["run", LOOP, "-i", "n=5"]
WRITERS = {
    "model.nnm": ["convert", DIGITS, "model.nnm"],
    "out.npz": [*RUN, "-d", REFERENCE, "-o", "out.npz"],
    "cache": [*RUN, "-d", "cpu-jit", "--cache-dir", "cache"],
}
OLD = {"model.nnm": b"old", "out.npz": b"old"}


@pytest.fixture(params=WRITERS)
def writer(request, tmp_path, monkeypatch):
    if request.param == "cache":
        pytest.importorskip("llvmlite")
    monkeypatch.chdir(tmp_path)
    for name, content in OLD.items():
        (tmp_path / name).write_bytes(content)
    return WRITERS[request.param]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def finished(arguments, stdout=subprocess.PIPE, **options):
    line = [sys.executable, "-m", "nncli", *arguments]
    return subprocess.run(line, stdout=stdout, stderr=subprocess.PIPE, timeout=120, **options)


def paused(arguments):
    process = subprocess.Popen(
        [sys.executable, "-c", PAUSING, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    assert process.stderr.readline() == b"paused\n"
    return process


def test_ctrl_c(writer, tmp_path):
    process = paused(writer)
    process.send_signal(signal.SIGINT)
    assert process.wait(120) == 130
    assert process.communicate()[1].strip() == b"interrupted"
    assert files(tmp_path) == OLD


def test_a_full_disk(writer, tmp_path):
    """A limit on a file's size fails a write as a full disk does."""
    done = finished(writer, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64)))
    if "cache" in writer:  # a run does without it
        assert (done.returncode, done.stderr) == (0, b"")
    else:
        assert done.returncode == 1
        assert done.stderr.decode().splitlines() == [
            f"error (OP_FAILED): cannot write {writer[-1]}: File too large"
        ]
    assert files(tmp_path) == OLD


def test_a_second_process_whose_reader_has_gone(writer, tmp_path):
    """It overtakes the first, and finishes its file although it cannot report."""
    first = paused(writer)
    reader, pipe = os.pipe()
    os.close(reader)
    second = finished(writer, stdout=pipe)
    os.close(pipe)
    assert (second.returncode, second.stderr) == (1, b"")
    written = {name: data for name, data in files(tmp_path).items() if ".partial" not in name}
    assert written != OLD

    first.communicate(timeout=120)
    assert first.returncode == 0
    assert files(tmp_path) == written


@pytest.mark.parametrize("module", ["click", "numpy", "nncli.convert.formats"])
def test_ctrl_c_while_a_module_loads(module):
    """The import turns the interruption into another error, as extension modules do."""
    script = f"""
import signal, sys
def interrupt(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError("initialization failed") from None
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
from nncli.cli import main
main()
"""
    done = subprocess.run([sys.executable, "-c", script, *RUN], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr.strip()) == (130, b"interrupted")


@pytest.mark.parametrize(
    ("condition", "action"),
    [
        (
            "event == 'import' and arguments[0] == 'nncli.cli.interruption'",
            "signal.raise_signal(2)",
        ),
        ("event == 'open' and str(arguments[0]).endswith('.nnm')", "Finalizer(); time.sleep(1)"),
    ],
    ids=["before the handler is set", "in a finalizer"],
)
def test_ctrl_c_at_an_awkward_moment(condition, action):
    script = f"""
import signal, sys, time
class Finalizer:
    def __del__(self):
        signal.raise_signal(2)
def interrupt(event, arguments):
    if pending and {condition}:
        pending.clear()
        {action}
pending = [True]
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
from nncli.cli import main
main()
"""
    done = subprocess.run([sys.executable, "-c", script, *RUN], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr.strip()) == (130, b"interrupted")
