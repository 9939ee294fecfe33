"""Whether two devices get the same plans: `python -m tests.plans DEVICE OTHER MODEL...`."""

import json
import sys
import warnings

import nncli
from nncli.devices.discovery import open_device
from nncli.runtime import Planner
from tests import ROOT

HIDDEN_PROFILES = [*sorted((ROOT / "samples/profiles").glob("*.toml")), ROOT / "tests/fussy.toml"]


def steps(model, driver):
    plans = Planner(model, [driver, "nnapi-reference"]).plan().family()
    return [[(s.device == driver.info.name, s.operations) for s in plan.steps] for plan in plans]


def same_plans(first, second, paths):
    with warnings.catch_warnings(action="ignore"):
        models = ((str(path), nncli.load(path)) for path in paths)
        return {name: steps(model, first) == steps(model, second) for name, model in models}


if __name__ == "__main__":
    print(json.dumps(same_plans(*map(open_device, sys.argv[1:3]), sys.argv[3:])))
