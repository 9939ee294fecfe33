"""Large weights are read past protobuf, which stays the judge of what a file holds."""

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, helper, numpy_helper

import nncli
from nncli.convert.onnx.loading import load
from nncli.convert.onnx.wire import split_weights
from nncli.errors import BadData
from tests.convert.onnx.harness import make

RNG = np.random.default_rng(0)


def file_with(*tensors):
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [1])
    graph = helper.make_graph([], "weights", [], [y], tensors)
    return memoryview(helper.make_model(graph).SerializeToString())


def test_weights_of_every_storage_keep_their_values():
    floats = RNG.normal(size=(300, 70)).astype(np.float32)
    tensors = [
        numpy_helper.from_array(floats[:2], "small"),
        numpy_helper.from_array(floats, "raw"),
        helper.make_tensor("listed", TensorProto.FLOAT, floats.shape, floats.ravel()),
        numpy_helper.from_array(RNG.integers(-9, 9, 9000), "wide"),
        TensorProto(
            name="packed", data_type=TensorProto.INT4, dims=[2**17], raw_data=RNG.bytes(2**16)
        ),
    ]
    content = file_with(*tensors)
    assert list(split_weights(content)[1]) == [1, 3, 4]
    weights = load(content).weights
    for tensor in tensors:
        np.testing.assert_array_equal(
            weights[tensor.name], numpy_helper.to_array(tensor), strict=True
        )


def test_a_model_keeps_its_weights_when_its_file_is_overwritten(tmp_path):
    path, weights = tmp_path / "model.onnx", RNG.normal(size=(600, 1000)).astype(np.float32)
    signature = "(float[600,1000] x, float[1,600] r) => (float[600,1000] y, float[1,1000] z)"
    content = make(signature, "y = Add(x, w)  z = MatMul(r, w)", w=weights).SerializeToString()
    path.write_bytes(content)
    operands = nncli.load(path).main.operands
    with path.open("r+b") as file:
        file.write(bytes(len(content)))
    held = {x.shape: x.value() for x in operands if x.data is not None}
    for expected in (weights, weights.T):
        assert held[expected.shape].flags.aligned
        np.testing.assert_array_equal(held[expected.shape], expected)


def test_data_of_the_wrong_length_is_refused():
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[9], raw_data=bytes(2**16))
    with pytest.raises(BadData, match='"w" is damaged'):
        load(file_with(tensor))


def test_a_damaged_file_parses_as_it_would_whole():
    def parsed(content, raw_data):
        try:
            model = ModelProto.FromString(bytes(content))
        except DecodeError:
            return None
        for position, data in raw_data.items():
            model.graph.initializer[position].raw_data = bytes(data)
        return model

    sound = bytes(file_with(numpy_helper.from_array(np.zeros(2**14, np.float32), "w")))
    for position in (*range(40), *range(len(sound) - 30, len(sound))):
        changed = (sound[:position] + bytes([n]) + sound[position + 1 :] for n in (0, 11, 74, 255))
        for content in map(memoryview, (sound[:position], *changed)):
            assert parsed(*split_weights(content)) == parsed(content, {})
