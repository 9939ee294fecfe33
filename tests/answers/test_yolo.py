"""YOLO's decoding, in `run` and in `adapt`, against a plain decoding in NumPy."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import nncli
from nncli import OperandType, tensor
from nncli.errors import BadData, NnapiWarning
from nncli.model import Attachment, Source
from nncli.tensors.metadata import read_metadata
from tests.answers.models import answering
from tests.cli.harness import cli, cli_json, words

Image = pytest.importorskip("PIL.Image")

F32, INT8 = OperandType.TENSOR_FLOAT32, OperandType.TENSOR_QUANT8_ASYMM_SIGNED
WIDTH, HEIGHT, CELLS = 96, 64, 126
INPUT = (1, HEIGHT, WIDTH, 3)
NAMES = {0: "ant", 1: "bee", 2: "cat"}
RUN = ("run", "model.nnm", "-d", "nnapi-reference", "-i", "photo.png")
ADAPT = ("adapt", "model.nnm", "out.nnm", "--decode-yolo")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (192, 64)).save("photo.png")  # it fills the input's rows 16 to 48


def predictions(layout, count=CELLS, objects=60):
    """Rows in pixels, with objects that crowd around the middle."""
    rng = np.random.default_rng(0)
    centres, sizes = rng.uniform(0, 1, (count, 2)), rng.uniform(0.2, 0.4, (count, 2))
    scores = rng.uniform(0, 0.001, (count, 3 + (layout == "v5")))
    if layout == "v5":
        scores[:, 1:] = rng.uniform(0.1, 0.5, (count, 3))
    chosen = rng.choice(count, objects, replace=False)
    centres[chosen] = rng.uniform(0.45, 0.55, (objects, 2))
    scores[chosen] = rng.uniform(0, 1, (objects, scores.shape[1]))
    return np.hstack([np.hstack([centres, sizes]) * ([WIDTH, HEIGHT] * 2), scores]).astype("f4")


def one_cat():
    rows = predictions("v8", objects=0)
    rows[7] = 48, 32, 24, 16, 0, 0, 0.9
    return rows


def expected(rows, layout, least=0.25, overlap=None, most=300):
    """Rows of top, left, bottom and right in fractions, the class and the score."""
    scores = rows[:, 5:] * rows[:, 4:5] if layout == "v5" else rows[:, 4:]
    overlap, kept = overlap or {"v5": 0.45, "v8": 0.7}[layout], []
    for row in np.argsort(-scores.max(axis=1)):
        y, x, h, w = rows[row, [1, 0, 3, 2]] / ([HEIGHT, WIDTH] * 2)
        box, label = np.array([y - h / 2, x - w / 2, y + h / 2, x + w / 2]), scores[row].argmax()
        rivals = np.reshape([each[:4] for each in kept if each[4] == label], (-1, 4))
        sides = np.minimum(rivals[:, 2:], box[2:]) - np.maximum(rivals[:, :2], box[:2])
        common, areas = sides.clip(0).prod(axis=1), (rivals[:, 2:] - rivals[:, :2]).prod(axis=1)
        if scores[row, label] > least and (common / (areas + h * w - common) <= overlap).all():
            kept.append([*box, label, scores[row, label]])
    return np.array(kept[:most])


def table(model, device="nnapi-reference"):
    outputs = nncli.compile(model, devices=[device]).run([np.zeros(INPUT, "f4")])
    assert list(outputs) == ["boxes", "classes", "scores", "count"]
    rows = np.column_stack([outputs[name][0] for name in ("boxes", "classes", "scores")])
    count = int(outputs["count"].item())
    assert not rows[count:].any()
    return rows[:count]


def detector(head, packed=None, stored=None):
    """Saves a model that gives these predictions, perhaps quantized, for any photo."""
    b = nncli.Builder()
    x = b.add("REDUCE_MAX", b.input("x", F32, INPUT), axes=[0, 1, 2, 3])
    y = b.add("ADD", b.add("MUL", x, [0.0]), np.asarray(head, "f4")[None], name="y")
    model = b.model(b.add("QUANTIZE", y, output=stored) if stored else y)
    files = tuple(Attachment(name, text.encode()) for name, text in (packed or {}).items())
    nncli.save(replace(model, source=Source(files=files)), "model.nnm")
    return nncli.load("model.nnm")


def found(*arguments, model="model.nnm"):
    (answer,) = cli_json("run", model, *RUN[2:], *arguments)["answers"]
    return [(d["label"] or d["class"], np.rint(d["box"]).tolist()) for d in answer["detections"]]


@pytest.mark.parametrize("in_pixels", [True, False])
@pytest.mark.parametrize(
    "layout, count, is_transposed",
    [("v5", 3 * CELLS, False), ("v5", CELLS, False), ("v8", CELLS, True), ("v8", CELLS, False)],
)
def test_each_layout_is_recognised_and_decoded(layout, count, is_transposed, in_pixels):
    rows = predictions(layout, count, objects=40)
    head = rows.copy()
    head[:, :4] /= 1 if in_pixels else [WIDTH, HEIGHT] * 2
    adapted = nncli.adapt(detector(head.T if is_transposed else head), decode_yolo=True)
    wanted = expected(rows, layout)
    assert (adapted.head.layout, adapted.feature_level) == (layout, 3)
    assert 3 < len(wanted) < 35
    np.testing.assert_allclose(table(adapted.model), wanted, atol=1e-6)
    assert [label for label, _ in found()] == wanted[:, 4].tolist()


@pytest.mark.parametrize(
    "device, needs", [("cpu-jit", "llvmlite"), ("litert-cpu", "ai_edge_litert")]
)
def test_a_tflite_file_gives_the_same_on_each_device(device, needs):
    pytest.importorskip(needs)
    pytest.importorskip("ai_edge_litert")
    rows = predictions("v5", 3 * CELLS)
    detector(rows)
    cli("adapt", "model.nnm", "out.tflite", "--decode-yolo", "--max-detections", 70)
    np.testing.assert_allclose(
        table(nncli.load("out.tflite"), device), expected(rows, "v5"), atol=1e-6
    )


def test_the_thresholds_and_the_count_are_options():
    rows = predictions("v8")
    detector(rows.T)
    for flags, settings in (
        (("--min-score", 0.9), {"least": 0.9}),
        (("--max-overlap", 0.4), {"overlap": 0.4}),
        (("--max-detections", 2), {"most": 2}),
    ):
        wanted = expected(rows, "v8", **settings)
        assert 0 < len(wanted) < len(expected(rows, "v8"))
        cli(*ADAPT, *flags)
        np.testing.assert_allclose(table(nncli.load("out.nnm")), wanted, atol=1e-6)
        assert found(*flags) == found(model="out.nnm")


def test_a_quantized_head_is_decoded_unless_its_scores_are_lost():
    rows = one_cat()
    fractions = rows / [WIDTH, HEIGHT, WIDTH, HEIGHT, 1, 1, 1]
    model = detector(fractions.T, stored=tensor(INT8, None, 1 / 256, -128))
    wanted = [[0.375, 0.375, 0.625, 0.625, 2, 230 / 256]]
    np.testing.assert_allclose(table(nncli.adapt(model, decode_yolo=True).model), wanted)
    detector(rows.T, stored=tensor(INT8, None, 0.5, -128))
    assert "steps of 0.5, which lose its scores" in words(cli(*RUN, status=1).stderr)


def test_boxes_are_mapped_back_through_the_bars():
    detector(one_cat().T)
    assert found() == found("--resize", "letterbox") == [(2, [72, 16, 120, 48])]
    assert found("--resize", "stretch") == [(2, [72, 24, 120, 40])]
    cli(*RUN, "-o", "boxes.png", "-o", "raw.npy")
    assert np.asarray(Image.open("boxes.png")).any()
    assert np.array_equal(np.load("raw.npy")[0], one_cat().T)


def test_masks_and_keypoints_are_mapped_back_through_the_bars():
    classes = np.full((1, HEIGHT, WIDTH), 7, np.int32)
    classes[0, 16:48], classes[0, 16:24] = 0, 1
    answering(shape=INPUT, mask=classes, points=np.float32([[[24, 24]]]))
    shown = "--show", "points=keypoints", "--coordinates", "xy", "--resize", "letterbox"
    mask, points = cli_json(*RUN, *shown, "-o", "mask=out.png")["answers"]
    assert [(each["class"], each["share"]) for each in mask["classes"]] == [(0, 0.75), (1, 0.25)]
    assert [(each["x"], each["y"]) for each in points["keypoints"]] == [(48, 16)]
    tinted = np.asarray(Image.open("out.png"))[:128, 0].any(axis=-1)  # enlarged twice
    assert np.flatnonzero(tinted).tolist() == list(range(32))


@pytest.mark.parametrize(
    "packed",
    [
        {"metadata.json": json.dumps({"names": NAMES, "stride": 32, "end2end": False})},
        {"temp_meta.txt": str({"names": NAMES, "stride": 32, "task": "detect"})},
        {"meta.txt": str({"stride": 32, "names": list(NAMES.values())})},
    ],
    ids=list,
)
def test_names_come_from_a_packed_file(packed):
    detector(one_cat().T, packed)
    assert found() == [("cat", [72, 16, 120, 48])]


def test_names_come_from_onnx_and_stay_in_every_format():
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("ai_edge_litert")
    source = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 13]>
        g (float[1,3,{HEIGHT},{WIDTH}] x) => (float[1,7,{CELLS}] y) {{
            least = ReduceMin<keepdims=0>(x)
            y = Max(least, head)
        }}""")
    source.graph.initializer.append(onnx.numpy_helper.from_array(one_cat().T[None], "head"))
    onnx.helper.set_model_props(source, {"names": str(NAMES), "stride": "32"})
    onnx.save(source, "m.onnx")
    cli("convert", "m.onnx", "raw.tflite")
    cli("adapt", "raw.tflite", "out.nnm", "--decode-yolo")
    cli("convert", "out.nnm", "out.tflite")
    for name in ("m.onnx", "raw.tflite", "out.nnm", "out.tflite"):
        assert found(model=name) == [("cat", [72, 16, 120, 48])]
    assert read_metadata(nncli.load("out.tflite")).outputs["classes"].labels == (*NAMES.values(),)


def test_a_label_file_is_kept_and_damaged_names_are_ignored():
    Path("l.txt").write_text("a\nb\nKatze")
    detector(one_cat().T)
    cli(*ADAPT, "--labels", "l.txt")
    assert found(model="out.nnm") == [("Katze", [72, 16, 120, 48])]
    with pytest.warns(NnapiWarning, match="class names .* are damaged"):
        read_metadata(detector(one_cat().T, {"meta.txt": "{'stride': 32, 'names': 5}"}))


def test_an_ambiguous_head_needs_its_layout_or_its_names():
    rows = predictions("v5", 50, objects=20)
    detector(rows)
    assert cli_json(*RUN)["answers"] == []
    for command in ((*RUN, "--show", "detections"), ADAPT):
        assert "an objectness and 3 classes, or 4 classes" in words(cli(*command, status=1).stderr)
    labels = expected(rows, "v5")[:, 4].tolist()
    assert [label for label, _ in found("--yolo-layout", "v5")] == labels
    detector(rows, {"meta.txt": str({"stride": 32, "names": NAMES})})
    assert [label for label, _ in found("--show", "detections")] == [NAMES[n] for n in labels]


@pytest.mark.parametrize(
    "columns, change, cause",
    [
        (slice(2, 4), lambda rows: np.log(rows[:, 2:4] / 64), "offsets from anchors"),
        (slice(2, 4), lambda rows: rows[:, :2] + rows[:, 2:4], "are corners"),
        (slice(5, 7), lambda rows: rows[:, :2], "not all scores"),
        (slice(5, 7), lambda rows: rows[:, :2] / WIDTH, "keypoints or angles"),
    ],
)
def test_other_heads_are_not_decoded(columns, change, cause):
    rows = one_cat()
    rows[:, columns] = change(rows)
    detector(rows.T)
    assert cli_json(*RUN)["answers"] == []
    for command in ((*RUN, "--show", "detections"), ADAPT):
        assert cause in words(cli(*command, status=1).stderr)


def test_the_tables_of_yolov10_and_openvino_are_finished_detections():
    rows = np.zeros((300, 6))
    rows[0] = 36, 24, 60, 40, 0.9, 2
    detector(rows)
    named = "--show", "detections", "--columns"  # these lone boxes fit as sizes too
    assert found(*named, "x1,y1,x2,y2,score,class") == [(2, [72, 24, 120, 40])]
    detector(rows, {"meta.txt": str({"stride": 32, "names": NAMES, "task": "detect"})})
    assert found() == [("cat", [72, 16, 120, 48])]
    rows = np.zeros((1, 100, 7))
    rows[0, 0], rows[0, 1, 0] = (0, 2, 0.9, 0.25, 0.5, 0.5, 0.75), -1
    detector(rows)
    assert found(*named, "_,class,score,x1,y1,x2,y2") == [(2, [48, 32, 96, 48])]


def test_adapt_mentions_the_decoding_and_checks_its_options():
    model = detector(one_cat().T)
    assert "--decode-yolo" in cli(*ADAPT[:3], "--feature-level", 3).stdout
    assert "--decode-yolo" not in cli(*ADAPT).stdout
    assert "needs --decode-yolo" in words(cli(*ADAPT[:3], "--min-score", 0.5, status=2).stderr)
    assert "must be above 0" in words(cli(*ADAPT, "--max-overlap", 0, status=2).stderr)
    again = cli("adapt", "out.nnm", "again.nnm", "--decode-yolo", status=1)
    assert "has 4 outputs" in words(again.stderr)
    with pytest.raises(BadData, match="without decode_yolo"):
        nncli.adapt(model, feature_level=3, max_detections=5)
    with pytest.raises(BadData, match="must be v5 or v8"):
        nncli.adapt(model, decode_yolo=True, yolo_layout="v3")


def test_the_decoding_is_added_after_quantizing():
    model = nncli.adapt(detector(one_cat().T), decode_yolo=True).model
    with pytest.raises(BadData, match="ends in YOLO's decoding"):
        nncli.quantize(model, [np.zeros(INPUT, "f4")])
