"""An ONNX model is imported once, and again as soon as anything that it depends on changes."""

import os
import shutil
from dataclasses import fields, replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import nncli
from nncli import limits, own_code
from nncli.convert.onnx import reader
from nncli.errors import warn
from nncli.runtime import imports
from nncli.runtime.cache import DiskCache
from tests.cli.harness import cli, cli_json
from tests.cli.models import REFERENCE

SIZE = 512


def save(path, factor, external=False):
    """It multiplies its input by `factor`."""
    weights = numpy_helper.from_array(np.full((1, SIZE), factor, np.float32), "w")
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["n", None]) for n in "xy")
    graph = helper.make_graph(
        [helper.make_node("Mul", ["x", "w"], ["y"])], "g", [x], [y], [weights]
    )
    path.with_name("weights.bin").unlink(missing_ok=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, path, save_as_external_data=external, location="weights.bin")
    return path


@pytest.fixture
def reads(monkeypatch, tmp_path):
    """Each real import."""
    monkeypatch.setenv("NNCLI_CACHE_DIR", str(tmp_path / "cache"))
    seen, read = [], reader.read
    monkeypatch.setattr(reader, "read", lambda *given: seen.append(given) or read(*given))
    return seen


def run(path, *options, **details):
    return cli_json("run", path, "-i", "x=[[1]]", "-d", REFERENCE, *options, **details)


def result(path, *options):
    return run(path, *options)["outputs"]["y"]["values"][0][0]


@pytest.mark.parametrize("external", [False, True])
def test_new_content_is_seen_even_at_the_same_size_and_time(external, reads, tmp_path):
    path = save(tmp_path / "m.onnx", 2, external)
    assert (result(path), result(path), len(reads)) == (2, 2, 1)
    changed = tmp_path / "weights.bin" if external else path
    before = changed.stat()
    changed.write_bytes(changed.read_bytes().replace(*(np.float32(n).tobytes() for n in (2, 3))))
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (result(path), result(path), len(reads)) == (3, 3, 2)


def test_a_file_that_changes_during_its_import_is_not_kept(reads, tmp_path, monkeypatch):
    path, read = save(tmp_path / "m.onnx", 2), reader.read
    monkeypatch.setattr(reader, "read", lambda *given: (read(*given), save(path, 3))[0])
    assert result(path) == 2 and not (tmp_path / "cache").exists()


def test_external_data_stays_protected_and_inside_its_folder(reads, tmp_path):
    (tmp_path / "in").mkdir()
    path, data = save(tmp_path / "in" / "m.onnx", 2, external=True), tmp_path / "in" / "weights.bin"
    assert result(path) == 2
    assert "overwrite" in run(path, "-o", data, status=1)["error"]["message"] and len(reads) == 1
    moved = data.rename(tmp_path / "outside.bin")
    assert "weights.bin" in run(path, status=1)["error"]["message"]
    if os.name == "posix":
        data.symlink_to(moved)
        assert "not inside" in run(path, status=1)["error"]["message"]


def test_options_and_code_are_part_of_the_key(reads, tmp_path, monkeypatch):
    path = save(tmp_path / "m.onnx", 2)
    for options in 2 * [(), ("--relaxed",), ("--input-shape", "x=1,1")]:
        result(path, *options)
    assert len(reads) == 3
    monkeypatch.setattr(imports, "code_digest", lambda *_: b"edited")
    assert (result(path), len(reads)) == (2, 4)


def test_the_digest_follows_each_file_of_its_packages(tmp_path, monkeypatch):
    def digest(edited):
        for name in "limits", "ops/families/a", "graph/a", "model/a", "container/a", edited:
            (path := tmp_path / "nncli" / f"{name}.py").parent.mkdir(parents=True, exist_ok=True)
            path.write_text("edited" if name == edited else "")
        (tmp_path / "nncli" / "rewrite").mkdir(exist_ok=True)
        monkeypatch.setattr(own_code, "_ROOT", root := tmp_path / edited.replace("/", "-"))
        shutil.move(tmp_path / "nncli", root).joinpath("convert").mkdir(exist_ok=True)
        return own_code.code_digest("convert")

    assert digest("report/a") == digest("report/b")
    edits = "cli/a", "limits", "ops/families/a", "rewrite/a", "convert/onnx/lowerings/a"
    assert len(set(map(digest, edits))) == len(edits)


def test_the_cache_settings_and_limit_hold(reads, tmp_path, monkeypatch):
    path, elsewhere = save(tmp_path / "m.onnx", 2, external=True), tmp_path / "elsewhere"
    for options in 2 * [("--no-cache",), ("--cache-dir", elsewhere)]:
        result(path, *options)
    assert len(reads) == 3
    cli("inspect", path)
    monkeypatch.setattr(limits, "CACHED_IMPORT_BYTES", 4 * SIZE)
    assert result(path) == 2 and not (tmp_path / "cache").exists()

    (entry,) = elsewhere.iterdir()
    entry.write_bytes(entry.read_bytes().replace(np.float32(2).tobytes(), bytes(4)))
    assert result(path, "--cache-dir", elsewhere) == 2


def test_warnings_and_losses_are_repeated(tmp_path):
    path, cache = save(tmp_path / "m.onnx", 2), DiskCache(tmp_path / "cache")

    def load():
        warn("beware")
        model = nncli.load(path)
        return replace(model, source=replace(model.source, losses=("lost",)))

    for loader in load, pytest.fail:
        with pytest.warns(nncli.NnapiWarning, match="beware") as issued:
            model = imports.cached_import(path, (), loader, cache)
        assert (len(issued), model.source.losses) == (1, ("lost",))


def test_a_recalled_model_has_every_field(shared, tmp_path):
    def plain(model):
        def shown(value):
            return model.numbers[value] if value in model.graphs else value

        parts = [part for graph in model.graphs for part in (*graph.operands, *graph.operations)]
        rows = [[shown(getattr(part, field.name)) for field in fields(part)] for part in parts]
        return rows, model.source, model.extensions, model.relaxed

    path, cache = shared / "models" / "silero_vad.onnx", DiskCache(tmp_path)
    first = imports.cached_import(path, (), lambda: nncli.load(path), cache)
    assert plain(imports.cached_import(path, (), pytest.fail, cache)) == plain(first)
