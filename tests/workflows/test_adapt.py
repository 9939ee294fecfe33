from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli.errors import NnapiWarning
from nncli.ops.arguments import F32, I32, Q8, Q8_SIGNED
from nncli.rewrite import search
from nncli.rewrite.rules import movement
from tests import ROOT
from tests.cli.harness import cli, cli_json
from tests.workflows.delegate.files import TROUBLES

DIGITS = ROOT / "samples/pytorch/digits.onnx"


def reversing(type=F32):
    b = nncli.Builder()
    return b.model(b.add("REVERSE", b.input("x", type, (3,)), axes=[0], name="y"))


def test_the_result_holds_what_the_command_reports(tmp_path):
    report = cli_json("adapt", DIGITS, tmp_path / "a.nnm", "--feature-level", 3)
    adapted = nncli.adapt(nncli.load(DIGITS), feature_level=3)
    for key in ("exact", "complete", "fix", "runs", "operations", "feature_level"):
        assert getattr(adapted, key) == report[key]
    assert adapted.outputs[0].largest_error == report["outputs"][0]["largest_error"]
    adapted.save(tmp_path / "b.nnm")
    assert (tmp_path / "a.nnm").read_bytes() == (tmp_path / "b.nnm").read_bytes()


def test_an_exact_rewrite_that_is_not_raises(monkeypatch):
    wrong = replace(movement.reverse_as_slice, build=lambda site: site.x)
    monkeypatch.setattr(search, "RULES", (wrong,))
    assert nncli.adapt(reversing(), feature_level=3, samples=np.ones((5, 3))).runs == 5
    with pytest.raises(nncli.NnapiError, match='should be exact, but "y" differs'):
        nncli.adapt(reversing(), feature_level=3, samples=np.eye(3))


def test_extreme_inputs_are_checked_too(monkeypatch):
    def through_floats(site):
        b = site.builder
        floats = b.add("CAST", site.x, output=nncli.tensor(F32))
        return b.add("CAST", floats, output=nncli.tensor(I32))

    wrong = replace(movement.reverse_as_slice, build=through_floats)
    monkeypatch.setattr(search, "RULES", (wrong,))
    with pytest.raises(nncli.NnapiError, match="should be exact"):
        nncli.adapt(reversing(I32), feature_level=3, samples=np.ones((1, 3)))


def test_what_is_left_is_no_error():
    adapted = nncli.adapt(nncli.load(ROOT / "samples/fibonacci_while.nnm"), feature_level=3)
    assert not adapted.complete and adapted.left and adapted.fix


def test_pixels_go_in_and_compare_knows_it():
    source = nncli.load(DIGITS)
    (name,) = source.inputs
    pixels = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 1))
    adapted = nncli.adapt(source, image_inputs=name, mean=10, std=255, samples=pixels)
    assert adapted.runs == 3 and adapted.interface_changes[0].after.shape == (1, 8, 8, 1)
    real = (pixels.transpose(0, 3, 1, 2) - 10) / 255
    assert nncli.compare(source, adapted.model, real, min_sqnr=80)


@pytest.mark.filterwarnings("ignore::nncli.errors.NnapiWarning")
def test_a_file_for_the_delegate_is_the_one_that_the_command_writes(tmp_path):
    command, saved, plain = (tmp_path / f"{name}.tflite" for name in ("command", "saved", "plain"))
    trouble = TROUBLES["int16"]
    source, level = trouble.file.save(tmp_path), trouble.levels[-1]
    cli("adapt", source, command, "--client", "tflite", "--feature-level", level, status=1)
    adapted = nncli.adapt(nncli.load(source), client="tflite", feature_level=level)
    adapted.save(saved)
    nncli.save(adapted.model, plain)
    assert command.read_bytes() == saved.read_bytes() == plain.read_bytes()
    with pytest.raises(nncli.NnapiError, match=r"saved as \.tflite"):
        adapted.save(tmp_path / "m.nnm")


def test_saving_as_tflite_warns_if_that_undoes_the_work(tmp_path):
    b = nncli.Builder()
    padding = {"pad_left": 2, "pad_right": 0, "pad_top": 2, "pad_bottom": 0}
    x = b.input("x", F32, (1, 4, 4, 1))
    model = b.model(b.add("CONV_2D", x, np.ones((1, 3, 3, 1)), [0], **padding))
    with pytest.warns(nncli.NnapiWarning, match="refuses 1 more"):  # TFLite needs a PAD
        nncli.adapt(model, feature_level=1).save(tmp_path / "m.tflite")
    assert not nncli.adapt(model, feature_level=1, ending=".tflite").complete


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to adapt to"),
        ({"feature_level": 29}, "from 1 to 8"),
        ({"client": "onnx"}, 'must be "tflite"'),
        ({"client": "tflite", "ending": ".nnm"}, r"must be \.tflite"),
        ({"client": "tflite", "feature_level": 3, "devices": ["cpu-jit"]}, "not both"),
        ({"feature_level": 3, "std": 255}, "no effect"),
        ({"feature_level": 3, "samples": []}, "no samples"),
        ({"feature_level": 3, "seed": -1}, "at least 0"),
        ({"image_inputs": "x"}, "needs a mean or a std"),
        ({"image_inputs": "x", "std": "high"}, "finite number"),
        ({"image_inputs": "x", "std": 1, "layout": "chw"}, "nhwc or nchw"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(nncli.NnapiError, match=message):
        nncli.adapt(reversing(), **options)


def reasons_for(builder, y, **goal):
    (left,) = nncli.adapt(builder.model(y), **goal).unrewritten
    return left, {miss.rule.id: (miss.distance, miss.reason) for miss in left.misses}


def test_a_rule_that_is_not_applied_says_why():
    builder = nncli.Builder()
    x = builder.input("x", F32, (1, 4))
    left, tried = reasons_for(builder, builder.add("ELU", x, alpha=1.0), feature_level=1)
    assert (left.place.type, left.reason) == ("ELU", "")
    distance, reason = tried["elu_as_exponential"]
    assert distance is search.Distance.REFUSED and "feature level 3" in reason


def test_a_rule_that_needs_sizes_comes_before_those_that_do_not_fit():
    builder = nncli.Builder()
    x = builder.input("x", F32, (None, None))
    left, tried = reasons_for(builder, builder.add("REVERSE", x, axes=[0]), feature_level=2)
    assert left.misses[0].rule.id == "reverse_as_slice"
    assert tried["reverse_as_slice"][0] is search.Distance.NEEDS_SIZES
    assert tried["integers_as_floats"][0] is search.Distance.DOES_NOT_FIT


def test_a_rule_that_only_approximate_allows_comes_first():
    builder = nncli.Builder()
    y = builder.add("HARD_SWISH", builder.input("x", Q8, (1, 2, 2, 1), 0.05, 128))
    left, _ = reasons_for(builder, y, feature_level=1)
    assert left.misses[0][1:] == (search.INEXACT, search.Distance.WORKS)


def test_an_operation_without_rules_says_so():
    builder = nncli.Builder()
    y = builder.add("SIN", builder.input("x", F32, (4,)))
    left, tried = reasons_for(builder, y, feature_level=1)
    assert left.reason and not tried


def test_saving_the_file_that_was_checked_gives_the_bytes_and_warnings_of_a_fresh_one(tmp_path):
    b = nncli.Builder()
    x = b.input("x", Q8_SIGNED, (1, 3, 3, 1), 0.5)
    model = b.model(b.add("RESIZE_BILINEAR", x, width=5, height=5), relaxed=True)
    adapted = nncli.adapt(model, feature_level=4, ending=".tflite").model
    said = []
    for name, each in (("checked", adapted), ("fresh", replace(adapted))):
        with pytest.warns(NnapiWarning) as issued:
            nncli.save(each, tmp_path / f"{name}.tflite")
        said.append([str(warning.message) for warning in issued])
    assert said[0] == said[1]
    assert (tmp_path / "checked.tflite").read_bytes() == (tmp_path / "fresh.tflite").read_bytes()
