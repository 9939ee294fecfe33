"""Whole files: their edges, shapes and storage, and what is wrong with some."""

import random

import numpy as np
import pytest

import nncli
from nncli.errors import BadData, NnapiError, NnapiWarning, ProblemsFound
from tests.tflite_files import (
    File,
    check_file,
    const,
    fed,
    flattening,
    floats,
    one_operator,
    options,
    our_outputs,
    out,
    reasons,
    schema,
    stored,
)


def types(model):
    return [operation.type_name.split(":")[-1] for operation in model.main.operations]


def dense(weights, x=None):
    inputs = [x or fed(floats(1, weights.shape[1])), weights, None]
    y = out(shape=[1, weights.shape[0]])
    return one_operator("FULLY_CONNECTED", inputs, y, options("FullyConnected"))


def test_names_order_and_types_of_edges_are_kept(tmp_path):
    file = File()
    b, a, unused = fed(1.5, name="b"), fed([1, 2], "int64", name="a"), fed([True], name="unused")
    file.main.takes(b, a, unused)
    negated = file.main.add("NEG", [b], out(name="negated"))
    file.main.gives(a, negated, const([7.0], name="fixed"), negated, b)
    main = check_file(file, tmp_path).main
    assert main.input_names == ("b", "a", "unused")
    assert main.output_names == ("a", "negated", "fixed", "negated_3", "b")
    # Tensors get unique names, and the signature keeps those that an input has too.
    again = tmp_path / "again.tflite"
    assert nncli.load(again).main.output_names == ("a_1", "negated", "fixed", "negated_3", "b_1")
    assert nncli.load(again, signature="serving_default").main.output_names == main.output_names


@pytest.mark.parametrize(("batch", "shapes"), [(1, {}), (4, {"x": (4, 2, 3)})])
def test_a_dynamic_batch_is_fixed_and_its_arithmetic_folded(batch, shapes, tmp_path):
    model = check_file(flattening(batch), tmp_path, input_shapes=shapes)
    assert types(model) == ["GELU", "RESHAPE"]
    assert model.main.operands[model.main.outputs[0]].shape == (2 * batch, 3)


def test_a_fixed_extent_cannot_be_changed(tmp_path):
    with pytest.raises(BadData, match=r"cannot have shape \[1,2,4\]: the model takes \[\?,2,3\]"):
        nncli.load(flattening(1).save(tmp_path), input_shapes={"x": (1, 2, 4)})


def test_a_stale_result_shape_is_worked_out_again(tmp_path):
    file = one_operator("RELU", [fed(floats(2, 3))], out(shape=[7]))
    assert types(check_file(file, tmp_path)) == ["RELU"]


def test_int64_positions_stay_int32_between_standard_operations(tmp_path):
    file = File()
    settings = options("ArgMax", outputType=4)
    best = file.main.add("ARG_MAX", [fed(floats(2, 5)), 1], out("int64", shape=[2]), settings)
    file.main.gives(file.main.add("GATHER", [floats(5), best], out(shape=[2]), options("Gather")))
    assert types(check_file(file, tmp_path)) == ["ARGMAX", "GATHER"]


def test_float16_weights(tmp_path):
    file = File()
    weights = file.main.add("DEQUANTIZE", [const(floats(3, 4), "float16")], out(shape=[3, 4]))
    inputs = [fed(floats(1, 4)), weights, None]
    file.main.gives(file.main.add("FULLY_CONNECTED", inputs, None, options("FullyConnected")))
    assert types(check_file(file, tmp_path)) == ["CAST", "FULLY_CONNECTED"]


def test_int4_weights(tmp_path):
    values = stored(3, 5) >> 4
    nibbles = np.append(values.ravel(), 0).astype(np.uint8) & 0xF
    weights = const(nibbles[::2] | nibbles[1::2] << 4, "uint8", [0.5, 1, 2])
    weights.shape, weights.fields = (3, 5), {"type": schema.TensorType.INT4}
    file = dense(weights)
    (y,) = our_outputs(nncli.load(file.save(tmp_path), strict=True), file.values)
    np.testing.assert_allclose(y, file.values[0] @ values.T * [0.5, 1, 2], rtol=1e-5)


def test_sparse_weights(tmp_path):
    def vector(values):
        return schema.SparseIndexVector.Int32Vector, schema.Int32VectorT(values)

    blocks = schema.DimensionMetadataT(1, 0, *vector([0, 2, 2, 3]), *vector([0, 2, 1]))
    levels = [schema.DimensionMetadataT(0, 3), blocks, schema.DimensionMetadataT(0, 2)]
    sparse = const(
        [1.0, 2, 3, 4, 5, 6], sparsity=schema.SparsityParametersT([0, 1, 2], [1], levels)
    )
    sparse.shape = (3, 6)
    file = File()
    whole = file.main.add("DENSIFY", [sparse], out(shape=[3, 6]))
    file.main.gives(file.main.add("ADD", [whole, fed(floats(6))], None, options("Add")))
    assert types(check_file(file, tmp_path)) == ["ADD"]

    blocks.arrayIndices.values[0] = 9
    with pytest.raises(BadData, match=r"sparse tensor .* is inconsistent"):
        nncli.load(file.save(tmp_path))


def test_buffers_outside_the_flatbuffer_are_views_of_the_file(tmp_path):
    weights = floats(8, 16)
    file = dense(const(weights))
    file.model.buffers[1] = schema.BufferT(None, 4096, weights.nbytes)
    path = tmp_path / "outside.tflite"
    path.write_bytes(file.to_bytes().ljust(4096, b"\0") + weights.tobytes())
    model = nncli.load(path)
    (y,) = our_outputs(model, file.values)
    np.testing.assert_allclose(y, file.values[0] @ weights.T, rtol=1e-5, atol=1e-5)

    owner = next(o.data for o in model.main.operands if o.shape == weights.shape)
    while len(owner) < path.stat().st_size:
        owner = owner.obj if isinstance(owner, memoryview) else owner.base

    (tmp_path / "short.tflite").write_bytes(path.read_bytes()[:-1])
    with pytest.raises(BadData, match="data ends at byte 4,608 of 4,607"):
        nncli.load(tmp_path / "short.tflite")


def test_a_tensor_in_another_file_is_refused(tmp_path):
    with pytest.raises(BadData, match="is stored in another file"):
        nncli.load(dense(out(shape=(2, 2), externalBuffer=1)).save(tmp_path))


def test_an_unknown_custom_operation_converts_and_is_named(tmp_path):
    file = one_operator("Decode", [fed(floats(3))], [out(), out()], customOptions=[1, 2, 3])
    nncli.save(nncli.load(file.save(tmp_path)), tmp_path / "model.nnm")
    model = nncli.load(tmp_path / "model.nnm")
    assert nncli.validate(model).valid
    with pytest.raises(ProblemsFound, match="LiteRT has no kernel for the custom operation Decode"):
        nncli.compile(model)
    nncli.save(model, tmp_path / "again.tflite")
    again = schema.ModelT.InitFromPackedBuf((tmp_path / "again.tflite").read_bytes())
    assert again.subgraphs[0].operators[0].customOptions.tolist() == [1, 2, 3]


def test_strings_convert_but_do_not_run(tmp_path):
    words = fed([0], type=schema.TensorType.STRING)
    file = one_operator("EQUAL", [words, words], out("bool", shape=[1]))
    model = nncli.load(file.save(tmp_path))
    assert reasons(model) == ["input 0 is string, which NNAPI lacks"]
    with pytest.raises(ProblemsFound, match="is string, which cannot pass"):
        nncli.compile(model)


def test_strict_lists_every_extension_operation(tmp_path):
    file = File()
    cosine = file.main.add("COS", [fed(floats(3))], out(shape=[3]))
    file.main.gives(file.main.add("SIGN", [cosine], out(shape=[3])))
    with pytest.raises(ProblemsFound, match=r"(?s)no operation COS.*no operation SIGN"):
        nncli.load(file.save(tmp_path), strict=True)


def test_further_signatures_are_mentioned(tmp_path):
    file = one_operator("RELU", [fed([1.0])])
    file.model.signatureDefs = [schema.SignatureDefT([], [], "train", file.subgraph().number)]
    with pytest.warns(NnapiWarning, match="not the signatures train"):
        nncli.load(file.save(tmp_path))


@pytest.mark.parametrize(
    ("table", "fields", "message"),
    [
        ("model", {"version": 2}, "schema version is 2"),
        ("model", {"subgraphs": []}, "no subgraph"),
        ("operator", {"inputs": [0, 99]}, "tensor 99, but there are 3"),
        ("operator", {"opcodeIndex": 4}, "operator code 4"),
        ("weights", {"buffer": 50}, "buffer 50"),
        ("weights", {"buffer": 0}, "nothing writes it"),
        ("weights", {"shape": [2, 9]}, r"float32 \[2,9\], but its buffer has 16 bytes"),
        ("weights", {"shape": [2**30] * 3}, "an operand's limit"),
        ("weights", {"shape": [-2, -2]}, r"shape \[-2,-2\]"),
    ],
)
def test_inconsistent_tables_get_a_short_error(table, fields, message, tmp_path):
    file = dense(const(floats(2, 2)))
    main = file.main.table
    tables = {"model": file.model, "operator": main.operators[0], "weights": main.tensors[1]}
    vars(tables[table]).update(fields)
    with pytest.raises(BadData, match=message):
        nncli.load(file.save(tmp_path))


def test_a_file_of_another_kind_is_refused(tmp_path):
    (tmp_path / "page.tflite").write_text("<html>Not found</html>")
    with pytest.raises(BadData, match=r"page\.tflite: not a TFLite model"):
        nncli.load(tmp_path / "page.tflite")


def test_truncated_and_garbled_files_never_give_a_traceback(tmp_path):
    content, chance = flattening(1).to_bytes(), random.Random(3)
    for size in range(1, len(content) - 8, 23):
        (tmp_path / f"{size}.tflite").write_bytes(content[:size])
        with pytest.raises(BadData):
            nncli.load(tmp_path / f"{size}.tflite")

    refused = 0
    for attempt in range(400):
        garbled = bytearray(content)
        for _ in range(2):
            garbled[chance.randrange(len(content))] = chance.choice([0, 1, 2, 9, 127, 255])
        (tmp_path / f"garbled{attempt}.tflite").write_bytes(garbled)
        try:
            nncli.validate(nncli.load(tmp_path / f"garbled{attempt}.tflite"))
        except NnapiError as error:
            refused += 1
            assert len(str(error)) < 500
    assert refused > 100
