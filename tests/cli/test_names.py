"""Names from a model stay text in every report, and choose no file's place."""

import csv
import re
import zipfile
from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli.model import ExtensionCode, Model
from tests.cli.harness import cli, cli_json_lines
from tests.cli.models import NPU, REFERENCE
from tests.graphs import branch, chain

NAME = "=../../[/b]<b>\x1b]0;\a\x9b"
SHOWN = r"=../../[/b]<b>\x1b]0;\x07\x9b"
OUR_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[mlhKA]|\r")  # colour, and progress bars
INPUTS = "-i true -i 1,2"
SPLIT = f"-d {{npu}} -d {REFERENCE}"


def renamed(graph):
    operands = [
        replace(o, name=f"{NAME}{i}", subgraph=o.subgraph and renamed(o.subgraph))
        for i, o in enumerate(graph.operands)
    ]
    operations = [replace(o, name=NAME, label=NAME, reason=NAME) for o in graph.operations]
    return replace(graph, operands=tuple(operands), operations=tuple(operations), name=NAME)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Deep enough for whatever escapes it to be found."""
    folder = tmp_path / "a" / "b" / "c"
    (folder / "data").mkdir(parents=True)
    monkeypatch.chdir(folder)
    main = renamed(branch(chain("ADD", "POW").main, chain("MUL").main).main)
    nncli.save(Model(main), "if.nnm")
    main = renamed(chain("ADD", "POW").main)
    nncli.save(Model(main), "plain.nnm")
    first, second = main.operations
    for file, changed in {
        "invalid.nnm": replace(first, inputs=first.inputs[:1]),
        "extension.nnm": replace(first, type=ExtensionCode(NAME, 1)),
    }.items():
        nncli.save(Model(replace(main, operations=(changed, second))), file)
    (folder / "labels.txt").write_text(f"{NAME}\n{NAME}\n", "utf-8")
    np.save("data/=[b].npy", np.ones(2, np.float32))
    yield folder
    assert [
        path for path in tmp_path.rglob("*") if path.is_file() and folder not in path.parents
    ] == []
    assert all(path.name.isprintable() for path in folder.rglob("*"))


def arguments(line):
    return [word.format(npu=NPU) for word in line.split()]


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("validate invalid.nnm", 1),
        ("validate extension.nnm", 1),
        ("validate if.nnm --feature-level 1", 1),
        ("inspect if.nnm --operations", 0),
        ("inspect invalid.nnm --operations", 1),
        ("inspect extension.nnm --operations", 1),
        (f"devices plain.nnm {SPLIT}", 0),
        (f"compile if.nnm {SPLIT}", 0),
        ("compile plain.nnm -d feature-level-1", 1),
        (f"run if.nnm {INPUTS} -d {REFERENCE} --labels labels.txt --dump dump", 0),
        (f"run if.nnm {INPUTS} -d {REFERENCE} --expect 0,0", 1),
        (f"run if.nnm -i true -d {REFERENCE}", 1),
        (f"run plain.nnm -i 1,2,3 -d {REFERENCE}", 1),
        (f"compare if.nnm {INPUTS} {SPLIT}", 1),  # the accelerator takes nothing
        ("convert extension.nnm copy.json --strict", 1),
    ],
)
def test_in_a_report(line, status):
    result = cli(*arguments(line), status=status, env={"FORCE_COLOR": "1", "COLUMNS": "400"})
    shown = OUR_ESCAPES.sub("", result.output)
    assert SHOWN in shown
    assert shown.replace("\n", "").isprintable()

    result = cli(*arguments(line), "--json", status=status)
    assert result.output.replace("\n", "").isprintable()


def test_in_a_page(folder):
    pytest.importorskip("pygraphviz")
    cli(*arguments(f"inspect if.nnm --html page.html {SPLIT}"))
    page = (folder / "page.html").read_text("utf-8")
    assert "[/b]&lt;b&gt;" in page
    assert "[/b]<b>" not in page and "\x1b" not in page


def test_in_the_files_of_a_data_set(folder):
    line = f"run plain.nnm --each data -o out --labels labels.txt -d {REFERENCE}"
    assert cli_json_lines(*arguments(line))[0]["failed"] == 0
    with (folder / "out" / "summary.csv").open(encoding="utf-8", newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["file"], row["label"][:8]) == ("'=[b].npy", "'=../../")
    with zipfile.ZipFile("out/=[b].npy.npz") as archive:
        assert archive.namelist() == ["arr_0.npy"]
