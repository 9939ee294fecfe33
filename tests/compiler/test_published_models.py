"""Whole published models against the reference."""

import pytest

import nncli
from nncli.ops import STANDARD
from nncli.tensors import random_inputs
from tests.compiler.harness import assert_same, check, on_each_target
from tests.compiler.isas import FASTEST

SMALL_MODELS = [
    "ad01_fp32",
    "ad01_int8",
    "kws_ref_model",
    "kws_ref_model_float32",
    "pretrainedResnet",
    "pretrainedResnet_quant",
    "vww_96_int8",
]
OTHER_MODELS = [
    "deeplabv3_float",
    "face_detection_short_range",
    "hand_landmark_lite",
    "mobilenet_v1_0.25_224_metadata",
    "mobilenet_v2_1.0_224_quant",
    "selfie_segmentation",
    "pretrainedResnet_large_float",
    "tf2_mobilenet_v2_1.0_224_ptq",
    "vww_96_float",
]


def check_model(shared, name, target):
    model = nncli.load(shared / "models" / f"{name}.tflite")
    check(model, random_inputs(model.main, STANDARD, 0), target)


@pytest.mark.parametrize("name", [*SMALL_MODELS, "mobilenet_v2_1.0_224_quant"])
def test_models_run_as_one_step_and_match_the_reference(shared, name):
    check_model(shared, name, FASTEST)


@pytest.mark.slow
@on_each_target
@pytest.mark.parametrize("name", SMALL_MODELS + OTHER_MODELS)
def test_every_model_on_other_instruction_sets(shared, name, target):
    check_model(shared, name, target)


@pytest.mark.parametrize(
    "name", ["deeplabv3_mnv2_dm05_pascal_quant", "movenet_single_pose_lightning_ptq"]
)
def test_models_with_extra_operations_run_as_one_step(shared, name):
    model = nncli.load(shared / "models" / f"{name}.tflite")
    inputs, compiled = random_inputs(model.main, STANDARD, 0), nncli.compile(model, threads=2)
    assert [step.device for step in compiled.plan.steps] == ["cpu-jit"]
    reference = nncli.compile(model, ["nnapi-reference"])
    assert_same(compiled.run(inputs).values(), reference.run(inputs).values())
