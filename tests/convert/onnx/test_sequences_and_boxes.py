"""Recurrent layers and suppression, from ONNX to every way of running them."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import nncli
from nncli.devices.quiet import quiet
from tests.compiler.harness import check_runs
from tests.convert.onnx.harness import agrees, convert, make, random, run_source, types

pytestmark = pytest.mark.filterwarnings("ignore::nncli.errors.NnapiWarning")

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def check(folder, source, runs, expect=run_source):
    """On the reference, on cpu-jit, and as a TFLite file that LiteRT resizes."""
    model = convert(folder, source)
    compiled = [nncli.compile(model, [name]) for name in ("nnapi-reference", "cpu-jit")]
    nncli.save(model, folder / "model.tflite")
    for inputs in runs:
        results = [each.run(inputs).values() for each in compiled]
        results.append(resized_outputs(folder / "model.tflite", inputs))
        for outputs in results:
            for actual, expected in zip(outputs, expect(source, inputs), strict=True):
                np.testing.assert_allclose(actual, expected, 1e-4, 1e-5, strict=True)
    return model


def resized_outputs(path, inputs):
    with quiet():
        interpreter = Interpreter(str(path))
        indexes = [details["index"] for details in interpreter.get_input_details()]
        for index, array in zip(indexes, inputs.values(), strict=True):
            interpreter.resize_tensor_input(index, array.shape)
        interpreter.allocate_tensors()
        for index, array in zip(indexes, inputs.values(), strict=True):
            interpreter.set_tensor(index, array)
        interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def layer(op, inputs, arguments, attributes="", outputs="y, h", direction="bidirectional"):
    sides, rows = 1 + (direction == "bidirectional"), 5 * GATES[op]
    results = ", ".join(f"float[] {name}" for name in outputs.split(", ") if name != '""')
    return make(
        f"({inputs}) => ({results})",
        f'{outputs} = {op}<hidden_size=5, direction="{direction}"{attributes}>'
        f"(x, w, r, b{arguments})",
        w=random(sides, rows, 3),
        r=random(sides, rows, 5) / 2,
        b=random(sides, 2 * rows),
    )


@pytest.mark.parametrize("outputs", ["y, h", '"", h', "y"])
@pytest.mark.parametrize(
    "attributes",
    [
        "",
        ", linear_before_reset=1",
        ', clip=0.7, activations=["Tanh", "Relu", "Sigmoid", "Sigmoid"]',
    ],
)
def test_a_gru_takes_any_length_and_batch(tmp_path, attributes, outputs):
    source = layer("GRU", "float[t,n,3] x, float[2,n,5] s", ', "", s', attributes, outputs)
    runs = [{"x": random(t, n, 3), "s": random(2, n, 5)} for t, n in [(1, 1), (7, 3), (70, 2)]]
    check(tmp_path, source, runs)


@pytest.mark.parametrize("direction", ["forward", "reverse"])
@pytest.mark.parametrize("steps", [1, 5, 40])
def test_a_fixed_gru_is_a_loop_in_tflite_only_if_it_is_long(tmp_path, steps, direction):
    source = layer("GRU", f"float[{steps},2,3] x", "", direction=direction)
    inputs = {"x": random(steps, 2, 3)}
    model = check(tmp_path, source, [inputs])
    assert ("WHILE" in types(nncli.load(tmp_path / "model.tflite"))) == (steps == 40)

    adapted = nncli.adapt(model, feature_level=3).model
    assert all(isinstance(each.type, str) for each in adapted.main.operations)
    outputs = nncli.compile(adapted, ["nnapi-reference"]).run(inputs).values()
    for actual, expected in zip(outputs, run_source(source, inputs), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5)


@pytest.mark.parametrize("op", GATES)
def test_each_sequence_may_have_its_own_length(tmp_path, op):
    outputs = "y, h, c" if op == "LSTM" else "y, h"
    source = layer(op, "float[t,n,3] x, int32[n] l, float[2,n,5] s", ", l, s", "", outputs)
    runs = []
    for steps, lengths in (1, [1]), (6, [6, 0, 3, 1]), (4, [2, 2]):
        x = random(steps, len(lengths), 3)
        x[np.arange(steps)[:, None] >= lengths] = np.nan
        runs.append({"x": x, "l": np.int32(lengths), "s": random(2, len(lengths), 5)})
    check(tmp_path, source, runs)


@pytest.mark.parametrize("op", GATES)
def test_the_batch_may_come_first(tmp_path, op):
    """ONNX Runtime lacks this layout, so it gets the same layer with time first."""
    arguments = ", l, s"
    source = layer(op, "float[n,t,3] x, int32[n] l, float[n,2,5] s", arguments, ", layout=1")
    twin = layer(op, "float[t,n,3] x, int32[n] l, float[2,n,5] s", arguments)

    def expect(_, inputs):
        y, h = run_source(twin, inputs | {name: inputs[name].swapaxes(0, 1) for name in "xs"})
        return y.transpose(2, 0, 1, 3), h.swapaxes(0, 1)

    inputs = {"x": random(3, 4, 3), "l": np.int32([4, 1, 2]), "s": random(3, 2, 5)}
    check(tmp_path, source, [inputs], expect)


def contest(images, classes, count):
    """Whole numbers, so that scores are often equal, and overlaps often equal the threshold."""
    rng = np.random.default_rng(count)
    boxes, scores = (
        rng.integers(-1, 6, (images, count, 4)),
        rng.integers(-2, 3, (images, classes, count)),
    )
    return {"x": np.float32(boxes), "s": np.float32(scores)}


@pytest.mark.parametrize(
    ("limit", "overlap", "least", "centred"),
    [
        (2**63 - 1, 0.5, None, 0),
        (4, 0.25, 0.0, 1),
        (99, 0.0, 1.0, 0),
        (0, 0.5, 0.0, 0),
        (9, 1.0, 5.0, 0),
    ],
)
@pytest.mark.parametrize("sets", [("1", "1"), ("b", "3")], ids=["one set", "many"])
def test_suppression_keeps_the_boxes_of_onnx_runtime(
    tmp_path, sets, limit, overlap, least, centred
):
    images, classes = sets
    source = make(
        f"(float[{images},n,4] x, float[{images},{classes},n] s) => (int64[] y)",
        f"y = NonMaxSuppression<center_point_box={centred}>"
        f"(x, s, limit, overlap{', least' * (least is not None)})",
        limit=[limit],
        overlap=[overlap],
        least=[least or 0.0],
    )
    runs = [contest(2 if images == "b" else 1, int(classes), count) for count in (60, 1, 0, 7)]
    check(tmp_path, source, runs)


def guarded(body):
    """As torchvision's `batched_nms`, after a filter that may leave no box."""
    return make(
        "(float[n,4] x, float[n] s) => (int64[] y)",
        f"""m = Greater(s, zero)  found = NonZero(m)  rows = Transpose(found)
        b = GatherND(x, rows)  c = GatherND(s, rows)  size = Size(b)  is_empty = Equal(size, i0)
        y = If(is_empty) <
            then_branch = guard () => (int64[0] none) {{ none = Constant<value=int64[0] {{}}>() }},
            else_branch = main () => (int64[] kept) {{
                {body}  moved = Add(b, shift)  b3 = Unsqueeze(moved, v0)  c3 = Unsqueeze(c, two)
                triples = NonMaxSuppression(b3, c3, most, half)  kept = Gather<axis=1>(triples, i2)
            }}>""",
        zero=0.0,
        i0=0,
        i2=2,
        v0=[0],
        two=[0, 1],
        most=[99],
        half=[0.5],
    )


def filtered_runs():
    runs = [contest(1, 1, count) for count in (30, 1, 0, 5)]
    runs[-1]["s"][:] = 0
    return [{"x": run["x"][0], "s": run["s"][0, 0]} for run in runs]


def test_an_if_that_only_guards_against_no_boxes_is_dropped(tmp_path):
    model = check(tmp_path, guarded("shift = ReduceMax<keepdims=0>(b)"), filtered_runs())
    assert "IF" not in types(model)
    check_runs(model, [list(run.values()) for run in filtered_runs()], None)


def test_a_guard_stays_if_its_branch_would_fail_without_boxes(tmp_path):
    source = guarded("shift = Gather(b, i0)")
    for inputs in filtered_runs():
        model = agrees(tmp_path, source, inputs)
    assert "IF" in types(model)


def test_adapt_leaves_suppression(tmp_path):
    signature = "(float[1,9,4] x, float[1,2,9] s) => (int64[] y)"
    model = convert(tmp_path, make(signature, "y = NonMaxSuppression(x, s, n)", n=[3]))
    assert "nncli.extra:NON_MAX_SUPPRESSION" in types(nncli.adapt(model, feature_level=4).model)
