"""Building the library, and programs that load it."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.cli.harness import cli, words

HERE = Path(__file__).parent

# The results and codes of Android's FibonacciExtensionTest. 4 is BAD_DATA, and 5 is OP_FAILED.
FIBONACCI = """\
extension types: supported yes, compile 0, compute 0, gives 12 12 14 16 20 26 36 52 78 120
temporaries: supported yes yes yes, compile 0, compute 0, gives 1 1 2 3 5 8 13 21 34 55
wrong input type: supported no, compile 4
wrong output type: supported no, compile 4
wrong input value: supported yes, compile 0, compute 5
two inputs: supported no, compile 4
two outputs: supported no, compile 4
unknown operation: supported no, compile 4
"""


def run(library, *command, status=0, **variables):
    """With no Python on the path, and no hint of the virtual environment."""
    environment = {name: value for name, value in os.environ.items() if name.startswith("NNCLI")}
    environment |= {"LD_LIBRARY_PATH": str(library.parent), "LANG": "C.UTF-8", **variables}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == status, result.stderr
    return result


def program(name, folder, *flags):
    command = ["cc", "-Wall", "-Werror", HERE / f"{name}.c", "-o", folder / name, *flags]
    subprocess.run(command, check=True)
    return folder / name


@pytest.fixture(scope="module")
def fibonacci(library, tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    return program("fibonacci", folder, "-L", library.parent, "-lneuralnetworks")


def test_the_eight_fibonacci_scenarios(library, fibonacci, tmp_path):
    result = run(library, fibonacci, NNCLI_CAPTURE=str(tmp_path), NNCLI_CAPTURE_RUNS="1")
    assert result.stdout == FIBONACCI
    assert result.stderr.count("nncli: ANeuralNetworksCompilation_finish: BAD_DATA") == 5
    assert "n is -1.0, but must be at least 1" in result.stderr
    assert "--device" not in result.stderr

    assert len(list(tmp_path.glob("*.nnm"))) == 8
    for name in "model-1", "model-2":
        inputs, outputs = (tmp_path / f"{name}.run-1.{role}.npz" for role in ("inputs", "outputs"))
        cli("run", tmp_path / f"{name}.nnm", "--input", inputs, "--expect", outputs, "--atol", 0)


def test_threads_start_the_library_together(library, tmp_path):
    threads = program("threads", tmp_path, "-pthread", "-ldl")
    result = run(library, threads, NNCLI_DEVICES="nnapi-reference")
    assert (result.stdout, result.stderr) == ("done\n", "")


def test_a_library_that_cannot_start_does_not_report_success(library, fibonacci, tmp_path):
    (tmp_path / "numpy.py").write_text("raise ImportError('NumPy is broken')")
    result = run(library, fibonacci, status=1, PYTHONPATH=str(tmp_path))
    assert "getDeviceCount: OP_FAILED: cannot load nncli: NumPy is broken" in result.stderr
    assert "Traceback" not in result.stderr


def test_a_python_without_nncli_frees_a_model_as_it_exits(library):
    script = """if True:
        import ctypes, datetime
        datetime.datetime_CAPI.__class__  # makes cffi's own start-up hang under Python 3.11
        nn, model = ctypes.PyDLL("libneuralnetworks.so"), ctypes.c_void_p()
        print(nn.ANeuralNetworksModel_create(ctypes.byref(model)))
        ctypes.CDLL(None).__cxa_atexit(nn.ANeuralNetworksModel_free, model, None)
    """
    result = run(library, sys.executable, "-I", "-S", "-c", script)
    assert (result.stdout, result.stderr) == ("0\n", "")


def test_a_library_of_another_version_is_refused():
    from nncli.capi import interface

    with pytest.raises(ImportError, match="another version of nncli"):
        interface.attach(None, interface.fingerprint() + 1)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"PATH": "", "CC": None}, "needs a C compiler, but none was found fix: install gcc"),
        ({"CC": "no-such-cc"}, "CC names no-such-cc"),
        ({"CC": "false"}, "false could not build the library"),
    ],
)
def test_without_a_compiler(tmp_path, variables, message):
    assert message in words(cli("c-library", tmp_path / "lib", env=variables, status=1).stderr)
    assert not (tmp_path / "lib").exists()


def test_without_pythons_headers(tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    assert "Python.h fix: `apt install" in words(cli("c-library", tmp_path, status=1).stderr)


def test_without_cffi(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cffi", None)
    assert 'pip install ".[capi]"' in words(cli("c-library", tmp_path, status=1).stderr)
