import sys
import warnings

import pytest

from tests.cli.harness import cli_json

VARIABLES = ["DEVICES", "FEATURE_LEVEL", "THREADS", "CAPTURE", "CAPTURE_RUNS"]

if sys.platform != "linux":
    collect_ignore_glob = ["*"]


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp('a folder, with "quotes"') / "lib"
    path = folder / "libneuralnetworks.so"
    assert cli_json("c-library", folder) == {"library": str(path), "bytes": path.stat().st_size}
    return path


@pytest.fixture(scope="session")
def nn(library):
    from tests.capi.client import Client

    client = Client(library)
    with warnings.catch_warnings():  # the first call replaces warnings.showwarning
        client.getDefaultLoopTimeout()
    return client


@pytest.fixture(autouse=True)
def configure(monkeypatch):
    """Sets the library's variables, as if for a new process."""
    from nncli.capi import abi, devices, settings

    def configure(**variables):
        for name in VARIABLES:
            monkeypatch.setenv(f"NNCLI_{name}", str(variables.get(name, "")))
        settings.current.cache_clear()
        devices._load.cache_clear()

    configure()
    yield configure
    abi.live_handles.clear()
