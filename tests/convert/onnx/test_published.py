"""Published models, and the standard's own tests."""

from collections import Counter

import numpy as np
import onnx
import pytest

import nncli
from tests.convert.onnx import node_cases
from tests.convert.onnx.harness import agrees, run_source, types
from tests.onnx_models import light_model, minilm

SLOW_MODELS = ("bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "zfnet512")


@pytest.mark.parametrize(
    "name",
    [
        *("resnet50", "shufflenet", "squeezenet"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_MODELS),
    ],
)
def test_image_models_are_wholly_standard_and_in_nhwc(tmp_path, name):
    model = agrees(tmp_path, light_model(name), atol=1e-4)
    assert not model.used_extensions()
    assert [i for i, type in enumerate(types(model)) if type == "TRANSPOSE"] == [0]
    if name == "resnet50":
        assert not {"MUL", "RELU"} & set(types(model))


@pytest.mark.slow
@pytest.mark.parametrize("fixed", [False, True])
def test_minilm(tmp_path, fixed):
    try:
        source = onnx.load(minilm(tmp_path))
    except OSError as error:
        pytest.skip(f"cannot download the model: {error}")
    tokens = np.random.default_rng(0).integers(0, 30522, (2, 16))
    mask = (np.arange(16) < np.array([[16], [9]])).astype(np.int64)
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": tokens % 2}
    shapes = dict.fromkeys(inputs, (2, 16)) if fixed else None
    model = agrees(tmp_path, source, inputs, atol=1e-4, input_shapes=shapes)
    assert model.used_extensions() == ["nncli.extra"]
    assert types(model).count("nncli.extra:SHAPE") <= (0 if fixed else 4)
    if fixed:
        nncli.save(model, tmp_path / "minilm.tflite")
        written = nncli.compile(nncli.load(tmp_path / "minilm.tflite"), ["litert-cpu"])
        (actual,) = written.run(inputs).values()
        np.testing.assert_allclose(actual, run_source(source, inputs)[0], atol=1e-4)


@pytest.mark.parametrize("mode", node_cases.MODES)
@pytest.mark.parametrize("every", [8, pytest.param(1, marks=pytest.mark.slow)])
def test_no_node_test_gives_a_wrong_result(tmp_path, every, mode):
    results = {
        case.name: node_cases.run_case(case, tmp_path, *node_cases.MODES[mode])
        for case in node_cases.cases()[::every]
    }
    assert not {name: detail for name, (outcome, detail) in results.items() if outcome == "wrong"}
    # See docs/correctness.md. A sample, or another version of onnx, may be a little lower.
    outcomes = Counter(outcome for outcome, _ in results.values())
    native, declared = {"as published": (0.21, 0.4), "constant parameters": (0.35, 0.45)}.get(
        mode, (0.2, 0.4)
    )
    assert outcomes["native"] > native * len(results)
    assert outcomes["native"] + outcomes["extra"] > declared * len(results)
    assert outcomes["native"] + outcomes["extra"] + outcomes["engine"] > 0.78 * len(results)
