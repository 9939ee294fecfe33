"""Names, order, literals, and what the numbers mean."""

import io
import sys

import numpy as np
import pytest

from nncli.devices.fibonacci import EXTENSION, INT64
from nncli.errors import BadData, NnapiWarning
from nncli.model import ChannelQuantization, OperandType, tensor
from nncli.ops import Catalog
from nncli.tensors import Values, read_inputs, real_values
from tests.tensors.places import floats, graph_of, ints, read, refusal, uint8

pytestmark = pytest.mark.usefixtures("file")
THREE = graph_of(ints([1], "a"), ints([1], "b=c"), ints([1], "in/put:0"))


def values(*arguments):
    return [None if array is None else array.item() for array in read_inputs(arguments, THREE)]


def test_named_inputs_take_their_places_and_the_rest_go_in_order():
    assert values("1", "2", "3") == [1, 2, 3]
    assert values("in/put:0=3", "1", "b=c=2") == [1, 2, 3]
    assert values("1", "none", "-3") == [1, None, -3]


def test_one_file_may_hold_several_inputs(file):
    np.savez("named.npz", **{"in/put:0": 3, "a": 1})
    np.savez_compressed("plain.npz", 1, 2, 3)
    assert values("named.npz", "2") == values("plain.npz") == [1, 2, 3]
    assert values("a=named.npz", "5", "6") == [1, 5, 6]
    assert values(file("all.json", '{"b=c": null, "a": [1], "in/put:0": 3}')) == [1, None, 3]


@pytest.mark.parametrize("name", ["my photo é.JSON", "lr=0.1.json", "x=1.json", "5.json"])
def test_awkward_file_names(file, name):
    file(name, "7")
    assert read(name, ints([1])) == read(f"x={name}", ints([1])) == [7]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["1", "2"], r'input "in/put:0" \(TENSOR_INT32 \[1\]\) is missing'),
        (["1", "2", "3", "4"], "4 inputs are given, but the model has 3"),
        (["a=1", "a=2"], '"a" is given twice'),
        (["z=1"], 'the model has no input "z"'),
        (['{"aa": 1}'], 'the model has no input "aa"'),
        (["a="], "neither a file nor a value"),
        (["a=lost.npy"], "lost.npy: No such file"),
        (["five"], "five: No such file"),
        (["."], "it is a folder"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(BadData, match=message):
        read_inputs(arguments, THREE)


@pytest.mark.parametrize("literal", ["1,2,3,4", "1 2 3 4", "[[1,2],[3,4]]", "x=1.0, 2, 3, 4e0"])
def test_literals(literal):
    assert read(literal, floats([1, 2, 2])).tolist() == [[[1, 2], [3, 4]]]


def test_a_literal_longer_than_any_file_name():
    assert read(",".join(["1"] * 5000), ints([None])).shape == (5000,)


def test_scalars_booleans_and_extension_types():
    assert read("2.5", tensor(OperandType.FLOAT16)).shape == ()
    assert read("TRUE,0", tensor(OperandType.TENSOR_BOOL8, [2])).tolist() == [True, False]
    assert np.isnan(read("nan", floats([1])))
    [n] = read_inputs([str(2**63 - 1)], graph_of(tensor(INT64, [])), Catalog([EXTENSION]))
    assert (n.dtype, n.item()) == (np.int64, 2**63 - 1)


def test_integers_are_stored_values_and_floats_real_ones():
    assert read("1,2", uint8([2])).tolist() == [1, 2]
    assert read("1.0,2", uint8([2])).tolist() == [12, 14]
    assert read("1,2", uint8([2]), values=Values.REAL).tolist() == [12, 14]
    assert read("1.0,2.0", uint8([2]), values=Values.STORED).tolist() == [1, 2]


def test_real_values_round_as_quantize_does():
    assert read("-5.,-3,-1,1,3,5", uint8([6], 2, 10)).tolist() == [7, 8, 9, 11, 12, 13]
    assert read("1.0", uint8([1], 1 / 256, 0)) == [255]


def test_clamping_must_be_asked_for_and_is_reported():
    assert "spans only -5 to 122.5; add --values stored" in refusal("0.0,255.0", uint8([2]))
    with pytest.warns(NnapiWarning, match="1 of 2 values were clamped"):
        assert read("0,1e300", uint8([2]), values=Values.REAL).tolist() == [10, 255]


def test_per_channel_scales():
    channels = ChannelQuantization(0, (0.5, 2))
    operand = tensor(OperandType.TENSOR_QUANT8_SYMM_PER_CHANNEL, [2, 2], channels=channels)
    stored = read("[[2.0,4],[2,4]]", operand)
    assert stored.tolist() == [[4, 8], [1, 2]]
    assert real_values(stored, operand).tolist() == [[2, 4], [2, 4]]


@pytest.mark.parametrize(
    ("literal", "operand", "message"),
    [
        ("1,256", uint8([2]), 'holds 256 at [1], but input "x" is uint8 [2]'),
        ("-1", uint8([1]), "from 0 to 255"),
        ("nan", uint8([1]), "holds nan"),
        ("2.5", ints([1]), "holds 2.5"),
        ("inf", ints([1]), "holds inf"),
        ("2147483648", ints([1]), "holds 2147483648"),
        ("1e39", floats([1]), "the largest float32"),
        ("1e999", floats([1]), "too large for any type"),
        ("2", tensor(OperandType.TENSOR_BOOL8, [1]), "give true, false"),
        ("5", floats([2]), "holds 1 value, but"),
        ("[[1,2,3],[4,5,6]]", floats([3, 2]), "transpose it"),
        ("[[1],[2]]", floats([1, 2]), "[2,1], but"),
        ("[1,2,3,4]", floats([2, 2]), "reshape it"),
        ("1,2,3", floats([None, 2]), "a multiple of 2"),
        ("1,2,3,4", floats([None, None, 2]), "4 values without a shape"),
    ],
)
def test_nothing_is_wrapped_truncated_or_transposed(literal, operand, message):
    assert message in refusal(literal, operand)


@pytest.mark.parametrize(
    ("given", "declared", "fitted"),
    [
        ((2, 3), (1, 2, 3), (1, 2, 3)),
        ((2, 3), (None, None, 3), (1, 2, 3)),
        ((2, 3), (1, 2, 3, 1), (1, 2, 3, 1)),
        ((1, 1, 3), (3,), (3,)),
        ((2, 3), None, (2, 3)),
        ((), None, (1,)),
    ],
)
def test_outer_extents_of_one_come_and_go(given, declared, fitted):
    assert read(np.ones(given).tolist(), floats(declared)).shape == fitted


def test_an_unknown_extent_is_not_a_place_to_transpose_into():
    assert "[3], but" in refusal("[1,2,3]", floats([3, None]))


def test_standard_input(monkeypatch):
    array = np.array([1, 2], np.int32)
    npy, npz = io.BytesIO(), io.BytesIO()
    np.save(npy, array)
    np.savez(npz, array)
    contents = [npy.getvalue(), npz.getvalue(), b" [1, 2]", b"1\n2\n"]
    for argument, content in [*(("-", c) for c in contents), ("x=-.bin", array.tobytes())]:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        assert read(argument, ints([2])).tolist() == [1, 2]
    assert "standard input is empty" in refusal("-", ints([2]))
