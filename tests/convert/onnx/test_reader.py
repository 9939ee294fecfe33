"""Files as users have them: edges, sizes, external data, and damage."""

import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import nncli
from nncli.errors import BadData, NnapiError, ProblemsFound
from tests.convert.onnx.harness import agrees, convert, make, random, run, run_source, types

WEIGHTS = random(40, 30)


def dense():
    return make("(float[batch,40] x) => (float[batch,30] y)", "y = MatMul(x, w)", w=WEIGHTS)


def save_with_data(folder, **entries):
    """Saves the model with its weights in another file, and changes what it says of that file."""
    folder.mkdir(exist_ok=True)
    path, model = folder / "model.onnx", dense()
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())
    return path


def test_without_onnx_runtime_the_run_computes_what_it_would_fold(tmp_path, monkeypatch):
    source = make(
        "(float[3] x) => (float[3] y)",
        "sums = CumSum(steps, axis)  y = Add(x, sums)",
        steps=[1.0, 2.0, 3.0],
        axis=0,
    )
    assert types(convert(tmp_path, source)) == ["ADD"]
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delitem(sys.modules, "nncli.convert.onnx.engine")
    compiled = nncli.compile(convert(tmp_path, source), ["nnapi-reference"])
    assert compiled.run([[10, 20, 30]])["y"].tolist() == [11, 23, 36]


@pytest.mark.parametrize("name", ["sums", "flat", "flatten"])
@pytest.mark.parametrize("cut", ["start_at", "end_at"])
def test_no_cut_takes_clamped_values_for_those_before_a_fused_clamp(name, cut, tmp_path):
    source = make(
        "(float[1,2,3,3] x) => (float[1,18] y)",
        "[conv] sums = Conv(x, w)  [flatten] flat = Flatten(sums)"
        "  [relu] high = Relu(flat)  y = Neg(high)",
        w=random(2, 2, 1, 1),
    )
    model, x = convert(tmp_path, source), random(1, 2, 3, 3)
    with pytest.raises(BadData, match=f'no tensor "{name}"'):
        nncli.adapt(model, **{cut: [name]})
    (high,) = run(nncli.adapt(model, end_at=["relu"]).model, [x])
    np.testing.assert_allclose(-high, run_source(source, {"x": x})[0], atol=1e-6)


@pytest.mark.parametrize("follower", ["Relu(sums)", "Add(sums, shift)"])
def test_an_unnamed_node_does_not_pass_for_its_tensor_once_that_is_fused(follower, tmp_path):
    body = f"sums = Conv(x, w)  y = {follower}"
    source = make("(float[1,2,3,3] x) => (float[] y)", body, w=random(2, 2, 1, 1), shift=[1.0])
    with pytest.raises(BadData, match='no tensor "sums"'):
        nncli.adapt(convert(tmp_path, source), end_at=["sums"])


def test_a_cut_takes_the_tensor_in_the_layout_of_the_file(tmp_path):
    body = "doubled = Add(x, x)  y = Conv(doubled, w)"
    source = make("(float[1,3,3,3] x) => (float[] y)", body, w=random(2, 3, 1, 1))
    part, x = nncli.adapt(convert(tmp_path, source), end_at=["doubled"]), random(1, 3, 3, 3)
    np.testing.assert_array_equal(run(part.model, [x])[0], 2 * x)


def test_outputs_that_are_inputs_constants_or_repeats(tmp_path):
    source = make(
        "(int64[2] i, float[3] x, bool unused) => "
        "(float[3] a, int64[2] j, float[3] b, float[3] c, int64[1] s, float[0] e, float k)",
        "b = Relu(x)  a = Identity(b)  j = Identity(i)  c = Identity(x)  s = Shape(x)"
        "  e = Identity(empty)  k = Constant<value_float=2.0>()",
        empty=np.zeros(0, np.float32),
    )
    agrees(tmp_path, source)


def test_a_converted_model_survives_its_own_file(tmp_path):
    source = make(
        "(int64[2] i) => (float[] y)", "g = Gather(w, i)  y = Celu<alpha=-1.0>(g)", w=WEIGHTS
    )
    nncli.save(convert(tmp_path, source), tmp_path / "model.nnm")
    inputs = {"i": np.array([3, -1])}
    np.testing.assert_array_equal(
        run(nncli.load(tmp_path / "model.nnm"), inputs), run_source(source, inputs)
    )


def test_strict_lists_every_extension_operation(tmp_path):
    source = make("(float[3] x) => (float[3] y)", "a = Erf(x)  b = Relu(a)  y = Cos(b)")
    with pytest.raises(ProblemsFound) as caught:
        convert(tmp_path, source, strict=True)
    assert [p.message for p in caught.value.problems] == ["NNAPI has no Erf", "NNAPI has no Cos"]


def test_input_shapes_fix_dynamic_sizes(tmp_path):
    model = convert(tmp_path, dense(), input_shapes={"x": [5, 40]})
    assert [o.shape for o in model.main.select(model.main.outputs)] == [(5, 30)]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [({"x": [5, 41]}, r"\[5,41\], but the model takes \[\?,40\]"), ({"z": [1]}, 'no input "z"')],
)
def test_wrong_input_shapes(tmp_path, shapes, message):
    with pytest.raises(BadData, match=message):
        convert(tmp_path, dense(), input_shapes=shapes)


def test_an_output_declared_with_the_traced_size_is_still_dynamic(tmp_path):
    agrees(tmp_path, make("(float[n,4] x) => (float[1,4] y)", "y = Relu(x)"))


def test_a_result_sized_by_data_may_be_empty(tmp_path):
    body = "k = Greater(x, top)  c = Compress(x, k)  y = Max(c, top)"
    agrees(tmp_path, make("(float[5] x) => (float[] y)", body, top=9.0))


def test_an_operation_that_only_the_engine_knows(tmp_path):
    source = make("(float[3,3] x) => (float[] y)", "g = com.microsoft.Inverse(x)  y = Relu(g)")
    assert types(agrees(tmp_path, source)) == ["ai.onnx:com.microsoft.Inverse", "RELU"]


def test_an_operation_that_nothing_knows_converts_and_is_named(tmp_path):
    model = convert(
        tmp_path, make("(float[2] x) => (float[2] y)", "g = my.ops.Relu(x)  y = Neg(g)")
    )
    assert nncli.validate(model).valid
    with pytest.raises(ProblemsFound, match=r"my\.ops\.Relu"):
        run(model, [[1, 2]])


def test_sequences_pass_between_sessions(tmp_path):
    body = """s = SplitToSequence(x)  a = SequenceAt(s, zero)  r = Relu(a)
        t = SequenceInsert(s, r)  y = ConcatFromSequence<axis=0>(t)"""
    source = make("(float[2,3] x) => (float[] y)", body, zero=0)
    assert "RELU" in types(agrees(tmp_path, source))


def test_strings_cannot_be_inputs(tmp_path):
    with pytest.raises(BadData, match='input "x" has type string'):
        convert(tmp_path, make("(string[2] x) => (string[2] y)", "y = Identity(x)"))


def with_functions(*bodies):
    model = make("(float[3] x) => (float[3] y)", "y = my.ops.F0(x)")
    for number, body in enumerate(bodies):
        header = '<domain: "my.ops", opset_import: ["" : 18, "my.ops" : 1]>'
        model.functions.append(
            onnx.parser.parse_function(f"{header} F{number} (a) => (b) {{{body}}}")
        )
    return model


def test_functions_are_inlined(tmp_path):
    source = with_functions("t = my.ops.F1(a)  b = Neg(t)", "b = Relu(a)")
    assert types(agrees(tmp_path, source)) == ["RELU", "NEG"]


def test_functions_without_end_are_refused(tmp_path):
    doubling = [f"t = my.ops.F{n}(a)  b = my.ops.F{n}(t)" for n in range(1, 41)]
    with pytest.raises(BadData, match="expand to more than"):
        convert(tmp_path, with_functions(*doubling, "b = Neg(a)"))
    with pytest.raises(BadData, match="in a circle"):
        convert(tmp_path, with_functions("b = my.ops.F0(a)"))


def test_sparse_weights(tmp_path):
    source = make("(float[2,3] x) => (float[2,3] y)", "y = Add(x, w)")
    values, indices = (
        numpy_helper.from_array(random(2), "w"),
        numpy_helper.from_array(np.array([1, 5])),
    )
    source.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    agrees(tmp_path, source)


def test_a_huge_constant_is_not_made_while_importing(tmp_path):
    body = "c = ConstantOfShape(s)  y = Add(x, c)"
    assert types(convert(tmp_path, make("(float[1] x) => (float[] y)", body, s=[2**29]))) == [
        "FILL",
        "ADD",
    ]
    with pytest.raises(BadData, match="the limit is"):
        convert(tmp_path, make("(float[1] x) => (float[] y)", body, s=[2**31, 2**31, 4]))


def test_external_data(tmp_path):
    x = random(2, 40)
    np.testing.assert_allclose(
        run(nncli.load(save_with_data(tmp_path)), [x])[0], x @ WEIGHTS, atol=1e-5
    )


def link(path, target):
    try:
        path.symlink_to(target)
    except OSError:
        pytest.skip("this system does not allow symbolic links")


def test_external_data_as_a_download_cache_links_it(tmp_path):
    blobs, snapshot = save_with_data(tmp_path / "blobs").parent, tmp_path / "snapshot"
    snapshot.mkdir()
    link(snapshot / "model.onnx", (blobs / "model.onnx").rename(blobs / "1"))
    link(snapshot / "weights.bin", (blobs / "weights.bin").rename(blobs / "2"))
    assert types(nncli.load(snapshot / "model.onnx")) == ["FULLY_CONNECTED"]


def test_a_linked_model_reads_the_data_beside_the_link(tmp_path):
    """The folder that it links into has a file of the same name."""
    target, here = save_with_data(tmp_path / "elsewhere"), tmp_path / "here"
    here.mkdir()
    link(here / "model.onnx", target)
    (here / "weights.bin").write_bytes((2 * WEIGHTS).tobytes())
    compiled = nncli.compile(nncli.load(here / "model.onnx"), cache=False)
    for x in random(1, 40), random(3, 40):
        np.testing.assert_allclose(compiled.run([x])["y"], x @ (2 * WEIGHTS), atol=1e-5)


@pytest.mark.parametrize("content", [b"", (2 * WEIGHTS).tobytes()], ids=["emptied", "rewritten"])
def test_a_loaded_model_does_not_change_with_its_files(tmp_path, content):
    path = save_with_data(tmp_path)
    model = nncli.load(path)
    compiled = nncli.compile(model, cache=False)
    compiled.run([random(1, 40)])
    for file in path, tmp_path / "weights.bin":
        file.write_bytes(content)
    for each in compiled, nncli.compile(model, cache=False):
        for x in random(1, 40), random(5, 40):
            np.testing.assert_allclose(each.run([x])["y"], x @ WEIGHTS, atol=1e-5)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_must_stay_inside_the_folder(tmp_path, way):
    outside = tmp_path / "outside.bin"
    outside.write_bytes(WEIGHTS.tobytes())
    location = {"relative": "../outside.bin", "absolute": str(outside), "link": "link.bin"}[way]
    path = save_with_data(tmp_path / "model", location=location)
    if way == "link":
        link(path.parent / location, outside)
    with pytest.raises(BadData, match="not inside the model's folder"):
        nncli.load(path)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent.bin"}, "external data absent.bin: "),
        ({"location": "."}, "not a regular file"),
        ({"offset": "8"}, "which has only 4,800"),
        ({"offset": "-8"}, "which has only 4,800"),
        ({"offset": "x"}, "damaged offset"),
        ({"length": "12"}, "has 12 bytes, but takes 4,800"),
    ],
)
def test_damaged_external_data(tmp_path, entries, message):
    with pytest.raises(BadData, match=message):
        nncli.load(save_with_data(tmp_path, **entries))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (dense().SerializeToString()[:-200], "truncated"),
        (make("(float x) => (float y)", "y = Neg(x)", 999).SerializeToString(), "opset 999"),
        (make("(float x) => (float y)", "y = Neg(z)").SerializeToString(), 'needs "z"'),
        (make("(float x) => (float y)", "y = Add(x)").SerializeToString(), 'Add "y" is malformed'),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_file_that_is_no_model(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(BadData, match=message):
        nncli.load(tmp_path / "model.onnx")


@pytest.mark.parametrize("count", [400, pytest.param(20_000, marks=pytest.mark.slow)])
def test_any_damage_gives_a_model_or_a_short_error(tmp_path, count):
    intact = make(
        "(float[n,2,4,4] x) => (float[] y)",
        """q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        c = Conv<pads=[1,1,1,1], strides=[1,1], group=1>(d, w)
        b = BatchNormalization(c, v, v, v, v)
        p = MaxPool<kernel_shape=[2,2]>(b)  t = Transpose<perm=[0,1,3,2]>(p)  h = Shape(t)
        k = Slice(h, i, j)  l = Concat<axis=0>(k, m)  r = Reshape(t, l)
        e = Erf(r)  y = Softmax(e)""",
        12,
        s=0.1,
        z=np.uint8(3),
        w=random(2, 2, 1, 1),
        v=[1.0, 2.0],
        i=[0],
        j=[1],
        m=[-1],
    ).SerializeToString()
    rng, path, refusals = np.random.default_rng(0), tmp_path / "model.onnx", 0
    for _ in range(count):
        damaged = bytearray(intact)
        damaged[rng.integers(len(intact))] = rng.choice([0, 1, 2, 7, 127, rng.integers(256)])
        path.write_bytes(damaged)
        try:
            assert nncli.validate(nncli.load(path)).valid
        except NnapiError as error:
            assert len(error.message) < 600 and "a bug in nncli" not in error.message
            refusals += 1
    assert 0 < refusals < count
