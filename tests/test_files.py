import copy
import errno
import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest

import nncli
from nncli.container import digest
from nncli.errors import BadData, OpFailed
from nncli.files import map_file, reading, write_atomically
from tests import ROOT


@pytest.mark.parametrize(
    ("interruption", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), OpFailed)],
)
def test_an_interrupted_write_harms_nothing(tmp_path, interruption, raised):
    path = tmp_path / "model.nnm"
    path.write_bytes(b"old")
    with pytest.raises(raised), write_atomically(path) as file:
        file.write(b"half")
        raise interruption
    assert [(p.name, p.read_bytes()) for p in tmp_path.iterdir()] == [("model.nnm", b"old")]


def test_two_writers_leave_one_whole_file(tmp_path):
    path = tmp_path / "out"
    with write_atomically(path) as slow:
        slow.write(b"slow ")
        with write_atomically(path) as fast:
            fast.write(b"fast writer")
        slow.write(b"writer")
    assert [p.read_bytes() for p in tmp_path.iterdir()] == [b"slow writer"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("missing", "No such file"), ("empty", "the file is empty"), (".", "not a regular file")],
)
def test_an_unreadable_file_is_named(tmp_path, name, message):
    (tmp_path / "empty").touch()
    with pytest.raises(BadData, match=message) as caught, reading(tmp_path / name):
        map_file(tmp_path / name)
    assert caught.value.message.startswith(str(tmp_path))


@pytest.mark.skipif(os.name != "posix", reason="only POSIX has these modes")
def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    path = tmp_path / "model.nnm"
    path.touch(0o600)
    with write_atomically(path) as file:
        file.write(b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_a_loop_of_links_is_an_error_that_names_the_target(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    for path in (tmp_path / "loop", tmp_path / "loop/out"):
        with pytest.raises(OpFailed, match=r"cannot write .*loop.*links"), write_atomically(path):
            pass


DIGITS = ROOT / "samples/digits.nnm"


@pytest.mark.parametrize("ending", [".nnm", ".tflite"])
def test_overwriting_a_loaded_file_does_not_change_the_model(tmp_path, ending):
    if ending == ".tflite":
        pytest.importorskip("ai_edge_litert")
    path = tmp_path / f"model{ending}"
    nncli.save(nncli.load(DIGITS), path)
    model = nncli.load(path)
    before = digest(model)
    path.write_bytes(bytes(path.stat().st_size))
    assert digest(model) == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc")
def test_a_loaded_model_holds_no_descriptor_and_no_mapping(tmp_path):
    path, process = shutil.copy(DIGITS, tmp_path), Path("/proc/self")
    model = nncli.load(path)
    assert Path(path) not in [link.resolve() for link in (process / "fd").iterdir()]
    assert path not in (process / "maps").read_text()
    assert model.inputs


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
@pytest.mark.parametrize("ending", [".onnx", ".tflite"])
def test_a_model_outlives_the_truncation_of_a_large_file(tmp_path, ending):
    path, gap = tmp_path / f"m{ending}", 2**29
    if ending == ".onnx":
        onnx = pytest.importorskip("onnx")
        source = onnx.load(ROOT / "samples/pytorch/digits.onnx")
        onnx.save(source, path, save_as_external_data=True, location="data", size_threshold=256)
    else:
        pytest.importorskip("ai_edge_litert")
        nncli.save(nncli.load(DIGITS), path)
    large = tmp_path / "data" if ending == ".onnx" else path
    before = digest(nncli.load(path))
    os.truncate(large, large.stat().st_size + gap)
    model = nncli.load(path)
    assert str(large) not in Path("/proc/self/maps").read_text()  # which would end in SIGBUS
    os.truncate(large, 0)
    assert digest(model) == before


@pytest.mark.parametrize("duplicate", [lambda m: pickle.loads(pickle.dumps(m)), copy.deepcopy])
@pytest.mark.parametrize("name", ["digits", "fibonacci_while", "fibonacci_extension_quant64"])
def test_a_model_pickles(name, duplicate):
    model = nncli.load(ROOT / f"samples/{name}.nnm")
    assert digest(duplicate(model)) == digest(model)
