import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from nncli import limits
from tests.cli.harness import cli, cli_json, words
from tests.cli.models import DIGITS, LOOP, NPU, REFERENCE, SAMPLES, chain, saved, three_layers

GPU = SAMPLES / "profiles" / "toy-gpu.toml"


class Page:
    def __init__(self, folder, *arguments, status=0):
        path = folder / "errors.html"
        self.result = cli_json("compare", *arguments, "--html", path, status=status)
        assert self.result["html"] == str(path)
        self.source = path.read_text("utf-8")
        self.body = ElementTree.fromstring(re.search("<body>.*</body>", self.source, re.S)[0])
        self.text = words("".join(self.body.itertext()))
        self.labels = {label.text: label for label in self.body.iter("text")}

    def own_heights(self):
        return [float(c.get("cy")) for c in self.body.iter("circle") if c.get("id")]

    def accumulated_heights(self):
        path = self.body.find(".//path[@id='accumulated']").get("d")
        return [float(y) for y in re.findall(r"L\S+ ([\d.]+)", path)]

    def height_of(self, label):
        return float(self.labels[label].get("y")) - 4

    def decibels(self, heights):
        """Reads heights off the chart's own axis."""
        ticks = [label for label in self.labels if re.fullmatch(r"-?\d+ dB", label)]
        values = [float(label.split()[0]) for label in ticks]
        return list(np.interp(heights, [self.height_of(label) for label in ticks], values))


def test_the_chart_of_two_models_shows_the_measured_errors(tmp_path):
    coarse = three_layers(tmp_path / "b.nnm", [1 / 127, 2 / 127, 0.5, 8 / 127])
    page = Page(tmp_path, three_layers(tmp_path / "a.nnm"), coarse)
    tensors = page.result["tensors"]
    for key, heights in (("own", page.own_heights()), ("accumulated", page.accumulated_heights())):
        assert len(heights) == 3
        for tensor, height in zip(tensors, heights, strict=True):
            sqnr = float(tensor[key]["sqnr_db"])
            if sqnr == np.inf:
                assert height == page.height_of("identical")
            else:
                assert page.decibels([height]) == [pytest.approx(sqnr, abs=0.1)]
    assert "largest own error: operation 1" in page.labels


def test_a_failed_comparison_still_writes_its_page(tmp_path):
    overflowing = SAMPLES / "normalize.nnm", "-i", "x=10,20,30,400", "-d", GPU
    page = Page(tmp_path, *overflowing, status=1)
    assert 'First divergence: operation 0 MUL "squares" on toy-gpu' in page.text
    assert "float16 overflow" in page.text
    assert "first divergence: operation 0" in page.labels
    assert page.own_heights()[0] == page.height_of("−∞ dB")
    links = [link.get("href") for link in page.body.iter("a")]
    assert links == [f"#{row.get('id')}" for row in page.body.find(".//tbody")]
    assert len(links) == 4


def test_operations_inside_a_loop_are_plotted(tmp_path):
    page = Page(tmp_path, LOOP, "-i", "n=5", "-d", "feature-level-4")
    assert page.own_heights() == [page.height_of("identical")] * len(page.result["operations"])
    assert "subgraph 2, operation 1 ADD" in page.text


def test_long_names_stand_whole(tmp_path):
    name = "feature_extractor/" * 5 + "block_7/Relu6"
    page = Page(tmp_path, saved(chain("TANH", name=name), tmp_path), "-d", "feature-level-4")
    assert name in "".join(page.body.find(".//tbody/tr").itertext())


def test_what_the_device_never_ran_is_not_called_identical(tmp_path):
    page = Page(tmp_path, DIGITS, "-d", NPU, "-d", REFERENCE)
    on_device = [row["device"] != REFERENCE for row in page.result["operations"]]
    assert [row[1].text == "identical" for row in page.body.find(".//tbody")] == on_device
    assert len(page.own_heights()) == sum(on_device) == 4


def test_the_largest_own_error_is_marked_though_the_device_passes(tmp_path):
    model = replace(chain("ABS", "TANH", "NEG", "ABS", shape=(1, 64)), relaxed=True)
    page = Page(tmp_path, saved(model, tmp_path), "-d", GPU)
    worst = np.argmin([float(row["own"]["sqnr_db"]) for row in page.result["operations"]])
    assert f"largest own error: operation {worst}" in page.labels
    marked = [row.get("id") for row in page.body.iterfind(".//tbody/tr") if row.findall(".//mark")]
    assert marked == [f"row{worst}"]


def test_text_from_a_model_stays_text(tmp_path):
    name = "</title><script>alert(1)</script>&$rows\x1b"
    model = saved(chain("TANH", name=name), tmp_path)
    for arguments in ((model, "-d", "feature-level-4"), (model, model)):
        page = Page(tmp_path, *arguments)
        assert "<script" not in page.source
        assert "</title><script>alert(1)</script>&$rows\\x1b" in page.text
        assert not re.search(r"src=|url\(|href=\"[^#]", page.source)


def test_a_page_needs_the_error_of_each_operation(tmp_path, monkeypatch):
    html = "--html", tmp_path / "errors.html"
    for more in (["--outputs-only"], [DIGITS, "--each", SAMPLES]):
        assert "--html cannot be" in words(cli("compare", DIGITS, *more, *html, status=2).stderr)
    monkeypatch.setattr(limits, "DRAWN_OPERATIONS", 5)
    assert "leave out --html" in cli("compare", DIGITS, "-d", REFERENCE, *html, status=1).stderr
    assert not html[1].exists()
