import os
import signal
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from tests import SHARED

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    """Keeps compiled code out of the user's own cache."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ["NNCLI_CACHE_DIR"] = folder
        yield


@pytest.fixture(scope="session", autouse=True)
def no_real_adb():
    """nncli refuses this address, so it neither reaches a developer's adb server nor starts one."""
    os.environ["ADB_SERVER_SOCKET"] = "none"


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_is_heeded():
    """A shell's background job ignores it, and so would every process that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def same_draws_in_any_order(request):
    """A module's generator would otherwise go on from whichever tests ran before."""
    for module in filter(None, (request.module, sys.modules.get("tests.tflite_files"))):
        for value in vars(module).values():
            if isinstance(value, np.random.Generator):
                seed = zlib.crc32(request.node.name.encode())
                value.bit_generator.state = np.random.PCG64(seed).state


@pytest.fixture(scope="session")
def shared() -> Path:
    if not SHARED.is_dir():
        pytest.skip("needs the published models and Android's test vectors in ../shared")
    return SHARED


@pytest.fixture
def target(request):
    """For a test that is parametrized with `tests.compiler.isas.TARGET_NAMES`."""
    from tests.compiler.isas import target_named

    chosen = target_named(request.param, request.node.name)
    print(f"instruction set: {chosen.isa}")
    return chosen
