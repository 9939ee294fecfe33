"""What a TFLite file carries besides its operators, through .nnm and back."""

import io
import warnings
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import nncli
from nncli import limits
from nncli.convert.tflite.format.parsing import parse
from nncli.convert.tflite.format.schema import operator_name
from nncli.errors import BadData, NnapiWarning
from nncli.model import OperandType, constant, tensor
from tests.cli.harness import cli, cli_json
from tests.tflite_files import (
    File,
    assert_agree,
    fed,
    flattening,
    floats,
    litert_outputs,
    one_operator,
    options,
    our_outputs,
    out,
    schema,
    variable,
)

F32, INT8 = OperandType.TENSOR_FLOAT32, OperandType.TENSOR_QUANT8_ASYMM_SIGNED


def through_nnm(path, **settings):
    """The bytes of the file that comes back, and the warnings on the way."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        nncli.save(nncli.load(path, **settings), path.with_name("model.nnm"))
        nncli.save(nncli.load(path.with_name("model.nnm")), path.with_name("model.json"))
        nncli.save(nncli.load(path.with_name("model.json")), path.with_name("again.tflite"))
    return path.with_name("again.tflite").read_bytes(), [str(each.message) for each in caught]


def sign(file, key, subgraph, inputs, outputs):
    inputs, outputs = (
        [schema.TensorMapT(name, subgraph.index(tensor)) for name, tensor in side.items()]
        for side in (inputs, outputs)
    )
    signature = schema.SignatureDefT(inputs, outputs, key, subgraph.number)
    file.model.signatureDefs = [*(file.model.signatureDefs or ()), signature]


def signed():
    """As TensorFlow writes it, with the tensors in another order than the signature's names."""
    file = File()
    b, a = file.main.takes(fed([1.0, 2], name="serving_b:0"), fed([10.0, 20], name="serving_a:0"))
    difference = file.main.add("SUB", [a, b], out(shape=[2], name="Call:1"), options("Sub"))
    total = file.main.add("ADD", [a, b], out(shape=[2], name="Call:0"), options("Add"))
    file.main.gives(difference, total)
    sign(file, "both", file.main, {"a": a, "b": b}, {"total": total, "difference": difference})
    return file


def two_signatures():
    file = signed()
    second = file.subgraph()
    (x,) = second.takes(out(shape=[1], shapeSignature=[-1], name="decode_x:0"))
    y = second.add("ADD", [x, 100.0], out(shape=[1], name="Other:0"), options("Add"))
    second.gives(y, second.add("NEG", [x], out(shape=[1])))
    sign(file, "decode", second, {"x": x}, {"y": y})
    return file


def test_both_names_of_an_input_work_and_output_keys_stay(tmp_path):
    compiled = nncli.compile(nncli.load(signed().save(tmp_path)), ["nnapi-reference"])
    outputs = compiled.run({"a": [10, 20], "serving_b:0": [1, 2]})
    assert {k: v.tolist() for k, v in outputs.items()} == {"Call:1": [9, 18], "Call:0": [11, 22]}
    with pytest.raises(BadData, match="given under both of its names"):
        compiled.run({"a": [10, 20], "serving_a:0": [1, 2]})


def test_signature_names_work_on_the_command_line(tmp_path):
    np.savez(tmp_path / "expected.npz", total=np.float32([11, 22]), difference=np.float32([9, 18]))
    run = "run", signed().save(tmp_path), "-i", "a=10,20", "-i", "b=1,2", "-d", "nnapi-reference"
    checks = "--expect", tmp_path / "expected.npz", "-o", f"total={tmp_path / 'total.npy'}"
    report = cli_json(*run, *checks)
    assert (report["passed"], list(report["outputs"])) == (True, ["Call:1", "Call:0"])
    assert np.load(tmp_path / "total.npy").tolist() == [11, 22]
    report = cli_json(*run, "--signature", "both")
    assert list(report["outputs"]) == ["difference", "total"]
    assert "other names: b for serving_b:0" in cli("inspect", run[1]).stdout


@pytest.mark.parametrize("signature", [None, "both"])
def test_a_signature_survives_beside_the_names_of_the_tensors(signature, tmp_path):
    content, warned = through_nnm(signed().save(tmp_path), signature=signature)
    interpreter = Interpreter(model_content=content)
    outputs = interpreter.get_signature_runner("both")(a=np.float32([5, 6]), b=np.float32([1, 2]))
    assert (outputs["total"].tolist(), outputs["difference"].tolist()) == ([6, 8], [4, 4])
    assert [d["name"] for d in interpreter.get_input_details()] == ["serving_b:0", "serving_a:0"]
    assert warned == []
    assert list(nncli.load(tmp_path / "model.nnm", signature="both").inputs) == ["b", "a"]


def test_another_signature_is_chosen_by_name(tmp_path):
    path = two_signatures().save(tmp_path)
    model = nncli.load(path, signature="decode", input_shapes={"x": [2]})
    assert (list(model.inputs), list(model.outputs)) == (["x"], ["y"])
    assert our_outputs(model, [[1, 2]])[0].tolist() == [101, 102]
    (warned,) = through_nnm(path, signature="decode")[1]
    assert warned == 'only the signature "decode" is read, and not the signatures both'


@pytest.mark.parametrize(("key", "fix"), [("decod", "did you mean decode?"), ("x", "both, decode")])
def test_an_unknown_signature_is_refused(key, fix, tmp_path):
    with pytest.raises(BadData, match=f'no signature "{key}"') as refusal:
        nncli.load(two_signatures().save(tmp_path), signature=key)
    assert fix in refusal.value.fix


def with_metadata(folder, entries, files, file=None):
    file = file or signed()
    file.model.description, file.model.metadata = "made for a test", []
    for name, content in entries.items():
        file.model.metadata.append(schema.MetadataT(name, len(file.model.buffers)))
        file.model.buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))
    path = file.save(folder)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def entries_of(content):
    file = parse(content)
    return {e.name.decode(): file.buffers[e.buffer].data.tobytes() for e in file.metadata or ()}


def test_metadata_and_packed_files_survive(tmp_path):
    entries = {"TFLITE_METADATA": bytes(range(200)), "min_runtime_version": b"1.5.0\0\0\0"}
    files = {"labels.txt": b"cat\ndog\n", "\u00e9/vocabulary": b""}
    content, warned = through_nnm(with_metadata(tmp_path, entries, files))
    assert (entries_of(content), parse(content).description) == (entries, b"made for a test")
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == files
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_STORED}
    assert warned == []
    assert_agree(litert_outputs(content, signed().values), np.float32([[9, 18], [11, 22]]))


def test_the_least_runtime_version_rises_with_a_rewrite(tmp_path):
    file = one_operator("RELU", [fed([1], "int8", 0.5)], out("int8", 0.5, shape=[1]))
    path = with_metadata(tmp_path, {"min_runtime_version": b"1.14.0\0\0"}, {}, file)
    assert entries_of(through_nnm(path)[0]) == {"min_runtime_version": b"2.1.0\0\0\0"}


def test_metadata_that_counts_tensors_is_dropped_with_a_warning(tmp_path):
    content, (warned,) = through_nnm(with_metadata(tmp_path, {"OfflineMemoryAllocation": b"1"}, {}))
    assert entries_of(content) == {}
    assert '"OfflineMemoryAllocation" is dropped' in warned


def test_metadata_about_other_inputs_gets_a_warning(tmp_path):
    path = with_metadata(tmp_path, {"TFLITE_METADATA": b"1"}, {}, two_signatures())
    assert "describes other inputs or outputs" in through_nnm(path, signature="decode")[1][-1]


def test_a_damaged_or_huge_archive_does_not_stop_the_model(tmp_path, monkeypatch):
    path = with_metadata(tmp_path, {}, {"labels.txt": b"cat\n" * 999})
    with monkeypatch.context() as patch:
        patch.setattr(limits, "ATTACHED_BYTES", 100)
        assert "they take 3,996 bytes; the limit is 100" in through_nnm(path)[1][0]
    path.write_bytes(path.read_bytes().replace(b"PK\x03\x04", b"PK\x03\x05"))
    assert "are dropped: their archive is damaged" in through_nnm(path)[1][0]


def dynamic(builtin, rest, *others, settings=None, dtype="float32", quantization=()):
    """One operator whose batch is dynamic, and a function that makes an input for it."""

    def values(batch):
        return (50 * floats(batch, *rest)).astype(dtype)

    x = fed(values(1), None, *quantization, name="x", shapeSignature=[-1, *rest])
    file = one_operator(builtin, [x, *others], out(dtype, *quantization), settings)
    file.settle_shapes()
    y = file.main.table.tensors[-1]
    y.shapeSignature = [-1, *y.shape[1:]]
    return file, values


ANY_SIZE = {
    "RESHAPE": dynamic("RESHAPE", (2, 2), [-1, 4]),
    "SHAPE arithmetic": (flattening(1), lambda batch: floats(batch, 2, 3)),
    "FULLY_CONNECTED": dynamic(
        "FULLY_CONNECTED",
        (2, 3),
        floats(4, 3),
        settings=options("FullyConnected", keepNumDims=True),
    ),
    "MEAN": dynamic(
        "MEAN", (3, 2), [1], settings=options("Reducer"), dtype="int8", quantization=(0.5,)
    ),
    "SQUEEZE": dynamic("SQUEEZE", (1, 3), settings=options("Squeeze", squeezeDims=[1])),
    "STRIDED_SLICE": dynamic(
        "STRIDED_SLICE",
        (4, 2),
        *([0, -1], [0, 0], [1, 1]),
        settings=options("StridedSlice", beginMask=1, endMask=1, shrinkAxisMask=2),
    ),
}


@pytest.mark.parametrize("name", ANY_SIZE)
def test_a_dynamic_batch_survives(name, tmp_path):
    file, values = ANY_SIZE[name]
    content, warned = through_nnm(file.save(tmp_path))
    assert not any("default size" in message for message in warned)
    main = parse(content).subgraphs[0]
    assert [main.tensors[i].shapeSignature[0] for i in main.inputs + main.outputs] == [-1, -1]
    x = values(3)
    expected = litert_outputs(file.to_bytes(), [x])
    assert_agree(litert_outputs(content, [x]), expected)
    resized = nncli.load(tmp_path / "model.nnm", input_shapes={"x": x.shape})
    assert_agree(our_outputs(resized, [x]), expected)


def rows(dtype, begin, end, **masks):
    bounds = [begin, 0], [end, 2], [1, 1]
    return dynamic(
        "STRIDED_SLICE", (2,), *bounds, settings=options("StridedSlice", **masks), dtype=dtype
    )


@pytest.mark.parametrize(
    ("begin", "end", "masks"),
    [(0, 100, {}), (-100, 0, {"endMask": 1}), (-1, 0, {"shrinkAxisMask": 1})],
)
def test_a_slice_along_a_dynamic_axis_keeps_its_bounds(begin, end, masks, tmp_path):
    file, values = rows("float32", begin, end, **masks)
    content, warned = through_nnm(file.save(tmp_path))
    assert not warned
    for x in map(values, (3, 130)):
        assert_agree(litert_outputs(content, [x]), litert_outputs(file.to_bytes(), [x]))


def padding_to_even():
    file = File()
    add, x = file.main.add, fed(floats(1, 2), shapeSignature=[-1, 2])
    shape = add("SHAPE", [x], out("int32", shape=[2]), options("Shape", outType=2))
    odd = add("FLOOR_MOD", [shape, [2, 2]], out("int32", shape=[2]))
    widths = add(
        "PACK", [odd, odd], out("int32", shape=[2, 2]), options("Pack", valuesCount=2, axis=1)
    )
    file.main.gives(add("PAD", [x, widths], out(shape=[3, 2], shapeSignature=[-1, 2])))
    return file


@pytest.mark.parametrize("file", [padding_to_even(), rows("int32", 0, 100)[0]])
def test_an_extent_that_is_rounded_or_clamped_stays_dynamic(file, tmp_path):
    content, warned = through_nnm(file.save(tmp_path))
    assert not warned
    for batch in 2, 3, 130:
        x = (50 * floats(batch, 2)).astype(file.values[0].dtype)
        assert_agree(litert_outputs(content, [x]), litert_outputs(file.to_bytes(), [x]))


def test_a_selection_still_broadcasts_its_dynamic_inputs(tmp_path):
    xs = [fed(value, shapeSignature=[-1, 2]) for value in (floats(1, 2) > 0, *floats(2, 1, 2))]
    file = one_operator("SELECT_V2", xs, out(shape=[1, 2], shapeSignature=[-1, 2]))
    content, _ = through_nnm(file.save(tmp_path))
    values = [floats(3, 2) > 0, floats(1, 2), floats(3, 2)]
    assert_agree(litert_outputs(content, values), [np.where(*values)])


def test_the_default_size_survives(tmp_path):
    x = fed(floats(2, 5), shapeSignature=[-1, -1])
    file = one_operator("TANH", [x], out(shape=[2, 5], shapeSignature=[-1, -1]))
    main = parse(through_nnm(file.save(tmp_path))[0]).subgraphs[0]
    assert [(t.shape, t.shapeSignature) for t in main.tensors] == [([2, 5], [-1, -1])] * 2


@pytest.mark.parametrize("ending", [".tflite", ".nnm"])
def test_run_takes_the_size_of_its_input(ending, tmp_path):
    path = ANY_SIZE["RESHAPE"][0].save(tmp_path)
    nncli.save(nncli.load(path), tmp_path / "model.nnm")
    np.save(tmp_path / "x.npy", np.arange(12, dtype=np.float32).reshape(3, 2, 2))
    arguments = "-i", tmp_path / "x.npy", "-d", "nnapi-reference"
    (y,) = cli_json("run", path.with_suffix(ending), *arguments)["outputs"].values()
    assert y["values"] == np.arange(12).reshape(3, 4).tolist()
    compiled = nncli.compile(nncli.load(path.with_suffix(ending)))
    for batch in 3, 1, 5, 3:
        x = floats(batch, 2, 2)
        np.testing.assert_array_equal(*compiled.run([x]).values(), x.reshape(batch, 4), strict=True)


def test_a_model_whose_sizes_were_folded_says_how_to_get_another(tmp_path):
    path = dynamic("ZEROS_LIKE", (2,))[0].save(tmp_path)
    with pytest.warns(NnapiWarning, match="fixed at their default size"):
        nncli.save(nncli.load(path, strict=True), tmp_path / "model.nnm")
    with pytest.raises(BadData, match=r"was imported for \[1,2\]") as refusal:
        nncli.load(tmp_path / "model.nnm", input_shapes={"x": (3, 2)})
    assert refusal.value.fix == "import the .tflite file with --input-shape x=3,2"
    assert our_outputs(nncli.load(path, input_shapes={"x": (3, 2)}), [floats(3, 2)])[0].size == 6
    compiled = nncli.compile(nncli.load(tmp_path / "model.nnm"))
    for _ in range(2):
        with pytest.raises(BadData) as again:
            compiled.run([floats(3, 2)])
        assert again.value.fix == refusal.value.fix
        np.testing.assert_equal(list(compiled.run([floats(1, 2)]).values()), [[[0, 0]]])


@pytest.mark.parametrize("signature, status", [([1, -1, 2], 0), ([-1, 1, 2], 1)])
def test_a_file_of_a_data_set_may_have_any_length_but_no_batch(signature, status, tmp_path):
    y = out(shape=[1, 1, 2], shapeSignature=signature)
    x = fed(floats(1, 1, 2), name="x", shapeSignature=signature)
    path = one_operator("RELU", [x], y).save(tmp_path)
    np.savez(tmp_path / "x.npz", x=floats(*(3 if n < 0 else n for n in signature)))
    arguments = "--each", tmp_path / "*.npz", "-o", tmp_path / "results"
    shown = cli("run", path, *arguments, status=status)
    assert ("holds a batch" in shown.output) == bool(status)


def test_the_advice_to_import_again_names_the_signature(tmp_path):
    file = dynamic("ZEROS_LIKE", (2,))[0]
    edges = [schema.TensorMapT("a;b", 0)], [schema.TensorMapT("y", 1)]
    file.model.signatureDefs = [schema.SignatureDefT(*edges, "decode")]
    model = nncli.load(file.save(tmp_path), signature="decode", strict=True)
    with pytest.warns(NnapiWarning, match="fixed at their default size"):
        nncli.save(model, tmp_path / "model.nnm")
    with pytest.raises(BadData) as refusal:
        nncli.load(tmp_path / "model.nnm", input_shapes={"a;b": (3, 2)})
    assert refusal.value.fix.endswith("with --signature decode --input-shape 'a;b=3,2'")


def test_a_size_that_a_later_change_builds_in_is_not_written_as_dynamic(tmp_path):
    model = nncli.load(ANY_SIZE["RESHAPE"][0].save(tmp_path))
    operands = tuple(constant([1, 4]) if o.data else o for o in model.main.operands)
    with pytest.warns(NnapiWarning, match="fixed at their default size"):
        nncli.save(
            replace(model, main=replace(model.main, operands=operands)), tmp_path / "a.tflite"
        )
    assert nncli.load(tmp_path / "a.tflite").inputs["x"].dynamic_axes == ()


LOSSY = {
    "state starts afresh": one_operator(
        "RNN", [fed([[1.0]]), [[1.0]], [[1.0]], [0.0], variable((1, 1))], None, options("RNN")
    ),
    "values are computed in float32": one_operator(
        "SUM", [fed([1, 2], "int8", 0.5), [0]], out("int8", 1.0), options("Reducer")
    ),
}


@pytest.mark.parametrize("words", LOSSY)
def test_converting_warns_of_what_an_import_changes(words, tmp_path):
    (warned,) = through_nnm(LOSSY[words].save(tmp_path))[1]
    assert words in warned


def saved(b, y, folder, **settings):
    with warnings.catch_warnings(record=True, action="always") as caught:
        nncli.save(b.model(y, **settings), folder / "model.tflite")
    return parse((folder / "model.tflite").read_bytes()), [str(each.message) for each in caught]


@pytest.mark.parametrize(
    ("operation", "type", "relaxed", "words"),
    [
        ("ADD", INT8, False, None),
        ("DIV", OperandType.TENSOR_INT32, False, None),
        ("ADD", F32, True, "relaxed"),
        ("ADD", F32, False, None),
    ],
)
def test_writing_warns_of_what_litert_computes_otherwise(operation, type, relaxed, words, tmp_path):
    b = nncli.Builder()
    x = b.input("x", type, [2], 0.5 * (type is INT8))
    _, warned = saved(b, b.add(operation, x, x), tmp_path, relaxed=relaxed)
    assert [words in message for message in warned] == [True] * bool(words)


def test_each_operator_has_its_own_version_and_each_tensor_its_own_name(tmp_path):
    b = nncli.Builder()
    x = b.input("x", F32, [1, 5, 5, 2])
    window = floats(1, 2, 2, 2), floats(2)
    x = b.add("DEPTHWISE_CONV_2D", x, *window, padding="SAME", name="x")
    x = b.add("DEPTHWISE_CONV_2D", x, *window, padding="SAME", dilation_h=2, dilation_w=1, name="x")
    x = b.add("DEPTHWISE_CONV_2D", x, *window, padding="SAME", dilation_h=1, dilation_w=2)
    x = b.add("GROUPED_CONV_2D", x, floats(2, 1, 1, 1), floats(2), padding="SAME", groups=2)
    x = b.add("QUANTIZE", x, output=tensor(INT8, scale=1.0))
    x = b.add("RESIZE_BILINEAR", x, width=2, height=2, half_pixel_centers=True)
    file, _ = saved(b, b.add("RELU", x), tmp_path)
    main = file.subgraphs[0]
    codes = (file.operatorCodes[operator.opcodeIndex] for operator in main.operators)
    assert [f"{operator_name(code)}:{code.version}" for code in codes] == [
        *("DEPTHWISE_CONV_2D:1", "DEPTHWISE_CONV_2D:2", "DEPTHWISE_CONV_2D:2", "CONV_2D:6"),
        *("QUANTIZE:1", "RESIZE_BILINEAR:3", "RELU:2"),
    ]
    names = [table.name for table in main.tensors]
    assert all(names) and len(set(names)) == len(names)
    assert names[main.inputs[0]] == b"x"


def test_convert_reports_on_the_written_file(tmp_path):
    b = nncli.Builder()
    x = b.input("x", OperandType.TENSOR_QUANT8_ASYMM, [1, 4, 4, 1], 0.5, 128)
    filter = constant(np.ones((1, 3, 3, 1)), x.operand.type, scale=0.5)
    pads = {"pad_left": 2, "pad_right": 0, "pad_top": 2, "pad_bottom": 0}
    y = b.add("CONV_2D", x, filter, constant([0], scale=0.25), **pads)
    nncli.save(b.model(y), tmp_path / "model.nnm")
    for target, expected in (("copy.nnm", (1, 1)), ("model.tflite", (2, 3))):
        report = cli_json("convert", tmp_path / "model.nnm", tmp_path / target)
        assert (report["operations"], report["feature_level"]) == expected


def test_relaxed_marks_an_imported_model(tmp_path):
    path = signed().save(tmp_path)
    assert not nncli.load(path).relaxed
    cli("convert", path, tmp_path / "model.nnm", "--relaxed")
    assert nncli.load(tmp_path / "model.nnm").relaxed


def test_reports_and_captures_go_by_the_numbers_of_the_source_nodes(tmp_path):
    file = File()
    ceiling = file.main.add("CEIL", [fed([0.5, 1.5], name="x")], out(shape=[2]))  # three operations
    halves = [out(shape=[1]), out(shape=[1])]
    file.main.gives(*file.main.add("SPLIT", [0, ceiling], halves, options("Split", numSplits=2)))
    path = file.save(tmp_path)
    assert "3 SPLIT (node 1)" in cli("inspect", path, "--operations").stdout
    placed = cli_json("devices", path, "-d", "nnapi-reference")["operations"]
    assert [operation["source_node"] for operation in placed] == [0, 0, 0, 1]

    captured = {"x": [0.5, 1.5], "node0": [1, 2], "node001": [1], "node1-1": [7]}
    np.savez(tmp_path / "captured.npz", **{k: np.float32(v) for k, v in captured.items()})
    report = cli_json("compare", path, "--against", tmp_path / "captured.npz", status=1)
    assert [(row["index"], row["source_node"]) for row in report["operations"]] == [
        *((2, 0), (3, 1), (3, 1))
    ]
    assert report["first_divergence"]["operation"]["tensor"] == "t4"
