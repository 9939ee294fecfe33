"""Open extents go by the names that the source model gives them."""

import json
from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli.errors import BadData
from nncli.model import Model
from tests.cli.harness import cli
from tests.container.every_field import FROZEN, with_open_extents


def test_reports_show_extents_by_name():
    path = FROZEN / "v3-extents.nnm"
    assert "TENSOR_FLOAT32 [batch_size, 2]" in cli("inspect", path).stdout
    (x,) = json.loads(cli("inspect", path, "--json").stdout)["inputs"]
    assert (x["shape"], x["extent_names"]) == ([None, 2], ["batch_size", ""])
    with pytest.raises(BadData, match=r"takes float32 \[batch_size, 2\]"):
        nncli.compile(nncli.load(path), devices=["nnapi-reference"]).run([np.ones((1, 3), "f")])


def test_a_name_is_only_text(tmp_path):
    graph = with_open_extents().main
    x = replace(graph.operands[0], extent_names=("[/b]\x1b[2J" + "n" * 500, ""))
    nncli.save(Model(replace(graph, operands=(x, graph.operands[1]))), tmp_path / "m.nnm")
    shown = cli("inspect", tmp_path / "m.nnm").stdout
    assert "[/b]" in shown and "\x1b" not in shown and "n" * 50 not in shown
