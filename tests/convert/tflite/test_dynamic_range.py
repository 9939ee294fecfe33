"""LiteRT's arithmetic for dynamic-range layers, and blockwise weights."""

import numpy as np
import pytest

import nncli
from nncli.errors import BadData, NnapiWarning
from tests.cli.harness import cli
from tests.tflite_files import (
    USUAL_KERNELS,
    File,
    assert_agree,
    const,
    fed,
    floats,
    litert_outputs,
    one_operator,
    options,
    our_outputs,
    schema,
    stored,
    variable,
)

STRIDES = {"strideH": 1, "strideW": 1}


def weights(*shape, axis=0):
    return const(stored(*shape), "int8", np.linspace(0.002, 0.004, shape[axis]), axis=axis)


def uneven(*shape):
    """Its first rows or images have a smaller range than its last."""
    return fed(((floats(*shape) + 0.5).T * np.linspace(0.5, 2, shape[0])).T, "float32")


def blockwise(file, rows, depth, count=None):
    """XNNPACK keeps 8 bits of a scale, so quantizers write no more."""
    scales = np.abs(stored(rows, count or depth // 32) | 1) / np.float16(4096)
    details = schema.BlockwiseQuantizationT(file.main.index(const(scales, "float16")), -1, 32)
    quantization = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization, details=details
    )
    fields = {"type": schema.TensorType.INT4, "shape": [rows, depth], "quantization": quantization}
    return const(stored(rows * depth // 2), "int8", **fields)


def layer(builtin, file):
    dense = options("FullyConnected", keepNumDims=True, asymmetricQuantizeInputs=True)
    match builtin:
        case "FULLY_CONNECTED":
            return [uneven(3, 2, 40), weights(24, 40), floats(24)], dense
        case "FULLY_CONNECTED in blocks":
            return [uneven(3, 2, 64), blockwise(file, 40, 64), floats(40)], dense
        case "BATCH_MATMUL":
            b = const(stored(40, 24), "int8", 0.003)
            return [uneven(3, 2, 40), b], options("BatchMatMul", asymmetricQuantizeInputs=True)
        case "CONV_2D":
            inputs = [uneven(2, 5, 6, 8), weights(12, 3, 3, 8), floats(12)]
            return inputs, options("Conv2D", **STRIDES)
        case "DEPTHWISE_CONV_2D":
            inputs = [uneven(2, 5, 6, 8), weights(1, 3, 3, 8, axis=3), floats(8)]
            return inputs, options("DepthwiseConv2D", depthMultiplier=1, **STRIDES)
        case "TRANSPOSE_CONV":
            inputs = [[2, 5, 6, 12], weights(12, 3, 3, 8), uneven(2, 5, 6, 8)]
            return inputs, options("TransposeConv", **STRIDES)


def file_of(builtin):
    file = File()
    inputs, settings = layer(builtin, file)
    file.main.gives(file.main.add(builtin.split()[0], inputs, options=settings))
    if "blocks" not in builtin:  # which only XNNPACK runs
        file.settle_shapes()
    return file


@pytest.mark.parametrize(
    "builtin",
    [
        *("FULLY_CONNECTED", "FULLY_CONNECTED in blocks", "BATCH_MATMUL"),
        *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"),
    ],
)
def test_the_option_gives_literts_results_in_every_format(builtin, tmp_path):
    file = file_of(builtin)
    path, inputs = file.save(tmp_path), file.values
    expected = litert_outputs(file.to_bytes(), inputs, USUAL_KERNELS)
    (in_float,) = our_outputs(plain := nncli.load(path), inputs)
    assert 1e-3 < np.abs(in_float - expected[0]).max() < 0.2

    nncli.save(plain, tmp_path / "plain.nnm")
    model = nncli.load(tmp_path / "plain.nnm", dynamic_range=True)
    for device in "nnapi-reference", "cpu-jit", "litert-cpu":
        assert_agree(nncli.compile(model, [device]).run(inputs).values(), expected)
    cli("convert", path, tmp_path / "rounding.nnm", "--dynamic-range")
    again = nncli.load(tmp_path / "rounding.nnm", dynamic_range=True)
    assert len(again.main.operations) == len(plain.main.operations) + 1
    nncli.save(again, tmp_path / "again.tflite")
    written = (tmp_path / "again.tflite").read_bytes()
    assert len(schema.ModelT.InitFromPackedBuf(written).subgraphs[0].operators) <= 3
    np.testing.assert_array_equal(litert_outputs(written, inputs, USUAL_KERNELS), expected)


def test_a_recurrent_layer_stays_in_float_and_says_so(tmp_path):
    matrices = (const(stored(4, 4), "int8", 0.01) for _ in range(2))
    inputs = [fed(floats(1, 4)), *matrices, floats(4), variable((1, 4))]
    path = one_operator("RNN", inputs, options=options("RNN")).save(tmp_path)
    with pytest.warns(NnapiWarning, match="RNN"):
        nncli.load(path, dynamic_range=True)


def test_a_table_in_blocks(tmp_path):
    file = File()
    file.main.gives(file.main.add("EMBEDDING_LOOKUP", [fed([4, 0, 4]), blockwise(file, 600, 64)]))
    expected = litert_outputs(file.to_bytes(), file.values)
    model = nncli.load(file.save(tmp_path))
    assert_agree(nncli.compile(model, ["cpu-jit"]).run(file.values).values(), expected)
    nncli.save(model, path := tmp_path / "again.tflite")
    assert path.stat().st_size < 600 * 64 * 0.75
    assert_agree(litert_outputs(path.read_bytes(), file.values, USUAL_KERNELS), expected)


def test_an_operator_that_is_carried_whole_keeps_its_scales(tmp_path):
    file = File()
    inputs = [fed(floats(1, 64)), blockwise(file, 8, 64)]
    file.main.gives(file.main.add("SomeCustomProduct", inputs))
    nncli.save(nncli.load(file.save(tmp_path)), path := tmp_path / "again.tflite")

    def scales(content):
        model = schema.ModelT.InitFromPackedBuf(content)
        (subgraph,) = model.subgraphs
        details = subgraph.tensors[subgraph.operators[0].inputs[1]].quantization.details
        return bytes(model.buffers[subgraph.tensors[details.scales].buffer].data)

    assert scales(path.read_bytes()) == scales(file.to_bytes())


def test_too_few_scales(tmp_path):
    file = File()
    inputs = [fed(floats(1, 64)), blockwise(file, 8, 64, count=1), None]
    file.main.gives(file.main.add("FULLY_CONNECTED", inputs, options=options("FullyConnected")))
    with pytest.raises(BadData, match="8 scales for 16 blocks"):
        nncli.load(file.save(tmp_path))
