"""At whichever round trip the phone goes, the command ends, and says so."""

from itertools import count

import numpy as np
import pytest

import nncli
from nncli.devices.remote.runner import Runner
from nncli.errors import Disconnected
from tests.cli.harness import cli, cli_json
from tests.devices.remote.models import X, functions

COMMANDS = {
    "compare": "compare a.nnm",
    "two models": "compare a.nnm a.nnm --each inputs",
    "bench": "bench a.nnm a.nnm --runs 1 --profile",
    "advice": "devices partly.nnm -d nnapi-reference",
}


@pytest.mark.parametrize("name", COMMANDS)
def test_no_driver_is_blamed_and_nothing_passes(libraries, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    nncli.save(functions("ABS", "NEG"), "a.nnm")
    nncli.save(functions("ABS", "RELU6"), "partly.nnm")
    (tmp_path / "inputs").mkdir()
    np.save("inputs/x.npy", X)
    command = *COMMANDS[name].split(), "-d", f"{libraries}/libsl.so:npu"
    run, trips, last = Runner.run, count(), float("inf")

    def run_or_fail(*arguments, **options):
        if next(trips) >= last:
            raise Disconnected("the phone has gone")
        return run(*arguments, **options)

    monkeypatch.setattr(Runner, "run", run_or_fail)
    cli(*command)
    for last in range(next(trips)):
        trips = count()
        message = cli_json(*command, status=1)["error"]["message"]
        assert message.endswith("the phone has gone") and "failed" not in message, last
