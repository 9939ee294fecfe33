"""No command writes over a file that it reads, or over a file of another kind."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nncli
from tests import ROOT
from tests.cli.harness import cli, words

SAMPLES = ROOT / "samples"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(SAMPLES / "specs", "specs")
    for name in ("a.nnm", "b.nnm"):
        shutil.copy(SAMPLES / "fibonacci_while.nnm", name)
    nncli.save(nncli.load("a.nnm"), "a.json")
    Path("data").mkdir()
    for name in ("n.txt", "data/n.csv"):
        Path(name).write_text("5\n")
    Path("truth.csv").write_text("n.csv,0\n")
    Path("data/n.json").write_text('{"n": [5]}')
    Path("reports").mkdir()
    Path("reports/summary.csv").write_text("month,sales\n")
    os.link("n.txt", "alias.txt")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("test --junit specs/dense.mod.py specs/max_pool.mod.py", "that of a spec"),
        ("inspect --html a.nnm b.nnm", "that of a model"),
        ("inspect a.nnm --html a.nnm", "which the command reads"),
        ("run a.json -i n=5 -o a.json", "which the command reads"),
        ("run a.nnm -i n=5 -o b.nnm", "that of a model"),
        ("run a.nnm -i n=n.txt -o data/../n.txt", "overwrite n.txt"),
        ("run a.nnm -i n.txt -o alias.txt", "overwrite n.txt"),
        ("run a.nnm -i n=5 --expect n.txt -o n.txt", "which the command reads"),
        ("run a.nnm -i n=5 --labels n.txt -o n.txt", "which the command reads"),
        (
            "run a.nnm --each data -o out --true-labels truth.csv --summary truth.csv",
            "which the command reads",
        ),
        ("convert a.nnm n.txt", "that of a tensor or label file"),
        ("run a.nnm -i n=5 -o a.json", "it holds a model"),
        ("quantize a.nnm data/n.json --calibrate data", "it holds tensors"),
        ("convert a.nnm b.onnx", "not one that TARGET takes"),
        ("run a.nnm --each data -o reports", "which nncli did not write"),
    ],
)
def test_a_target_is_refused_before_anything_is_written(line, cause):
    before = contents()
    is_usage = "that of" not in cause and ("--html" in line or "--summary" in line)
    assert cause in words(cli(*line.split(), status=2 if is_usage else 1).stderr)
    assert contents() == before


@pytest.mark.skipif(sys.platform == "win32", reason="it needs symbolic links")
def test_a_link_to_another_kind_of_file_is_refused():
    Path("page.html").symlink_to("b.nnm")
    before = contents()
    assert "that of a model" in words(
        cli("inspect", "a.nnm", "--html", "page.html", status=1).stderr
    )
    assert contents() == before


@pytest.mark.skipif(sys.platform == "win32", reason="it needs /dev/stdin")
def test_a_file_on_standard_input_is_a_source():
    line = "-m nncli run a.nnm -d nnapi-reference -i -.txt -o n.txt"
    with Path("n.txt").open() as file:
        done = subprocess.run([sys.executable, *line.split()], stdin=file, capture_output=True)
    assert b"which the command reads" in done.stderr
    assert Path("n.txt").read_text() == "5\n"


def test_a_dump_does_not_replace_its_own_input():
    cli("run", "a.nnm", "-i", "n=5", "--dump", "dump")
    cli("run", "a.nnm", "-i", "n=6", "--dump", "dump")
    before, (given,) = contents(), Path("dump").glob("input0*")
    refusal = cli("run", "a.nnm", "-i", given, "--dump", "dump", status=1)
    assert "which the command reads" in words(refusal.stderr)
    assert contents() == before


@pytest.mark.parametrize("name", ["a.nnm", "a.json"])
def test_a_model_in_its_own_format_converts_in_place(name):
    before = contents()
    cli("convert", name, name)
    assert contents() == before


def test_an_earlier_output_and_an_ending_of_no_known_kind_are_allowed():
    for _ in range(2):
        cli("run", "a.nnm", "-i", "n=5", "-o", "out.json")
        cli("test", "specs/max_pool.mod.py", "--junit", "report")
    assert Path("report").read_text().startswith("<?xml")
