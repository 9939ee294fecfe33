"""The manual's driver, installed as a package of its own and used from the command line."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "samples" / "driver"


@pytest.fixture(scope="module")
def nncli(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", site, PACKAGE]
    subprocess.run(install, check=True, capture_output=True)

    def run(*arguments):
        command = [sys.executable, "-c", "from nncli.cli import main; main()", *arguments, "--json"]
        env = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    return run


def test_it_passes_the_specs_that_it_supports_and_skips_the_rest(nncli):
    report = nncli("test", "samples/specs", "--device", "tiny-npu")
    assert (report["passed"], report["failed"], report["skipped"]) == (16, 0, 52)
    assert any("it has no MAX_POOL_2D" in case["message"] for case in report["cases"])
