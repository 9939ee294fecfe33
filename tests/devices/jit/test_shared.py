"""Android's vectors and the published models."""

from collections import Counter
from itertools import islice

import pytest

import nncli
from nncli.checking.case import Outcome, Status, run_case
from nncli.devices.jit.driver import JitDriver
from nncli.devices.jit.host import host_targets
from nncli.ops import STANDARD
from nncli.tensors import random_inputs
from tests import vectors
from tests.devices.jit.harness import assert_same, check

SMALL_MODELS = [
    "ad01_fp32",
    "ad01_int8",
    "kws_ref_model",
    "kws_ref_model_float32",
    "mobilenet_v2_1.0_224_quant",
    "pretrainedResnet",
    "pretrainedResnet_quant",
    "vww_96_int8",
]
OTHER_MODELS = [
    "pretrainedResnet_large_float",
    "tf2_mobilenet_v2_1.0_224_ptq",
    "vww_96_float",
]


class CompilingOnce(JitDriver):
    """For the one graph of one vector."""

    artifact = None

    def compile(self, graph, max_memory):
        self.artifact = self.artifact or super().compile(graph, max_memory)
        return self.artifact


def verdict(case, target):
    """Beyond Android's tolerance, the results of integer arithmetic must be the reference's."""
    driver = CompilingOnce(target)
    outcome = run_case(case, [driver])
    if outcome.status is Status.PASSED and not case.expect_failure:
        ours, exact = (
            nncli.compile(case.model, [device], cache=False).run(list(case.inputs))
            for device in (driver, "nnapi-reference")
        )
        if any(y.dtype.kind != "f" and (y != exact[name]).any() for name, y in ours.items()):
            return Outcome(Status.FAILED, "it differs from the reference")
    return outcome


def run_vectors(every):
    """Runs one vector in `every` on each target, and counts those that it takes and passes."""
    counts, failures = Counter(), []
    for record in islice(vectors.records(), 0, None, every):
        case = vectors.case_from(record)
        for target in host_targets():
            outcome = verdict(case, target)
            counts[target.isa] += outcome.status is Status.PASSED and not case.expect_failure
            if outcome.status is Status.FAILED:
                failures.append(f"{record['spec']}/{case.name}, {target.isa}: {outcome.message}")
    print(dict(counts))
    assert not failures
    return min(counts.values())


def test_a_sample_of_the_vectors(shared):
    assert run_vectors(every=19) >= 200


@pytest.mark.slow
def test_every_vector(shared):
    assert run_vectors(every=1) >= 5000


@pytest.mark.parametrize(
    "name", [*SMALL_MODELS, *(pytest.param(name, marks=pytest.mark.slow) for name in OTHER_MODELS)]
)
def test_models_run_as_one_step_and_match_the_reference(shared, name):
    model = nncli.load(shared / "models" / f"{name}.tflite")
    check(model, random_inputs(model.main, STANDARD, 0), host_targets()[0])


@pytest.mark.parametrize(
    "name", ["deeplabv3_mnv2_dm05_pascal_quant", "movenet_single_pose_lightning_ptq"]
)
def test_only_what_nnapi_lacks_runs_elsewhere(shared, name):
    model = nncli.load(shared / "models" / f"{name}.tflite")
    inputs, compiled = random_inputs(model.main, STANDARD, 0), nncli.compile(model, threads=2)
    for operation, device in zip(model.main.operations, compiled.plan.chosen, strict=True):
        assert (device == "cpu-jit") == isinstance(operation.type, str)
    reference = nncli.compile(model, ["nnapi-reference", "litert-cpu"])
    assert_same(compiled.run(inputs).values(), reference.run(inputs).values())
