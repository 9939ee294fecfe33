import numpy as np
import pytest

import nncli
from nncli import Builder, OperandType
from nncli.errors import BadData
from nncli.tensors import random_inputs, read_inputs
from tests import ROOT
from tests.tensors.places import floats, graph_of, uint8

F32, I32 = OperandType.TENSOR_FLOAT32, OperandType.TENSOR_INT32


def results(model, devices=("nnapi-reference",)):
    compiled = nncli.compile(model, devices)
    runs = (compiled.run(random_inputs(model.main, compiled.catalog, seed)) for seed in range(10))
    return [output for outputs in runs for output in outputs.values()]


def test_values_follow_the_seed_and_fill_their_range():
    graph = graph_of(floats([None, 500], "a"), uint8([5000], name="b"))
    a, b = random_inputs(graph, seed=1)
    assert a.shape == (1, 500) and -1 <= a.min() < -0.9 and 0.9 < a.max() <= 1
    assert len(np.unique(b)) == 256
    assert not np.array_equal(random_inputs(graph, seed=2)[0], a)
    given, same = read_inputs(["1," * 500], graph, seed=1)
    assert (given == 1).all() and np.array_equal(same, b)


@pytest.mark.parametrize("name", ["while", "extension", "extension_quant64"])
def test_counts_are_small_and_positive(name):
    model = nncli.load(ROOT / f"samples/fibonacci_{name}.nnm")
    largest = {output.max() for output in results(model, ["sample-fibonacci", "nnapi-reference"])}
    assert len(largest) > 2 and max(largest) <= 34


def test_indexes_stay_in_range_through_a_reshape():
    b = Builder()
    indices = b.add("RESHAPE", b.input("i", I32, [5, 10]), new_shape=[50])
    gathered = b.add("GATHER", [[1.0, 2.0, 3.0]], indices=indices, axis=1)
    looked_up = b.add("EMBEDDING_LOOKUP", b.input("j", I32, [50]), [[1.0], [2.0], [3.0]])
    for output in results(b.model(gathered, looked_up)):
        assert np.unique(output).tolist() == [1, 2, 3]


def test_parameters_and_domains_are_respected():
    b = Builder()
    logs = b.add("LOG", b.input("x", F32, [1, 50]))
    y = b.add("ADD", logs, logs, activation=b.input("activation", OperandType.INT32))
    model = b.model(b.add("SOFTMAX", y, beta=b.input("beta", OperandType.FLOAT32)))
    assert all(np.isfinite(output).all() for output in results(model))


def test_boxes_have_their_corners_in_order():
    b = Builder()
    heatmaps, boxes = b.input("heatmaps", F32, [20, 2, 2, 1]), b.input("boxes", F32, [20, 4])
    model = b.model(*b.add_many("HEATMAP_MAX_KEYPOINT", heatmaps, boxes, outputs=2))
    assert all(np.isfinite(output).all() for output in results(model))


def test_an_optional_input_of_unknown_shape_is_omitted():
    b = Builder()
    weights = b.input("weights", F32)
    hashed = b.add("LSH_PROJECTION", [[0.5]], b.input("x", I32, [3, 2]), weights, mode=3)
    assert random_inputs(b.model(hashed).main)[0] is None


def test_a_shape_cannot_be_guessed():
    b = Builder()
    model = b.model(b.add("RESHAPE", b.input("x", F32, [4]), new_shape=b.input("to", I32, [2])))
    with pytest.raises(BadData, match="new_shape, which cannot be chosen at random"):
        random_inputs(model.main)


def test_an_open_extent_is_as_small_as_the_model_allows():
    b = Builder()
    x = b.input("x", F32, [None, None, None, 1])
    weights = np.ones((1, 3, 10, 1), "f"), np.zeros(1, "f")
    model = b.model(b.add("CONV_2D", x, *weights, padding="VALID"))
    assert random_inputs(model.main)[0].shape == (1, 3, 10, 1)
    assert {y.shape for y in results(model)} == {(1, 1, 1, 1)}


def test_an_open_extent_follows_a_given_input():
    b = Builder()
    xs = [b.input(name, F32, [1, None]) for name in "ab"]
    model = b.model(b.add("CONCATENATION", *xs, axis=0))
    assert [x.shape for x in read_inputs(["1,2,3"], model.main, seed=0)] == [(1, 3), (1, 3)]
