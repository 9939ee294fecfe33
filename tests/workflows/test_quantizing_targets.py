"""`quantize` meets its target with little in float, or fails."""

import numpy as np
import pytest

import nncli
from nncli.errors import BadData, NnapiError, NnapiWarning
from nncli.graph import Builder
from nncli.model import constant, tensor
from nncli.ops.arguments import F16, F32, I32
from nncli.rewrite.quantizing import probing
from nncli.rewrite.quantizing.choosing import Change, Source, choices
from tests import ROOT
from tests.cli.harness import cli, cli_json, words
from tests.graphs import chain
from tests.rewrite.harness import types

NPU = ROOT / "samples/profiles/toy-npu.toml"


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def dense(b, x, units, name="", seed=0):
    depth = x.operand.shape[-1]
    weights = normal(units, depth, seed=seed) / np.sqrt(depth)
    return b.add("FULLY_CONNECTED", x, weights, np.zeros(units), name=name)


# Each gives a model with one trouble, its samples, and the operation that must stay in float.


def boxes_and_scores(b):
    x = b.input("x", F32, (16, 8))
    boxes = b.add("MUL", b.add("LOGISTIC", dense(b, x, 4)), [640.0])
    y = b.add("CONCATENATION", boxes, b.add("LOGISTIC", dense(b, x, 2)), axis=1, name="culprit")
    return y, normal(24, 16, 8)


def constant_after_sigmoid(b):
    gates = b.add("LOGISTIC", dense(b, b.input("x", F32, (4, 8)), 8))
    y = b.add("PAD_V2", gates, paddings=[[0, 0], [4, 4]], value=-1.0, name="culprit")
    return y, normal(24, 4, 8)


def finite_mask(b):
    x = b.input("x", F32, (8, 8))
    logits = b.add("ADD", dense(b, x, 8), [0.0] * 6 + [-1e4] * 2, name="culprit")
    return dense(b, b.add("SOFTMAX", logits), 4), normal(24, 8, 8)


def float_index(b):
    halves = b.add("MUL", b.input("x", F32, (1, 16)), [0.5], name="culprit")
    ids = b.add("RESHAPE", b.add("CAST", halves, output=tensor(I32)), new_shape=[16])
    y = dense(b, b.add("GATHER", constant(normal(1000, 8)), ids), 4)
    return y, 2.0 * np.random.default_rng(0).integers(0, 1000, (24, 1, 16))


def log_of_power(b):
    x = b.input("x", F32, (8, 8))
    power = b.add("ADD", b.add("MUL", x, x, name="culprit"), [1e-6])
    return dense(b, b.add("LOG", power), 4), normal(24, 8, 8)


def long_softmax(b):
    weights = b.add("SOFTMAX", dense(b, b.input("x", F32, (2, 8)), 1024), name="culprit")
    return dense(b, weights, 8), normal(24, 2, 8)


def raw_features(b):
    means, deviations = np.float32([40, 6e4, 0.5, 2]), np.float32([12, 2e4, 0.3, 1])
    centred = b.add("SUB", b.input("x", F32, (1, 4)), means, name="culprit")
    y = dense(b, b.add("RELU", dense(b, b.add("DIV", centred, deviations), 16)), 8)
    return y, means + deviations * normal(48, 1, 4)


def masked_logits(b):
    x, is_masked = b.input("x", F32, (1, 16)), b.input("is_masked", F32, (1, 16))
    y = b.add("ADD", dense(b, x, 16), b.add("MUL", is_masked, [-1e4]), name="culprit")
    return y, (normal(24, 1, 16), np.float32(normal(24, 1, 16, seed=1) > 0))


def large_offset(b):
    y = b.add("ADD", dense(b, b.input("x", F32, (1, 16)), 4), [2900.0], name="culprit")
    return y, normal(24, 1, 16)


def log_of_softmax(b):
    shares = b.add("SOFTMAX", dense(b, b.input("x", F32, (1, 16)), 3), name="culprit")
    return b.add("LOG", b.add("RESHAPE", shares, new_shape=[3])), normal(24, 1, 16)


def built(case):
    y, samples = case(b := Builder())
    return b.model(y), samples


@pytest.mark.parametrize(
    "case",
    [
        *(boxes_and_scores, constant_after_sigmoid, finite_mask, float_index),
        *(log_of_power, long_softmax, raw_features, masked_logits, large_offset, log_of_softmax),
    ],
)
def test_what_8_bits_would_ruin_stays_in_float_by_default(case):
    model, samples = built(case)
    result = nncli.quantize(model, samples)
    assert nncli.compare(model, result.model, samples, min_sqnr=20)
    assert any("culprit" in problem.place for problem in result.left)
    assert result.integer_share > 0.3 and result.is_independent
    with pytest.raises(NnapiError, match=r"cannot be (met|in integers)"):
        nncli.quantize(model, samples, all_integers=True)


def test_a_mask_that_calibration_never_used_still_masks():
    b = Builder()
    x, keep = b.input("x", F32, (8, 8)), b.input("keep", F32, (8,))
    logits = b.add("ADD", dense(b, x, 8), b.add("MUL", b.add("SUB", [1.0], keep), [-1e4]))
    model = b.model(b.add("SOFTMAX", logits))
    result = nncli.quantize(model, ([x, np.ones(8)] for x in normal(16, 8, 8)))
    padded = ([x, np.arange(8.0) < 3] for x in normal(16, 8, 8))
    assert result.integer_share == 1 and nncli.compare(model, result.model, padded, min_sqnr=30)
    with pytest.raises(BadData, match="only 0"):
        nncli.quantize(model, [[np.zeros((8, 8)), np.zeros(8)]] * 4)
    with pytest.warns(NnapiWarning, match="only one value"):
        nncli.quantize(model, [[np.ones((8, 8)), np.ones(8)]] * 4)


def test_an_agreement_leaves_the_default_target_on_the_other_outputs():
    boxes, samples = boxes_and_scores(b := Builder())
    classes = b.add("REDUCE_MAX", boxes, axes=[0])
    model = b.model(classes, boxes)
    result = nncli.quantize(model, samples, min_agreement=0.5)
    assert result.min_sqnr == {"culprit": 20} and result.outputs["culprit"].sqnr >= 20


def test_a_float16_source_is_widened():
    b = Builder()
    weights, bias = constant(normal(4, 8), F16), constant(np.zeros(4), F16)
    model = b.model(b.add("FULLY_CONNECTED", b.input("x", F16, (2, 8)), weights, bias))
    result = nncli.quantize(model, normal(8, 2, 8))
    assert not result.left and nncli.compare(model, result.model, normal(8, 2, 8), min_sqnr=30)


def deep(classes=10):
    """Its fourth layer has a few huge results, which leave the others few steps."""
    b = Builder()
    x = b.input("x", F32, (1, 64))
    for number in range(6):
        x = dense(b, x, 64, f"layer{number}", number)
        if number == 3:
            x = b.add("ADD", x, [100.0] + [0.0] * 63, name="spike")
        x = b.add("TANH", x) if number != 3 else b.add("SIN", x, name="wave")
    return b.model(dense(b, x, classes, "logits"))


def test_a_higher_target_costs_more_floats_whose_weights_stay_in_8_bits():
    model, shares = deep(), []
    for least in (5, 20, 33):
        result = nncli.quantize(model, normal(64, 1, 64), min_sqnr=least)
        assert nncli.compare(model, result.model, normal(64, 1, 64, seed=1), min_sqnr=least - 1)
        assert result.min_sqnr == {"logits": least}
        shares.append(result.integer_share)
        large = [o for o in result.model.main.operands if len(o.data or ()) >= 4096]
        assert len(large) == 6 and sum(o.type is F32 for o in large) <= (least > 30)
    assert 1 == shares[0] >= shares[1] > shares[2] and shares[1] > 0.8


def test_an_agreement_holds_on_samples_that_it_never_saw():
    model = deep()
    result = nncli.quantize(model, normal(96, 1, 64), min_agreement=0.95)
    assert result.top1_agreement >= 0.95 and result.samples == 24
    assert nncli.compare(model, result.model, normal(600, 1, 64, seed=1), min_agreement=0.94)
    whole = nncli.quantize(model, normal(96, 1, 64), min_sqnr=0)
    assert not nncli.compare(model, whole.model, normal(600, 1, 64, seed=1), min_agreement=0.9)


def test_keeping_the_first_layers_of_the_ranking_in_float_helps_most():
    def with_floats(*names):
        return nncli.quantize(deep(), normal(32, 1, 64), min_sqnr=0, keep_float=names)

    result = with_floats()
    first, last = (with_floats(result.layers[n].name).outputs["logits"].sqnr for n in (0, -1))
    assert result.layers[0].name == "spike"
    assert first > 8 + max(last, result.outputs["logits"].sqnr)


def test_a_model_that_is_probed_in_stages_gets_the_same_ranking(monkeypatch):
    def ranking():
        layers = nncli.quantize(deep(), normal(8, 1, 64), min_sqnr=0).layers
        return {layer.name: layer.sqnr for layer in layers if layer.name}

    whole = ranking()
    monkeypatch.setattr(probing, "SHORTEST_STAGE", 3)
    assert ranking() == pytest.approx(whole, abs=0.1)


def test_the_order_is_by_noise_saved_for_the_work_and_counts_shared_changes():
    graph = chain("ADD", "ADD", "ADD").main
    first, second, third = (frozenset({Change(number)}) for number in range(3))
    order = choices(graph, [Source(3, first), Source(2, second), Source(7, second | third)])
    assert [(sorted(choice.floats), choice.noise) for choice in order[:2]] == [
        ([], 12),
        ([1, 2], 3),
    ]
    assert order[2].floats == {0, 1, 2}


def test_a_detector_is_judged_by_what_it_picks_from():
    b = Builder()
    scores = dense(b, b.input("x", F32, (1, 16)), 200, "scores")
    best, places = b.add_many("TOPK_V2", scores, k=50, outputs=2)
    model = b.model(b.add("MUL", best, [2.0], name="after"), places)
    result = nncli.quantize(model, normal(16, 1, 16))
    assert list(result.min_sqnr) == ["scores (picked from)"] and list(result.model.outputs) == list(
        model.outputs
    )
    assert result.integer_share == 1 and "after" in result.left[0].place
    assert "after" in nncli.quantize(model, normal(16, 1, 16), all_integers=True).min_sqnr


def test_a_sample_that_dwarfs_the_others_is_named():
    model, samples = deep(), normal(16, 1, 64)
    samples[5] *= 1e4
    with pytest.raises(BadData, match=r'sample 5: input "x" reaches'):
        nncli.quantize(model, samples)
    with pytest.warns(NnapiWarning, match="sample 5"):
        result = nncli.quantize(model, samples, range="percentile")
    assert nncli.compare(model, result.model, samples[6:], min_sqnr=20)


def test_the_target_is_judged_on_samples_that_set_no_range():
    b = Builder()
    model, samples = b.model(dense(b, b.input("x", F32, (1, 16)), 16)), normal(8, 1, 16)
    samples[3::4] *= 4
    settings = {"all_integers": True, "min_sqnr": 15}
    flattered = nncli.quantize(model, samples, evaluate=samples[3::4], **settings)
    assert flattered.outputs["output0"].sqnr >= 15
    with pytest.raises(NnapiError, match="cannot be met"):
        nncli.quantize(model, samples, **settings)


def test_samples_are_read_once_and_only_some_are_kept():
    b = Builder()
    model = b.model(dense(b, b.input("x", F32, (1, 4)), 4))
    result = nncli.quantize(model, (sample for sample in normal(3000, 1, 4)))
    assert result.calibration_samples == 3000 and 100 < result.samples <= 128


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"type": "int4"}, "must be int8"),
        ({"min_agreement": 95}, "give 0.95|from 0 to 1"),
        ({"samples": None}, "needs samples"),
        ({"samples": None, "type": "float16", "min_sqnr": 20}, "target needs samples"),
        ({"samples": []}, "no samples"),
        ({"type": "weights-int8", "all_integers": True}, "only for"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(BadData, match=message):
        nncli.quantize(deep(), **{"samples": normal(4, 1, 64)} | settings)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nncli.save(deep(), "m.nnm")
    np.save("many.npy", normal(32, 64))
    return tmp_path


def test_a_target_that_cannot_be_met_writes_nothing_and_says_how_near_it_came(folder):
    refused = cli(
        "quantize", "m.nnm", "q.nnm", "--calibrate", "many.npy", "--min-sqnr", 90, status=1
    )
    nearest = float(words(refused.stderr).split(" is at ")[1].split()[0])
    assert 35 < nearest < 60 and not (folder / "q.nnm").exists()


def test_the_report_has_the_integer_share_and_the_partitions(folder):
    command = "quantize", "m.nnm", "q.nnm", "--calibrate", "many.npy", "--type", "uint8", "-d", NPU
    report = cli_json(*command, "--min-sqnr", 25)
    assert 0 < report["integer_share"] <= 1 and report["outputs"][0]["sqnr"] >= 25
    assert (report["calibration_files"], report["runs"]) == (32, 8)
    planned = cli_json("devices", "q.nnm", "-d", NPU, "-d", "nnapi-reference")
    assert report["partitions"]["total"] == len(planned["steps"])
    assert "of the multiply-accumulates are in integers" in cli(*command).stdout


@pytest.mark.filterwarnings("ignore::nncli.NnapiWarning")
@pytest.mark.parametrize(
    ("type", "size", "least"),
    [("weights-int8", 0.45, 30), ("float16", 0.6, 60), ("dynamic-int8", 0.45, 25)],
)
def test_the_modes_that_need_no_calibration(type, size, least, folder):
    report = cli_json("quantize", "m.nnm", "q.tflite", "--type", type)
    assert report["bytes"] < size * report["source_bytes"] and not report["problems"]
    assert (report["integer_share"] > 0.9) == (type == "dynamic-int8") and not report["runs"]
    model = nncli.load("q.tflite")
    on_litert = nncli.compare(deep(), model, np.load("many.npy"), devices=["litert-cpu"])
    measured = cli_json("quantize", "m.nnm", "q.tflite", "--type", type, "--evaluate", "many.npy")
    assert measured["outputs"][0]["sqnr"] == pytest.approx(
        on_litert.outputs["logits"].sqnr, abs=0.5
    )
    assert on_litert.outputs["logits"].sqnr > least and "QUANTIZE" not in types(model)
