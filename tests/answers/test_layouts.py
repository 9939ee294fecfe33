"""An output's layout is read from the graph and the values, or asked for. It is never guessed."""

from pathlib import Path

import numpy as np
import pytest

import nncli
from nncli import OperandType
from tests.answers.models import answering
from tests.cli.harness import cli, cli_json, words

Image = pytest.importorskip("PIL.Image")

RUN = ("run", "model.nnm", "-d", "nnapi-reference", "-i", "a.png")
NCHW, NHWC, TALL = (1, 3, 64, 64), (1, 64, 64, 3), (1, 64, 32, 3)
BOXES = np.array([[4.0, 30, 20, 60], [10, 2, 28, 12]])
COLUMNS = dict(zip(("x1", "y1", "x2", "y2"), BOXES.T, strict=True)) | {
    "score": [0.75, 0.5],
    "class": [1, 2],
    "_": [0, 0],
    "cx": [12, 19],
    "cy": [45, 7],
    "w": [16, 18],
    "h": [30, 10],
}
FOUND = [(1, 0.75, [4, 30, 20, 60]), (2, 0.5, [10, 2, 28, 12])]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def model_of(shape, **outputs):
    """Saves a model with fixed outputs, and a photo of its input's size."""
    answering(shape=shape, **outputs)
    height, width = shape[2:] if shape[1] == 3 else shape[1:3]
    Image.new("RGB", (width, height), "grey").save("a.png")


def table(roles, unit=1):
    """The two detections, with positions in pixels or in units of `unit` pixels."""
    scaled = [
        np.divide(COLUMNS[r], 1 if r in ("score", "class") else unit) for r in roles.split(",")
    ]
    return np.stack(scaled, -1)[None]


def answer(*arguments):
    (only,) = cli_json(*RUN, *arguments)["answers"]
    return only


def detections(*arguments):
    found = answer("--show", "detections", *arguments)["detections"]
    return [(each["class"], each["score"], each["box"]) for each in found]


def refusal(*arguments):
    return words(cli(*RUN, *arguments, status=1).stderr)


@pytest.mark.parametrize("unit", [1, 64])
@pytest.mark.parametrize(
    "roles",
    [
        "x1,y1,x2,y2,score,class",
        "x1,y1,x2,y2,class,score",
        "class,score,x1,y1,x2,y2",
        "score,class,x1,y1,x2,y2",
        "_,x1,y1,x2,y2,class,score",
        "_,class,score,x1,y1,x2,y2",
    ],
)
def test_a_tables_columns_are_found_from_its_values(roles, unit):
    rows = table(roles, unit)
    model_of(NCHW, y=np.hstack([rows, 0 * rows, 0 * rows - 1]))  # with both kinds of padding
    assert detections() == FOUND
    assert f"read as --columns {roles}" in words(cli(*RUN, "--show", "detections").stdout)


@pytest.mark.parametrize(
    ("shape", "outputs"),
    [
        (NCHW, {"a": BOXES, "b": [1, 2], "c": [0.75, 0.5]}),
        (NCHW, {"c": [[0.75], [0.5]], "b": [[1.0], [2]], "a": BOXES / 64}),
        (NCHW, {"dets": table("x1,y1,x2,y2,score"), "labels": [[1, 2]]}),
        (NCHW, {"a": table("cx,cy,w,h"), "b": [[1, 2]], "c": [[0.75, 0.5]]}),
        (NHWC, {"a": table("y1,x1,y2,x2", 64), "b": [[1.0, 2]], "c": [[0.75, 0.5]], "n": [2.0]}),
        (NHWC, {"detection_boxes": table("y1,x1,y2,x2"), "b": [[1.0, 2]], "c": [[0.75, 0.5]]}),
        (NHWC, {"boxes_xyxy": BOXES / 64, "b": [1.0, 2], "c": [0.75, 0.5]}),
        (NCHW, {"y": table("x1,x2,y1,y2,score,class")}),
        (TALL, {"a": BOXES, "b": [1.0, 2], "c": [0.75, 0.5]}),
        (TALL, {"y": table("y1,x1,y2,x2,score,class")}),
    ],
)
def test_the_order_of_a_box_is_found(shape, outputs):
    model_of(shape, **outputs)
    assert detections() == FOUND


@pytest.mark.parametrize(
    ("shape", "outputs", "option", "value"),
    [
        (NHWC, {"a": BOXES, "b": [1.0, 2], "c": [0.75, 0.5]}, "--coordinates", "xy"),
        (NHWC, {"y": table("_,y1,x1,y2,x2,score,class")}, "--coordinates", "yx"),
        (
            NCHW,
            {"detection_boxes": table("y1,x1,y2,x2", 64), "b": [[1.0, 2]], "c": [[0.75, 0.5]]},
            "--coordinates",
            "yx",
        ),
        (NHWC, {"a": BOXES / 64, "b": np.int32([1, 2]), "c": [0.75, 0.5]}, "--coordinates", "xy"),
        (NHWC, {"a": BOXES / 64, "b": [1.0, 2], "c": [0.75, 0.5]}, "--coordinates", "xy"),
        (NCHW, {"y": table("score,x1,y1,x2,y2,class")}, "--columns", "score,x1,y1,x2,y2,class"),
    ],
)
def test_where_two_readings_remain_an_option_settles_it(shape, outputs, option, value):
    model_of(shape, **outputs)
    assert option in refusal("--show", "detections")
    assert detections(option, value) == FOUND


def test_a_size_may_belong_to_a_centre_or_a_corner():
    model_of(NCHW, y=[[30, 30, 10, 8, 0.5, 2]])
    assert "cx,cy,w,h,score,class or x1,y1,w,h,score,class" in refusal("--show", "detections")
    assert detections("--columns", "cx,cy,w,h") == [(2, 0.5, [25, 26, 35, 34])]
    assert detections("--columns", "x1,y1,w,h") == [(2, 0.5, [30, 30, 40, 38])]


@pytest.mark.parametrize(
    ("name", "box", "found"),
    [
        ("boxes_cxcywh", [20, 24, 24, 32], [8, 8, 32, 40]),
        ("boxes_xywh", [4, 10, 30, 40], [4, 10, 34, 50]),  # as a centre, it would lie outside
        ("ltwh", [20, 24, 24, 32], [20, 24, 44, 56]),
        ("boxes_xyxy", [20, 24, 24, 32], [20, 24, 24, 32]),
    ],
)
def test_a_name_gives_the_form_of_a_box(name, box, found):
    model_of(NCHW, **{name: np.float32([box])}, b=[1], c=[0.75])
    assert detections() == [(1, 0.75, found)]
    assert "--columns" not in cli(*RUN, "--show", "detections").stderr


def test_xywh_may_mean_a_centre_or_a_corner():
    model_of(NCHW, boxes_xywh=[[20.0, 24, 24, 32]], b=[1], c=[0.75])
    assert "cx,cy,w,h,class,score or x1,y1,w,h" in refusal("--show", "detections")


def test_corners_that_also_fit_as_sizes_need_an_option():
    model_of(NCHW, a=[[32.0, 30, 50, 40]], b=[1], c=[0.75])
    message = refusal("--show", "detections")
    assert "[32, 30, 50, 40]" in message and "x1,y1,x2,y2,class,score or cx,cy,w,h" in message
    assert detections("--columns", "x1,y1,x2,y2") == [(1, 0.75, [32, 30, 50, 40])]
    assert detections("--columns", "cx,cy,w,h") == [(1, 0.75, [7, 10, 57, 50])]


def test_one_faint_box_that_fits_only_as_corners_decides():
    model_of(NCHW, a=[[32.0, 30, 50, 40], BOXES[0]], b=[1, 2], c=[0.75, 0.01])
    assert detections() == [(1, 0.75, [32, 30, 50, 40])]


def test_classes_that_are_all_0_are_not_taken_for_scores():
    model_of(NCHW, y=[[0.5, 4, 30, 20, 60, 0]])
    assert "score,x1,y1,x2,y2,class" in refusal("--show", "detections")
    model_of(NCHW, y=[[0, 0, 20, 60, 0.5, 0]])
    assert detections() == [(0, 0.5, [0, 0, 20, 60])]


def test_scores_that_are_whole_are_told_from_classes_by_name_or_type_or_not_at_all():
    for outputs in ({"scores": [1.0], "labels": [0.0]}, {"b": [1.0], "c": [0]}):
        model_of(NCHW, a=BOXES[:1], **outputs)
        assert detections() == [(0, 1, FOUND[0][2])]
    model_of(NCHW, a=BOXES[:1], b=[1.0], c=[0.0])
    assert "could be x1,y1,x2,y2,score,class or" in refusal("--show", "detections")


def test_a_table_of_padding_has_no_detections_and_columns_need_no_class():
    model_of(NHWC, y=np.zeros((1, 5, 7)))
    assert detections() == []
    model_of(NHWC, y=table("x1,y1,x2,y2,score"))
    assert answer("--columns", "x1,y1,x2,y2,score")["detections"][0]["box"] == FOUND[0][2]
    assert "names 6 columns, but there are 5" in refusal("--columns", "x1,y1,x2,y2,score,_")
    assert "is not a box" in cli(*RUN, "--columns", "x1,y1,w,y2", status=2).stderr


def segmenter(height, width, classes, *ending):
    """Every pixel is class 7. The input is not the map's shape, and so says nothing of it."""
    builder = nncli.Builder()
    x = builder.input("x", OperandType.TENSOR_FLOAT32, (1, 20, 20, 3))
    x = builder.add("RESIZE_BILINEAR", x, width=width, height=height)
    weights, bias = np.zeros((classes, 1, 1, 3)), np.eye(classes)[7]
    constants = builder.constant(weights), builder.constant(bias)
    y = builder.add("CONV_2D", x, *constants, padding=1)
    for name, arguments in ending:
        y = builder.add(name, y, **arguments)
    nncli.save(builder.model(y), "model.nnm")
    Image.new("RGB", (20, 20)).save("a.png")


@pytest.mark.parametrize("extents", [(12, 16, 150), (16, 12, 9), (9, 9, 9), (12, 9, 9), (9, 12, 9)])
@pytest.mark.parametrize("is_nchw", [False, True])
def test_the_graph_shows_a_masks_class_axis(extents, is_nchw):
    transposing = [("TRANSPOSE", {"perm": [0, 3, 1, 2]})] * is_nchw
    segmenter(*extents, *transposing, ("LOGISTIC", {}), ("SQUEEZE", {"axes": [0]}))
    assert answer("--show", "mask")["classes"] == [{"class": 7, "label": "", "share": 1}]


def test_labels_must_fit_the_classes_that_argmax_chose_from():
    segmenter(8, 8, 9, ("ARGMAX", {"axis": 3}))
    Path("l.txt").write_text("\n".join("abcdefghi"))
    assert answer("--labels", "l.txt")["classes"][0]["label"] == "h"
    Path("l.txt").write_text("\n".join("bcdefghi"))
    assert "8 labels for 9 classes" in refusal("--labels", "l.txt")


def scores(classes, height, width, best=9.0):
    return np.broadcast_to(best * np.eye(classes)[7, :, None, None], (1, classes, height, width))


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)])
@pytest.mark.parametrize(
    ("shape", "output", "options"),
    [
        (TALL, scores(40, 16, 8), []),  # the input's proportions
        (NHWC, scores(9, 9, 9, best=1), []),  # probabilities
        (NHWC, scores(10, 12, 16), ["--labels", "l.txt"]),
    ],
)
def test_without_the_graph_other_clues_show_it(shape, output, options, axes):
    Path("l.txt").write_text("\n".join("abcdefghij"))
    model_of(shape, y=output.transpose(axes))
    assert [(c["class"], c["share"]) for c in answer("--show", "mask", *options)["classes"]] == [
        (7, 1)
    ]


def test_proportions_alone_do_not_show_it():
    """Read with its classes last, this map would be square like the input."""
    model_of(NCHW, y=scores(8, 8, 16))
    assert answer("--show", "mask")["classes"] == [{"class": 7, "label": "", "share": 1}]
    model_of(NCHW, y=np.random.default_rng(0).normal(size=(1, 8, 8, 16)))
    assert "--output-layout nchw or" in refusal("--show", "mask")


def test_where_the_signs_disagree_the_layout_is_asked_for():
    Path("l.txt").write_text("\n".join("abcdefghi"))
    model_of(NHWC, y=scores(9, 9, 9))
    for options in (["--show", "mask"], ["--labels", "l.txt"]):
        assert "--output-layout nchw or" in refusal(*options)
    report = cli_json(*RUN, "--labels", "l.txt", "--output-layout", "nchw")
    assert report["answers"][0]["classes"] == [{"class": 7, "label": "h", "share": 1}]
    assert "top" not in report["outputs"]["y"]


def points(*arguments):
    return [[p["x"], p["y"]] for p in answer("--show", "keypoints", *arguments)["keypoints"]]


def test_keypoints():
    pairs = BOXES.reshape(4, 2)
    for shape, output in ((NCHW, pairs), (TALL, pairs[:, ::-1])):
        model_of(shape, y=output[None])
        assert points() == pairs.tolist()
    model_of(NHWC, y=pairs[None])
    assert "--coordinates" in refusal("--show", "keypoints")

    model_of(NHWC, y=pairs.T[None, :, :3])
    assert points("--coordinates", "xy") == pairs[:3].tolist()
    model_of(NHWC, y=pairs.T[None])
    assert "--output-layout" in refusal("--show", "keypoints", "--coordinates", "xy")
    assert points("--coordinates", "xy", "--output-layout", "nchw") == pairs.tolist()

    model_of(NCHW, y=np.tile([4, 30, 0.5], (1, 1, 17, 1)))  # only shaped like MoveNet's
    assert cli_json(*RUN)["answers"] == []
    assert points("--coordinates", "xys") == [[4, 30]] * 17


@pytest.mark.parametrize(
    "shape",
    [(1, 6, 20), (1, 84, 336), (1, 896, 16), (1, 20, 20), (300, 6), (1, 1, 84, 840), (1, 4, 8, 8)],
)
def test_raw_predictions_are_no_picture_and_nothing_is_written(shape):
    model_of(NCHW, y=np.ones(shape))
    assert "a picture cannot be drawn" in refusal("-o", "y.npy", "-o", "out.png")
    assert {path.name for path in Path().iterdir()} == {"a.png", "model.nnm"}


@pytest.mark.parametrize(
    ("shape", "size"),
    [((1, 64, 64), 64), ((1, 16, 16), 16), ((1, 3, 128, 128), 128), ((1, 64, 64, 4), 64)],
)
def test_depth_maps_and_enlargements_are_pictures(shape, size):
    model_of(NCHW, y=np.ones(shape))
    cli(*RUN, "-o", "out.png")
    assert Image.open("out.png").size == (size, size)


@pytest.mark.parametrize(
    ("model", "label"),
    [
        ("deeplabv3_float", "cat"),
        ("selfie_segmentation", "background"),
        ("movenet_single_pose_lightning_ptq", "nose"),
    ],
)
@pytest.mark.slow
def test_published_models_need_no_option(shared, model, label):
    pytest.importorskip("ai_edge_litert")
    assert (
        label
        in cli("run", shared / f"models/{model}.tflite", "-i", shared / "inputs/cat.bmp").stdout
    )
