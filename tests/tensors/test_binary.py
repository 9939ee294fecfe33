import io
import os
import random
import tracemalloc
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from nncli.errors import BadData
from nncli.model import OperandType, tensor
from tests.tensors.places import floats, ints, read, refusal

pytestmark = pytest.mark.usefixtures("file")
ARRAY = np.arange(6).reshape(2, 3)


def header(shape):
    content = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(content, fields)
    return content.getvalue()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f8", "f2", "i8", ">i2", "u1"])
def test_npy_in_any_order_and_type_that_fits(dtype, order):
    np.save("x.npy", ARRAY.astype(dtype, order=order))
    for operand in (floats([2, 3]), ints([2, 3])):
        array = read("x.npy", operand)
        assert (array.dtype, array.tolist()) == (operand.type.dtype, ARRAY.tolist())


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (ARRAY.T, 'holds int64 [3,2], but input "x" is float32 [2,3] (TENSOR_FLOAT32)'),
        (ARRAY * 1j, "complex128 [2,3]"),
        (ARRAY.astype("U1"), "<U1 [2,3]"),
        (ARRAY.astype(object), "pickled Python objects, which are never loaded"),
    ],
)
def test_the_wrong_array(array, message):
    np.save("x.npy", array)
    np.savez("x.npz", x=array)
    assert message in refusal("x.npy", floats([2, 3]))
    assert message in refusal("x.npz", floats([2, 3]))


@pytest.mark.parametrize("shape", [(2**31, 2**31, 4), (65536, 65536, 256), (-1, -1), (2,), (0,)])
def test_a_header_must_match_the_bytes_that_follow(file, shape):
    assert "but 4 follow" in refusal(file("x.npy", header(shape) + bytes(4)), floats(None))


def test_a_compressed_giant_is_refused_before_it_is_unpacked(monkeypatch):
    np.savez_compressed("x.npz", x=np.zeros(2**20, np.float32))
    monkeypatch.setattr(np, "frombuffer", pytest.fail)
    assert "[1048576], but" in refusal("x.npz", floats([2]))
    assert "raise --max-memory" in refusal("x.npz", floats([None]), max_memory=2**20)


def test_an_archive_of_something_else():
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.writestr("x.npy", "not an array")
    assert "not a valid .npy file" in refusal("x.npz", floats([2]))


def test_raw_bytes_are_stored_values_in_the_models_shape(file):
    file("x.BIN", ARRAY.astype("<i4").tobytes())
    assert read("x.BIN", ints([None, 3])).tolist() == ARRAY.tolist()
    assert "holds 24 bytes" in refusal("x.BIN", ints([2, 2]))
    assert "without a shape" in refusal("x.BIN", ints([None, None]))
    assert "a multiple of 4 bytes" in refusal(file("odd.bin", b"12345"), ints([None]))
    flags = read(file("flags.raw", b"\0\2"), tensor(OperandType.TENSOR_BOOL8, [2]))
    assert flags.tobytes() == b"\0\1"


def test_onnx_tensors(file):
    onnx = pytest.importorskip("onnx")
    proto = onnx.numpy_helper.from_array(ARRAY, "another name")
    assert read(file("x.pb", proto.SerializeToString()), ints([2, 3])).tolist() == ARRAY.tolist()
    proto.dims[0] = 2**40
    assert "claims the shape" in refusal(file("x.pb", proto.SerializeToString()), ints(None))
    proto.data_location = onnx.TensorProto.EXTERNAL
    assert "in another file" in refusal(file("x.pb", proto.SerializeToString()), ints(None))
    assert "not an ONNX tensor" in refusal(file("x.pb", b"\xff\xff"), ints(None))


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.pb", "x.png", "x.tif", "x.json", "x.csv"])
@pytest.mark.filterwarnings("ignore")
def test_damage_gives_an_array_or_a_refusal(file, name):
    onnx, image = pytest.importorskip("onnx"), pytest.importorskip("PIL.Image")
    np.save("x.npy", ARRAY)
    np.savez_compressed("x.npz", x=ARRAY)
    file("x.pb", onnx.numpy_helper.from_array(ARRAY).SerializeToString())
    for picture in ("x.png", "x.tif"):
        image.fromarray(ARRAY.astype(np.uint8)).save(picture)
    file("x.json", str(ARRAY.tolist()))
    file("x.csv", 'a,"b",c\n0,1,2\n3,4,5.0\n')
    sound, rng = Path(name).read_bytes(), random.Random(0)
    assert read(name, ints([2, 3])).tolist() == ARRAY.tolist()
    for _ in range(300):
        start = rng.randrange(len(sound))
        junk = bytes(rng.choice([rng.randrange(256), *b'\0\xff\n",-9']) for _ in range(2))
        damaged = (
            sound[:start] + junk[: rng.randrange(3)] + sound[start + rng.choice([1, 2, 999]) :]
        )
        with suppress(BadData):
            assert read(file(name, damaged), ints([2, 3])).shape == (2, 3)


def npy_header(shape):
    header = io.BytesIO()
    fields = {"descr": "|u1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


LARGE = 2**28


@pytest.mark.parametrize(
    ("name", "start", "reason"),
    [
        ("x.npy", npy_header((LARGE,)), "uint8 [268435456]"),
        ("x.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\x0f", "not a valid .npy"),
        ("x.npz", b"PK", "not a valid .npz"),
        ("x.pb", b"\x08", "give 4 values"),
        ("x.png", b"junk", "not an image"),
        ("x.png", b"\xff\xd8\xff", "header is longer"),
        ("x.webp", b"RIFF\0\0\0\0WEBPVP8 ", "header is longer"),
    ],
    ids=range(7),
)
def test_a_large_wrong_file_is_refused_without_being_read(file, monkeypatch, name, start, reason):
    monkeypatch.setattr("nncli.limits.HEADER_BYTES", 2**20)
    path = file(name, start)
    os.truncate(path, len(start) + LARGE)
    tracemalloc.start()
    try:
        assert reason in refusal(path, floats([2, 2]))
        assert tracemalloc.get_traced_memory()[1] < LARGE / 16
    finally:
        tracemalloc.stop()
