import base64
import hashlib
import html
import json
import os
import re
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from itertools import combinations
from pathlib import Path
from pkgutil import resolve_name

import pytest

import nncli
from nncli import OperandType, limits
from nncli.model import ExtensionCode, readable_type
from nncli.ops import extra
from nncli.report.page.layout import Point, lay_out
from tests.cli.harness import cli, cli_json, words
from tests.cli.models import DIGITS, LOOP, NPU, REFERENCE, SAMPLES, broken, chain, saved

pytest.importorskip("pygraphviz")

MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;$script<!--\x1b"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.path, self.source = path, path.read_text("utf-8")
        self.tags, self.texts = [], []
        self.feed(self.source)
        self.data = json.loads(re.search(r'type="application/json">(.*?)</script>', self.source)[1])
        self.cards = {card["id"]: card for card in self.data["cards"]}

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.lasttag == "text":
            self.texts.append(data)


def page_of(model, folder, *devices, status=0):
    options = [word for device in devices for word in ("-d", device)]
    result = cli_json("inspect", model, "--html", folder / "page.html", *options, status=status)
    assert result["html"] == str(folder / "page.html")
    return Page(folder / "page.html")


def test_a_card_shows_its_device_shape_quantization_and_refusal(tmp_path):
    page = page_of(DIGITS, tmp_path, NPU, REFERENCE)
    drawn = words(" ".join(page.texts))
    assert (
        "2 AVERAGE_POOL_2D pool [1,4,4,32] QUANT8_ASYMM scale 0.0793, zero point 0 "
        "partition 2 on nnapi-reference ✕ toy-npu: it has no AVERAGE_POOL_2D 3 RESHAPE"
    ) in drawn
    classes = [attributes.get("class", "") for _, attributes in page.tags]
    assert (classes.count("card device0"), classes.count("card reference refused")) == (4, 2)
    parameters = {port["role"]: port["description"] for port in page.cards["g0-op2"]["inputs"]}
    assert (parameters["padding"], parameters["stride_w"]) == ("VALID", "2")


def test_the_page_refers_to_nothing_outside_itself(tmp_path):
    page = page_of(DIGITS, tmp_path)
    assert not any({"src", "href"} & attributes.keys() for _, attributes in page.tags)
    assert not re.search(r"https?:|@import|url\((?!#)", page.source)
    assert str(SAMPLES) not in page.source


def test_subgraphs_are_drawn_with_their_own_refusals(tmp_path):
    page = page_of(LOOP, tmp_path, NPU, REFERENCE)
    titles = [graph["title"] for graph in page.data["graphs"]]
    assert titles == ["main graph", "subgraph 1 condition", "subgraph 2 body"]
    assert [port["links"] for port in page.cards["g0-op0"]["inputs"][:2]] == [["g1"], ["g2"]]
    assert page.cards["g1-op0"]["objections"][0]["reason"] == "it has no LESS"
    assert [graph["callers"] for graph in page.data["graphs"]] == [[], ["g0-op0"], ["g0-op0"]]
    assert page.texts.count("↑ run by 0 WHILE") == 2


def with_extra_operations(folder):
    builder = nncli.Builder()
    y = builder.add("RELU", builder.input("x", OperandType.TENSOR_FLOAT32, [4]))
    return saved(builder.model(builder.add("ADD", builder.add(extra.ERF, y), y)), folder)


def with_onnx_operators(folder):
    parser = pytest.importorskip("onnx.parser")
    source = """<ir_version: 9, opset_import: ["" : 17]>
        g (float[N] x, bool c) => (float[M] y) {
            r = If(c) <then_branch = a () => (float[N] p) { p = Erf(x) },
                       else_branch = b () => (float[N] q) { q = Neg(x) }>
            y = Unique(r)
        }"""
    (folder / "m.onnx").write_bytes(parser.parse_model(source).SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize("model", [with_extra_operations, with_onnx_operators, lambda _: LOOP])
def test_each_drawn_edge_has_a_link_at_both_ends(tmp_path, model):
    page = page_of(model(tmp_path), tmp_path, REFERENCE)
    drawn = {(a["data-from"], a["data-to"]) for _, a in page.tags if "data-from" in a}

    def linked(side):
        ports = ((id, port) for id, card in page.cards.items() for port in card[side])
        return {(id, end) for id, port in ports for end in port["links"] if end in page.cards}

    assert len(drawn) > 3
    assert linked("outputs") == drawn == {(end, id) for id, end in linked("inputs")}


def test_the_branches_of_an_onnx_if_are_drawn_and_its_card_leads_to_them(tmp_path):
    page = page_of(with_onnx_operators(tmp_path), tmp_path, REFERENCE)
    titles = {card["title"] for id, card in page.cards.items() if not id.startswith("g0")}
    assert titles >= {"nncli.extra:ERF", "NEG"}
    assert {a.get("data-goto") for _, a in page.tags} >= {"g1", "g2"}


def interleaved(folder):
    """Two branches whose operations alternate by index, though each runs as one partition."""
    builder = nncli.Builder()
    x = a = b = builder.input("x", OperandType.TENSOR_QUANT8_ASYMM, [1, 70, 4, 2], 0.5, 0)
    for _ in range(15):
        a, b = builder.add("RELU", a), builder.add("MAXIMUM", b, x)
    return saved(builder.model(a, b), folder)


@pytest.mark.parametrize("is_loop", [False, True])
def test_the_partitions_are_the_planners(tmp_path, is_loop):
    model, device = LOOP if is_loop else interleaved(tmp_path), tmp_path / "npu.toml"
    floats = '[operations]\nTENSOR_FLOAT32 = ["FULLY_CONNECTED"]'
    device.write_text(Path(NPU).read_text("utf-8").replace("[operations]", floats))
    steps = cli_json("compile", model, "-d", device, "-d", REFERENCE)["steps"]
    page = page_of(model, tmp_path, device, REFERENCE)
    expected = [
        {"device": s["device"], "cards": [f"g{s['subgraph']}-op{n}" for n in s["operations"]]}
        for s in steps
    ]
    assert len(expected) > 1
    assert page.data["partitions"] == expected
    for number, partition in enumerate(expected, 1):
        assert {page.cards[card]["partition"] for card in partition["cards"]} == {number}


def test_a_loop_that_one_device_takes_whole_is_one_partition(tmp_path):
    page = page_of(LOOP, tmp_path, REFERENCE)
    assert {card["partition"] for card in page.cards.values() if card["device"]} == {1}


def test_a_refusal_by_a_device_that_would_have_lost_anyway_is_not_drawn(tmp_path):
    profile = tmp_path / "slow.toml"
    profile.write_text(re.sub(r"(?m)\b(time = )[\d.]+", r"\g<1>9.0", Path(NPU).read_text("utf-8")))
    page = page_of(DIGITS, tmp_path, profile, REFERENCE)
    assert [each["matters"] for each in page.cards["g0-op2"]["objections"]] == [False]
    assert "✕" not in "".join(page.texts)


def test_an_unnamed_device_that_takes_nothing_does_not_mark_every_card(tmp_path):
    pytest.importorskip("llvmlite")
    builder = nncli.Builder()
    x = builder.input("x", OperandType.TENSOR_FLOAT32, None)
    model = saved(builder.model(builder.add("TANH", builder.add("RELU", x))), tmp_path)
    page = page_of(model, tmp_path)
    assert "✕" not in "".join(page.texts)
    assert [each["matters"] for each in page.cards["g0-op0"]["objections"]] == [True]
    assert "--input-shape may change the plan" in page.source
    assert "✕ cpu-jit" in "".join(page_of(model, tmp_path, "cpu-jit", REFERENCE).texts)


def test_an_imported_extension_operation(tmp_path):
    parser = pytest.importorskip("onnx.parser")
    pytest.importorskip("onnxruntime")
    source = """<ir_version: 9, opset_import: ["" : 17]>
        g (float[3] x) => (int64[N] y) { r = Relu(x) u, y = Unique(r) }"""
    model = tmp_path / "m.onnx"
    model.write_bytes(parser.parse_model(source).SerializeToString())
    page = page_of(model, tmp_path, "onnxruntime", REFERENCE)
    assert "✕" not in "".join(page.texts)
    card = page.cards["g0-op1"]
    assert [port["links"] for port in card["inputs"]] == [["g0-op0"]]
    assert card["outputs"][1]["description"].startswith("nncli.extra:TENSOR_INT64 [")
    assert "nncli.extra:TENSOR_INT64" in cli("inspect", model).stdout


@pytest.mark.parametrize(
    ("package", "module"), [("onnx", "onnx.extension"), ("ai_edge_litert", "tflite.format.schema")]
)
def test_imported_types_have_the_names_that_their_extensions_declare(package, module):
    pytest.importorskip(package)
    extension = resolve_name(f"nncli.convert.{module}:EXTENSION")
    for declared in extension.operand_types:
        if declared.code <= 18:
            code = ExtensionCode(extension.name, declared.code)
            assert readable_type(code) == f"{extension.name}:{declared.name}"


def test_operations_that_no_device_takes_are_drawn_too(tmp_path):
    assert page_of(DIGITS, tmp_path, NPU).cards["g0-op5"]["device"] == "no device"


def test_an_invalid_model_shows_its_problems(tmp_path):
    page = page_of(saved(broken(), tmp_path), tmp_path, status=1)
    assert page.cards["g0-op1"]["objections"][0]["source"] == "invalid"
    assert len(page.data["problems"]) == 2


def test_text_from_a_model_stays_text(tmp_path):
    plain = page_of(saved(chain("ABS"), tmp_path), tmp_path)
    page = page_of(saved(chain("ABS", name=MARKUP), tmp_path), tmp_path)
    assert [tag for tag, _ in page.tags] == [tag for tag, _ in plain.tags]
    assert page.cards["g0-op0"]["name"] == MARKUP.replace("\x1b", "\\x1b")


def test_cards_never_overlap_and_edges_lead_down_from_border_to_border():
    sizes = {name: Point(100, 20 + 30 * n) for n, name in enumerate("abcde")}
    edges = [("a", "b"), ("a", "c"), ("b", "d"), ("c", "d"), ("a", "e"), ("d", "e")]
    layout = lay_out(sizes, edges)
    at = layout.corners
    for a, b in combinations(sizes, 2):
        upper, lower = sorted((a, b), key=lambda card: at[card].y)
        assert abs(at[a].x - at[b].x) >= 100 or at[upper].y + sizes[upper].y <= at[lower].y
    for source, target in edges:
        curve = layout.curves[source, target]
        assert curve[0].y < curve[-1].y
        for end, card in ((curve[0], source), (curve[-1], target)):
            left, top = end.x - at[card].x, end.y - at[card].y
            inside_by = min(left, top, sizes[card].x - left, sizes[card].y - top)
            assert inside_by == pytest.approx(0, abs=2)


def test_only_the_longest_edges_are_left_out_of_the_layout():
    cards = [f"c{n}" for n in range(200)]
    spine = [(cards[n], cards[n + 1]) for n in range(199)]
    mask = [("c0", card) for card in cards[2:]]
    layout = lay_out(dict.fromkeys(cards, Point(100, 20)), spine + mask)
    assert layout.curves.keys() >= {*spine, mask[0]}
    assert mask[-1] not in layout.curves


def test_refusals_to_draw(tmp_path, monkeypatch):
    target = tmp_path / "page.html"
    cli("inspect", DIGITS, "-d", NPU, status=2)
    model = saved(chain("ABS"), tmp_path)
    cli("inspect", model, "--html", model, status=2)
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert 'pip install ".[html]"' in cli("inspect", DIGITS, "--html", target, status=1).stderr
    monkeypatch.setattr(limits, "DRAWN_OPERATIONS", 5)
    assert "a page holds 5" in cli("inspect", DIGITS, "--html", target, status=1).stderr
    assert not target.exists()


# What a user would do, and after each thing what the page shows.
VISIT = """
const seen = {};
const $ = (selector) => document.querySelector(selector);
const place = () => $("#g0-op700").getBoundingClientRect();
const point = (target, type, x) => target.dispatchEvent(
  new PointerEvent(type, { bubbles: true, pointerId: 1, clientX: x, clientY: 200 }));

$("#search").value = "#700";
$("#search").dispatchEvent(new Event("input"));
$("#search").dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
seen.found = $("#details h2").textContent;
seen.inSight = place().top > 0 && place().bottom < innerHeight;
seen.legible = document.querySelectorAll(".legible").length;

const before = place();
point($("#canvas"), "pointerdown", 10);
point($("#canvas"), "pointermove", 60);
point($("#canvas"), "click", 60);
seen.dragged = Math.round(place().x - before.x);
$("#zoom-in").click();
seen.zoomed = place().width / before.width;

point($("#g0-op701"), "pointerdown", 0);
point($("#g0-op701"), "click", 0);
seen.clicked = $("#details").textContent;
$("#fit").click();
seen.fits = $("#world").getBoundingClientRect().height <= $("#canvas").clientHeight;
seen.images = document.images.length;
document.body.textContent = JSON.stringify(seen);
"""


def visit(page, script):
    """Runs a script after the page's own, under the page's content security policy."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs Chromium on the PATH")
    allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    source = page.source.replace("script-src ", f"script-src 'sha256-{allowed}' ", 1)
    page.path.write_bytes(source.replace("</body>", f"<script>{script}</script></body>").encode())
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={page.path.parent / 'profile'}", "--window-size=1200,800"]
    flags.append("--virtual-time-budget=5000")  # for a script that waits
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [chromium, *flags, "--dump-dom", page.path.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
    return json.loads(html.unescape(re.search(r"<body>(\{.*\})", dom)[1]))


def test_a_thousand_operations_can_be_searched_panned_zoomed_and_selected(tmp_path):
    model = saved(chain(*["ABS", "NEG"] * 500, name=MARKUP), tmp_path)
    seen = visit(page_of(model, tmp_path, REFERENCE), VISIT)
    assert (seen["found"], seen["inSight"]) == ("700 ABS", True)
    assert 0 < seen["legible"] < 20
    assert (seen["dragged"], seen["zoomed"]) == (50, pytest.approx(1.4, abs=0.05))
    assert seen["clicked"].startswith(f"701 NEG{MARKUP[:-1]}")
    assert (seen["fits"], seen["images"]) == (True, 0)


SIDEBAR = """
const seen = {};
const $ = (selector) => document.querySelector(selector);
const press = (key, shiftKey) =>
  $("#search").dispatchEvent(new KeyboardEvent("keydown", { key, shiftKey, bubbles: true }));
const type = (text) => {
  $("#search").value = text;
  $("#search").dispatchEvent(new Event("input"));
  return $("#count").value;
};
seen.segments = $("#strip").children.length;
$("#overview .more").click();
const refused = document.querySelectorAll("#overview .link");
seen.listed = refused.length;
$("#overview").style.height = "60px";
$("#overview").scrollTop = 40;
refused[14].click();
seen.place = [$("#overview").scrollTop, $("#details h2").textContent];

$("#search").focus();
const queries = ["70", "#70", "70x4", "toy-npu: it has", "refused by toy-npu", "partition 2"];
seen.counts = queries.map(type);
seen.steps = [true, false, false, true, true].map((back) => {
  press("Enter", back);
  return $("#count").value;
});
press("Escape");
seen.after = [document.activeElement.id, $("#matches").children.length];
document.body.textContent = JSON.stringify(seen);
"""


def test_the_sidebar_keeps_its_place_and_the_search_steps_both_ways(tmp_path):
    seen = visit(page_of(interleaved(tmp_path), tmp_path, NPU, REFERENCE), SIDEBAR)
    assert (seen["segments"], seen["listed"], seen["place"]) == (2, 15, [40, "29 MAXIMUM"])
    assert seen["counts"] == [f"{count} matches" for count in (31, 0, 31, 15, 15, 15)]
    assert seen["steps"] == [f"{position} of 15" for position in (15, 1, 2, 1, 15)]
    assert seen["after"] == ["canvas", 0]


WANDERING = """
const seen = {};
const $ = (selector) => document.querySelector(selector);
const title = () => $("#details h2")?.textContent;
const place = () => $("#world").getAttribute("transform");
const send = (target, type, detail) =>
  target.dispatchEvent(new PointerEvent(type, { bubbles: true, pointerId: 1, detail }));
const click = (target, count = 1) => {
  send(target, "pointerdown");
  target.focus();
  send(target, "click", count);
};
const enter = () => {
  const key = new KeyboardEvent("keydown", { key: "Enter", bubbles: true });
  document.activeElement.dispatchEvent(key);
  return $("#count").value;
};
const type = (text) => {
  $("#search").value = text;
  $("#search").dispatchEvent(new Event("input"));
  return $("#count").value;
};

click($("#fit"));
const fitted = place();
const flags = [...document.querySelectorAll(".flag")].filter((flag) => {
  const { x, y } = flag.getBoundingClientRect();
  return [-3, 3].every((dx) => document.elementFromPoint(x + dx, y)?.matches(".flag"));
});
seen.marks = [$("#g0-op0").getBoundingClientRect().width < 20, flags.length];

click($("#g0-op50"));
click($("#g0-op51"), 2);
seen.doubleClicked = title();

seen.refusals = ["toy-npu", "toy", "toy-npu-slow", "nnapi-reference"].map((name) =>
  type(`refused by ${name}`));
type("TANH");
seen.steps = ["#g0-op3", "#matches li:nth-child(7) button", "#zoom-in"].map((target) => {
  click($(target));
  return enter();
});

const back = () => new Promise((resolve) => {
  addEventListener("popstate", () => resolve(title() ?? place() === fitted), { once: true });
  history.back();
});
(async () => {
  seen.back = [await back(), await back()];
  document.body.textContent = JSON.stringify(seen);
})();
"""


def test_marks_double_clicks_enter_and_back(tmp_path):
    b = nncli.Builder()
    x = b.input("x", OperandType.TENSOR_QUANT8_ASYMM, [1, 4], 1 / 128, 128)
    for _ in range(60):
        x = b.add("TANH", b.add("RELU", x))
    slow = tmp_path / "slow.toml"  # it would lose anyway, so its refusals are not drawn
    profile = Path(NPU).read_text("utf-8").replace('"toy-npu"', '"toy-npu-slow"')
    slow.write_text(re.sub(r"(?m)\b(time = )[\d.]+", r"\g<1>9.0", profile))
    page = page_of(saved(b.model(x), tmp_path), tmp_path, NPU, slow, REFERENCE)
    assert visit(page, WANDERING) == {
        "marks": [True, 60],
        "doubleClicked": "50 RELU",
        "refusals": [f"{count} matches" for count in (60, 60, 60, 0)],
        "steps": [f"{position} of 60" for position in (1, 8, 9)],
        "back": ["3 TANH", True],
    }
