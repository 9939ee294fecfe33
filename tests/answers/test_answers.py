import csv
from pathlib import Path

import numpy as np
import pytest

import nncli
from nncli import OperandType
from nncli.answers.maps import read_mask
from nncli.errors import NnapiWarning
from nncli.tensors.metadata import read_metadata
from tests.answers import models
from tests.answers.models import SIDE, answering, labelled, metadata_of
from tests.cli.harness import cli, cli_json, words

Image = pytest.importorskip("PIL.Image")

RUN = ("run", "model.nnm", "-d", "nnapi-reference")
ON_PHOTO = (*RUN, "-i", "photos/a.png")
WIDTH, HEIGHT, GREY = 600, 300, (51, 51, 51)
LABELS = {"l.txt": "background\ncat\ndog"}
DETECTOR = {
    "boxes": [[[0.5, 0.25, 1, 0.75], [0, 0, 0.1, 0.1], [0, 0, 1, 1]]],
    "scores": [[0.9, 0.2, 0.8]],
    "classes": [[1.0, 2, 2]],
    "count": [2.0],
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    Path("l.txt").write_text(LABELS["l.txt"])
    Image.new("RGB", (WIDTH, HEIGHT), GREY).save("photos/a.png")


def answer(*arguments):
    (only,) = cli_json(*ON_PHOTO, *arguments)["answers"]
    return only


def marked(path="out.png"):
    """Where the photo has been drawn on."""
    return (np.asarray(Image.open(path))[:HEIGHT, :WIDTH] != GREY).any(axis=-1)


def test_labels_come_from_the_metadata_unless_a_file_is_given():
    answering(metadata_of(outputs=[labelled("l.txt")]), LABELS, y=[[0.1, 0.7, 0.2]])
    assert "0.7000 cat (class 1)" in words(cli(*ON_PHOTO).stdout)
    Path("config.json").write_text('{"id2label": {"0": "a", "1": "Katze", "2": "c"}}')
    assert "Katze" in cli(*ON_PHOTO, "--labels", "config.json").stdout
    assert "[[0.1, 0.7, 0.2]]" in cli(*ON_PHOTO, "--show", "values").stdout


def test_packed_labels_keep_their_places_whatever_ends_the_lines():
    packed = {"l.txt": "\ufeffa\u2028b\r\r\ncat\r\ndog\n\n"}
    answering(metadata_of(outputs=[labelled("l.txt")]), packed, y=[[0.1, 0.7, 0.2]])
    assert "0.7000 cat (class 1)" in words(cli(*ON_PHOTO).stdout)


def test_damaged_metadata_is_ignored(recwarn):
    whole = metadata_of([models.normalized(1, 2)], [labelled("l.txt")])
    answering(whole, LABELS, y=[[1.0]])
    model = nncli.load("model.nnm")
    for position in range(len(whole)):
        damaged = whole[:position] + b"\xfe" + whole[position + 1 :]
        object.__setattr__(model.source.metadata[0], "content", damaged)
        assert read_metadata(model).outputs.keys() <= {"y"}
    assert "metadata is damaged" in str(recwarn.pop(NnapiWarning).message)


def test_detections_are_in_the_photos_pixels_and_are_drawn():
    answering(**DETECTOR)
    assert cli_json(*ON_PHOTO)["answers"] == []
    named = "--show", "detections", "--labels", "l.txt"
    shown = words(cli(*ON_PHOTO, *named, "-o", "out.png").stdout)
    assert "cat 0.90 [150, 150, 450, 300] 1 more scored below --min-score 0.3" in shown
    assert marked()[225, [149, 150, 300, 450, 451]].tolist() == [False, True, False, True, False]

    assert answer(*named, "--resize", "crop")["detections"][0]["box"] == [225, 150, 375, 300]
    assert answer(*named, "--coordinates", "xy")["detections"][0]["box"] == [300, 75, 600, 225]
    assert [d["label"] for d in answer(*named, "--min-score", 0)["detections"]] == ["cat", "dog"]


def test_a_detector_that_its_metadata_describes():
    described = [{0: "score"}, models.centred_boxes_in_pixels(), labelled("l.txt", "category")]
    answering(metadata_of(outputs=described), LABELS, s=[[0.5]], b=[[[8.0, 4, 8, 4]]], c=[[2]])
    expected = {"class": 2, "label": "dog", "score": 0.5, "box": [150, 37.5, 450, 112.5]}
    assert answer()["detections"] == [expected]


def test_one_table_of_detections():
    answering(y=[[[4, 8, 12, 16, 0.5, 2]]])
    (found,) = answer("--show", "detections")["detections"]
    assert (found["class"], found["box"]) == (2, [150, 150, 450, 300])


def test_a_model_that_ends_in_detection_postprocessing_needs_no_option():
    builder = nncli.Builder()
    builder.input("x", OperandType.TENSOR_FLOAT32, [1, SIDE, SIDE, 3])
    scores, boxes, classes, count = builder.add_many(
        "DETECTION_POSTPROCESSING",
        builder.constant([[[0, 0.1, 0.1, 0.75]]]),
        builder.constant(np.zeros((1, 1, 4))),
        builder.constant([[0.5, 0.5, 0.5, 0.25]]),
        outputs=[
            nncli.tensor(t)
            for t in [OperandType.TENSOR_FLOAT32] * 2 + [OperandType.TENSOR_INT32] * 2
        ],
        **{f"scale_{axis}": 1.0 for axis in "yxhw"},
        max_detections=2,
        score_threshold=0.5,
        iou_threshold=0.5,
    )
    nncli.save(builder.model(count, classes, scores, boxes), "model.nnm")
    assert "dog 0.75 [225, 75, 375, 225]" in words(cli(*ON_PHOTO, "--labels", "l.txt").stdout)


LEFT_QUARTER = np.tile(np.arange(SIDE) < SIDE // 4, (1, SIDE, 1))
ONE_HOT = np.eye(3)[LEFT_QUARTER.astype(int)]


@pytest.mark.parametrize(
    ("output", "options", "label"),
    [
        (LEFT_QUARTER.astype(int), [], ""),
        (ONE_HOT, ["--labels", "l.txt"], "cat"),
        (ONE_HOT.transpose(0, 3, 1, 2), ["--labels", "l.txt"], "cat"),
        (ONE_HOT, ["--show", "y=mask"], ""),
        (LEFT_QUARTER[..., None] * 0.8, ["--show", "mask"], "foreground"),
        (LEFT_QUARTER[:, None] * 5.2 - 5, ["--show", "mask"], "foreground"),
    ],
)
def test_masks(output, options, label):
    answering(y=output)
    assert answer(*options, "-o", "out.png")["classes"][1] == {
        "class": 1,
        "label": label,
        "share": 0.25,
    }
    assert np.array_equal(marked(), np.tile(np.arange(WIDTH) < WIDTH // 4, (HEIGHT, 1)))
    assert Image.open("out.png").width > WIDTH  # the legend


def test_keypoints():
    answering(y=np.array([[[[0.5, 0.25, 0.9]] + [[0.1, 0.1, 0.1]] * 16]]))
    nose = answer("-o", "out.png")["keypoints"][0]
    assert (nose["label"], nose["x"], nose["y"]) == ("nose", 150, 150)
    assert marked()[150, 150] and not marked()[30, 60]

    answering(y=[[4.0, 8, -3, 12, 4, 1]])
    refusal = cli(*ON_PHOTO, "--show", "keypoints", status=1)
    assert "--coordinates" in refusal.stderr
    points = answer("--show", "keypoints", "--coordinates", "xyz")["keypoints"]
    assert [(point["x"], point["y"]) for point in points] == [(150, 150), (450, 75)]


@pytest.mark.parametrize("scaling", [[], ["--std", 1], ["--mean", 127.5, "--std", 127.5]])
@pytest.mark.parametrize("shape", [(1, SIDE, SIDE, 3), (1, 3, SIDE, SIDE)])
def test_an_image_comes_back_as_it_went_in(shape, scaling):
    pixels = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE, 3), np.uint8)
    Image.fromarray(pixels).save("photos/a.png")
    answering(shape=shape, y=None)
    cli(*ON_PHOTO, *scaling, "-o", "out.png")
    assert np.array_equal(Image.open("out.png"), pixels)


@pytest.mark.parametrize(
    ("outputs", "arguments", "status", "cause"),
    [
        ({"y": np.ones((1, 9, 9, 5))}, ["-o", "out.png"], 1, "name it with --show"),
        ({"y": None, "z": None}, ["-o", "out.png"], 1, "choose one with NAME=FILE"),
        ({"y": None}, ["-o", "photos/a.png"], 1, "which the command reads"),
        ({"y": [[1.0, 2]]}, ["--show", "mask"], 1, "a mask needs a height"),
        ({"y": [[1.0, 2]]}, ["--show", "detections"], 1, "not finished detections"),
        ({"y": None}, ["--show", "z=mask"], 1, 'no output "z"'),
        ({"y": None}, ["--show", "boxes"], 2, "does not end in classes"),
    ],
)
def test_refusals(outputs, arguments, status, cause):
    answering(**outputs)
    assert cause in words(cli(*ON_PHOTO, *arguments, status=status).stderr)
    assert not Path("out.png").exists()


def test_each_draws_every_photo_and_again_when_the_options_change():
    answering(**DETECTOR)
    each = (*RUN, "--each", "photos", "-o", "out", "--show", "detections", "--labels", "l.txt")

    def run(*arguments):
        resumed = cli_json(*each, *arguments)["resumed"]
        (row,) = csv.DictReader(Path("out/summary.csv").read_text().splitlines())
        return resumed, row["answer"]

    assert run("--pictures") == (0, "cat 0.90")
    assert marked("out/a.png.png")[225, 150]
    assert run("--pictures") == (1, "cat 0.90")
    assert run("--min-score", 0.1) == (0, "cat 0.90; dog 0.20")
    assert not Path("out/a.png.png").exists()


def test_sound_is_resampled_to_the_rate_in_the_metadata_and_run_in_windows():
    soundfile = pytest.importorskip("soundfile")
    answering(metadata_of([models.sampled(8000)]), shape=(1, 800), y=None)
    tone = np.sin(2 * np.pi * 440 * np.arange(8820) / 44100)
    soundfile.write("a.wav", np.stack([tone, 0 * tone], axis=1), 44100, "PCM_24")
    shown = words(cli(*RUN, "-i", "a.wav", "-o", "y.npy").stdout)
    assert "clip's 0.2 s in 2 windows of 0.1 s, 2 channels averaged, resampled from 44,100" in shown
    expected = np.sin(2 * np.pi * 440 * np.arange(1600) / 8000) / 2
    assert np.load("y.npy").shape == (2, 1, 800)
    np.testing.assert_allclose(np.load("y.npy").ravel()[80:-80], expected[80:-80], atol=1e-3)


@pytest.mark.parametrize(
    ("model", "given", "expected"),
    [
        ("coco_ssd_mobilenet_v1_quant", "cat.bmp", "cat 0.72"),
        ("mobilenet_v1_0.25_224_metadata", "parrot.jpg", "macaw (class 89)"),
        ("yamnet", "speech.wav", "0.9180 Speech"),
    ],
)
def test_published_models(shared, model, given, expected):
    pytest.importorskip("ai_edge_litert")
    if given.endswith(".wav"):
        pytest.importorskip("soundfile")
    path, file = shared / f"models/{model}.tflite", shared / "inputs" / given
    shown = cli("run", path, "-i", file, "-d", "nnapi-reference", "-d", "litert-cpu").stdout
    assert expected in words(shown)


@pytest.mark.parametrize(("label", "drawn_as"), [("猫", "class 1"), ("café", "cafe")])
def test_a_label_that_the_font_lacks_is_drawn_legibly(label, drawn_as):
    from nncli.answers.drawing import draw

    def picture(name):
        return draw([read_mask("m", np.ones((8, 8, 1), int), ["", name])], None, ".png")

    assert picture(label) == picture(drawn_as) != picture("dog")
