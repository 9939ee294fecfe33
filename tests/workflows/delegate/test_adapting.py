"""`adapt --client tflite` mends what the delegate fails on, or gets wrong."""

import copy
import pickle
from dataclasses import replace

import pytest

import nncli
from nncli.convert.tflite.exporter.versions import is_released
from nncli.workflows.delegate.rules import RULES
from tests.cli.harness import cli, cli_json, words
from tests.convert.tflite.random_operators import GENERATORS, Draw
from tests.tflite_files import (
    PLAIN_KERNELS,
    File,
    assert_agree,
    floats,
    litert_outputs,
    options,
    out,
)
from tests.workflows.delegate.files import TROUBLES, chain, f32, finished, settled
from tests.workflows.delegate.harness import adapted, compiled, delegated

pytestmark = pytest.mark.filterwarnings("ignore::nncli.errors.NnapiWarning")

MARKS = "nncli.operator_versions"


@pytest.mark.parametrize(
    ("name", "level"), [(name, level) for name in TROUBLES for level in TROUBLES[name].levels]
)
def test_a_trouble_is_mended_and_the_results_stay(name, level, tmp_path):
    trouble, target = TROUBLES[name], tmp_path / "adapted.tflite"
    file = trouble.file
    assert len(adapted(file.save(tmp_path), target, level)) == trouble.left
    troubles = delegated(target, level).prediction.troubles()
    if trouble.left and trouble.effect == "changes a result":
        assert troubles  # `adapt` has said so, and only an approximate rewrite helps
        return
    assert not troubles
    expected = litert_outputs(file.to_bytes(), file.values)
    results = compiled(target, level).run(file.values).values()
    reshaped = [y.reshape(like.shape) for y, like in zip(results, expected, strict=True)]
    assert_agree(reshaped, expected, steps=1)


def marked(name, folder):
    """An adapted model with a node that only its version keeps from the delegate."""
    model = nncli.load(TROUBLES[name].file.save(folder))
    return nncli.adapt(model, client="tflite", feature_level=8).model


@pytest.mark.parametrize("name", ["int16", "a branch's input"])
def test_every_copy_of_an_adapted_model_keeps_its_nodes_from_the_delegate(name, tmp_path):
    model, target = marked(name, tmp_path), tmp_path / "target.tflite"
    copies = [replace(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    copies.append(nncli.validate(model).model)
    for ending in "nnm", "json", "tflite":
        nncli.save(model, tmp_path / f"adapted.{ending}")
        copies.append(nncli.load(tmp_path / f"adapted.{ending}"))
    for each in copies:
        nncli.save(each, target)
        assert not delegated(target, 8).prediction.troubles()
        if each is not copies[-1]:  # an import may renumber the tensors
            assert target.read_bytes() == (tmp_path / "adapted.tflite").read_bytes()
    nncli.save(model.with_metadata_entry(MARKS, None), target)
    assert delegated(target, 8).prediction.failure


def test_adapting_again_starts_without_the_earlier_marks(tmp_path):
    model = nncli.load(chain("RELU").save(tmp_path))
    model = model.with_metadata_entry(MARKS, b'[["RELU", "t1", 3]]')
    nncli.save(model, tmp_path / "marked.tflite")
    assert not delegated(tmp_path / "marked.tflite", 8).taken
    assert not adapted(tmp_path / "marked.tflite", tmp_path / "again.tflite", 8)
    assert delegated(tmp_path / "again.tflite", 8).taken == [0]


@pytest.mark.parametrize(
    "content", [b"[", b"3", b'[["RELU"]]', b'[["RELU", "t1", "3"]]', b'[["RELU", "t1", 99]]']
)
def test_damaged_marks_are_a_short_error(content, tmp_path):
    model = nncli.load(chain("RELU").save(tmp_path)).with_metadata_entry(MARKS, content)
    with pytest.raises(nncli.NnapiError, match=f"{MARKS} is damaged"):
        nncli.save(model, tmp_path / "marked.tflite")


def test_a_batch_of_any_size_survives(tmp_path):
    file, target = TROUBLES["Flatten"].file, tmp_path / "adapted.tflite"
    adapted(file.save(tmp_path), target, 8)
    batch = [floats(5, 2, 3)]
    assert_agree(litert_outputs(target.read_bytes(), batch), litert_outputs(file.to_bytes(), batch))


def test_a_leftover_fake_quant_becomes_real_quantization(tmp_path):
    table = options("FakeQuant", min=-1, max=2, numBits=8)
    file, target = settled("FAKE_QUANT", [f32(50)], None, table), tmp_path / "adapted.tflite"
    assert not adapted(file.save(tmp_path), target, 4)
    model = compiled(target, 4)
    assert [o.type_name for o in model.model.main.operations] == ["QUANTIZE", "DEQUANTIZE"]
    assert_agree(model.run(file.values).values(), litert_outputs(file.to_bytes(), file.values))


def test_a_result_of_unknown_size_is_cut_off_by_the_fix_that_is_offered(tmp_path):
    file = File()
    scores = file.main.add("LOGISTIC", [f32(6)])
    is_high = file.main.add("GREATER", [scores, [0.6]], out("bool"))
    source = finished(file, scores, file.main.add("WHERE", [is_high], out("int64"))).save(tmp_path)
    command = "adapt", source, tmp_path / "a.tflite", "--client", "tflite", "--feature-level", 8
    report = cli_json(*command, status=1)
    assert "WHERE" in report["left"][0]["place"]
    assert cli_json(*command, *report["fix"].split(" give ")[1].split())["complete"]
    assert delegated(tmp_path / "a.tflite", 8).taken == [0, 1]


def test_a_failure_ends_in_the_command_that_mends_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = TROUBLES["per-channel FULLY_CONNECTED"].file.save(tmp_path).name
    client = "--client", "tflite", "--device", "feature-level-4"
    assert "nothing reaches the device" in words(cli("devices", path, *client).stdout)
    cli(*cli_json("devices", path, *client)["advice"]["command"].split()[1:])
    after = cli_json("devices", "model-adapted.tflite", *client)
    assert not after["delegate"]["failure"]
    assert [share["device"] for share in after["shares"]] == ["feature-level-4"]


@pytest.mark.parametrize(
    "builtin",
    [name for name in GENERATORS if name in RULES and is_released(name, RULES[name][0] + 1)],
)
def test_litert_runs_the_version_that_keeps_a_node_from_the_delegate(builtin, tmp_path):
    use = GENERATORS[builtin](builtin, Draw(0))
    files = [
        settled(builtin, use.inputs, use.outputs, use.options, version=version)
        for version in (1, RULES[builtin].version + 1)
    ]
    assert_agree(*(litert_outputs(file.to_bytes(), file.values, PLAIN_KERNELS) for file in files))
    assert not delegated(files[1].save(tmp_path), 8).taken
