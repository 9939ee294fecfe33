import platform
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.cli.harness import cli
from tests.devices.remote.adb_server import AdbServer

if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
    collect_ignore_glob = ["*"]


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    """A folder with the tests' Support Library, and nncli's own libneuralnetworks.so."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder = tmp_path_factory.mktemp("libraries")
    source = Path(__file__).with_name("support_library.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libsl.so", "-lm"], check=True)
    cli("c-library", folder)
    return folder


@pytest.fixture
def adb(tmp_path_factory, monkeypatch):
    """A phone with no NNAPI."""
    with closing(AdbServer(tmp_path_factory.mktemp("phone"))) as server:
        monkeypatch.setenv("ADB_SERVER_SOCKET", f"tcp:{server.server_address[1]}")
        monkeypatch.delenv("ANDROID_SERIAL", raising=False)
        yield server


@pytest.fixture(params=["here", "on the phone"])
def support_library(request, libraries):
    """What comes before the name of one of its devices."""
    if request.param == "here":
        return f"{libraries}/libsl.so"
    request.getfixturevalue("adb")
    return f"adb:{libraries}/libsl.so"
