"""A command that chooses file names replaces only what nncli wrote and nobody changed."""

import shutil

import numpy as np
import pytest

import nncli
from nncli.compiler.standalone import archive, library, sources
from nncli.folders import OutputFolder
from tests.cli.harness import cli, words
from tests.cli.models import DIGITS, LOOP, SAMPLES

IMAGE = SAMPLES / "digit.png"
LIBRARY = ("libmodel.a", "model.h", "model_example/main.c", "model_example/CMakeLists.txt")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(path, folder, *arguments):
    before = contents(folder)
    assert f"would overwrite {path}," in words(cli(*arguments, status=1).stderr)
    after = contents(folder)
    assert {p: after[p] for p in after if p.name != ".nncli-progress"} == {
        p: before[p] for p in before if p.name != ".nncli-progress"
    }


def append(path):
    path.write_bytes(path.read_bytes() + b"\n/* mine */\n")


def compiling(folder, model=DIGITS, target="x86_64-linux"):
    return "compile", model, "--target", target, "--output", folder


@pytest.mark.parametrize("name", LIBRARY)
def test_a_library_keeps_the_users_own_file(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert_refused(tmp_path / name, tmp_path, *compiling(tmp_path))


def change_a_digit(path):
    content = path.read_bytes()
    at = content.index(b"1", 400 * (path.suffix != ".txt"))
    path.write_bytes(content[:at] + b"2" + content[at + 1 :])


@pytest.mark.parametrize("edit", [append, change_a_digit])
@pytest.mark.parametrize("name", LIBRARY)
def test_a_library_keeps_an_edited_file(name, edit, tmp_path):
    cli(*compiling(tmp_path))
    edit(tmp_path / name)
    assert_refused(tmp_path / name, tmp_path, *compiling(tmp_path))


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("target", ["x86_64-linux", "aarch64-macos"])
def test_an_untouched_library_is_replaced(target, has_checksums, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(library, "__version__", "0.0.1")
        if not has_checksums:
            earlier.setattr(sources, "_with_checksum", lambda text, _: text)
            earlier.setattr(archive, "crc32", lambda _: 0)
        cli(*compiling(tmp_path, LOOP, target))
    for name in LIBRARY[1:]:  # as Git does on Windows
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes().replace(b"\n", b"\r\n"))
    cli(*compiling(tmp_path))
    assert f"nncli {nncli.__version__} for x86_64-linux" in (tmp_path / "model.h").read_text()


def test_a_dump_keeps_a_changed_tensor_and_a_file_of_the_same_name(tmp_path):
    dumping = "run", DIGITS, "-i", IMAGE, "--dump"
    for _ in range(2):
        cli(*dumping, tmp_path / "a")
    tensor = min((tmp_path / "a").glob("*.npy"))
    np.save(tensor, [1])
    assert_refused(tensor, tmp_path, *dumping, tmp_path / "a")
    (tmp_path / "b").mkdir()
    assert_refused(shutil.copy(tensor, tmp_path / "b"), tmp_path, *dumping, tmp_path / "b")


def test_exported_cases_keep_a_changed_file(tmp_path):
    exporting = "test", min(SAMPLES.rglob("*.mod.py")), "--export", tmp_path
    for _ in range(2):
        cli(*exporting)
        for path in (*tmp_path.rglob("case.json"), *tmp_path.rglob(".nncli-files")):
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    append(manifest := min(tmp_path.rglob("case.json")))
    assert_refused(manifest, tmp_path, *exporting)


@pytest.mark.parametrize("restart", [(), ("--restart",)])
def test_a_data_set_keeps_foreign_and_changed_results(restart, tmp_path):
    data, results = tmp_path / "data", tmp_path / "results"
    data.mkdir(), results.mkdir()
    shutil.copy(IMAGE, data / "a.png")
    running = "run", DIGITS, "--each", data, "-o", results, *restart
    np.savez(output := results / "a.png.npz", mine=[1])
    assert_refused(output, results, *running)
    output.unlink()
    cli(*running)
    append(results / "summary.csv")
    assert_refused(results / "summary.csv", results, *running)
    (results / "summary.csv").unlink()
    np.savez(output, mine=[1])
    assert_refused(output, results, *running)


def test_files_that_a_killed_run_was_writing_are_ours(tmp_path):
    writing = OutputFolder(tmp_path).replacing(["a"])
    writing.__enter__()
    (tmp_path / "a").write_text("whole, but never listed")
    with OutputFolder(tmp_path) as outputs:
        outputs.require_ours(["a"])
        with outputs.replacing(["a"]):
            (tmp_path / "a").unlink()
    assert not contents(tmp_path)
