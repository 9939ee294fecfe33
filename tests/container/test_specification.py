"""formats/nnm.md, its schema and the frozen files say what the code does."""

import hashlib
import json
import re
from dataclasses import replace

import jsonschema
import numpy as np
import pytest

import nncli
from nncli import container
from nncli.container import reading
from nncli.errors import BadData
from nncli.model import TENSOR_INT64, ExtensionCode, Lifetime, Model, OperandType, Source
from nncli.ops import standard_operations
from tests import ROOT
from tests.container import by_the_book
from tests.container.every_field import (
    FROZEN,
    FROZEN_MODELS,
    contents,
    every_field,
    minimal,
    with_open_extents,
    with_source,
)

PAGE = (ROOT / "formats/nnm.md").read_text("utf-8")
SCHEMA = json.loads((ROOT / "formats/nnm.schema.json").read_text("utf-8"))
RECORDS = {
    "model": reading.MODEL,
    "extension": reading.EXTENSION,
    "source": reading.SOURCE,
    "attachment": reading.ATTACHMENT,
    "graph": reading.GRAPH,
    "operand": reading.OPERAND,
    "channels": reading.CHANNELS,
    "operation": reading.OPERATION,
}
FILES = sorted([*FROZEN.glob("*.nnm"), *(ROOT / "samples").glob("*.nnm")])


def section(title):
    return re.split(r"\n#+ ", PAGE.split(f"# {title}\n")[1])[0]


def codes(title):
    pairs = re.findall(r"\| (\d+) \| `(\w+)`", section(title))
    return {name: int(code) for code, name in pairs}


@pytest.mark.parametrize("name", FROZEN_MODELS)
def test_a_frozen_file_holds_its_model_and_is_what_the_writer_writes(name):
    path, model = FROZEN / f"{name}.nnm", FROZEN_MODELS[name]()
    assert f"| `{path.name}` | `{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}`" in PAGE
    assert contents(nncli.load(path)) == contents(model)
    assert container.dumps(model) == path.read_bytes()
    assert nncli.validate(nncli.load(path)).problems == ()


def test_the_frozen_file_has_every_key_type_and_lifetime():
    description, _ = by_the_book.read((FROZEN / "v1-every-field.nnm").read_bytes())
    main = description["graphs"][0]
    newer, _ = by_the_book.read((FROZEN / "v2-source.nnm").read_bytes())
    newest, _ = by_the_book.read((FROZEN / "v3-extents.nnm").read_bytes())
    found = {
        "model": [description, newer],
        "source": [newer["source"]],
        "attachment": newer["source"]["files"],
        "extension": description["extensions"],
        "graph": [main],
        "operand": main["operands"]
        + newer["graphs"][0]["operands"]
        + newest["graphs"][0]["operands"],
        "channels": [operand.get("channels", {}) for operand in main["operands"]],
        "operation": main["operations"] + newer["graphs"][0]["operations"],
    }
    for name, record in RECORDS.items():
        assert set().union(*found[name]) == set(record.keys)
    assert {operand["type"] for operand in main["operands"]} >= set(OperandType)
    assert {operand["lifetime"] for operand in main["operands"]} == set(Lifetime)


@pytest.mark.parametrize("name", RECORDS)
def test_the_page_and_the_schema_list_the_keys_that_are_read(name):
    keys = set(RECORDS[name].keys)
    assert set(re.findall(r"(?m)^\| `(\w+)`", section(name.capitalize()))) == keys
    assert set(SCHEMA["$defs"][name]["properties"]) == keys


def test_the_page_has_every_code():
    assert codes("Operand types") == OperandType.__members__
    assert codes("Lifetimes") == Lifetime.__members__
    assert codes("Operation codes") == {n: op.code for n, op in standard_operations().items()}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_plain_msgpack_reads_and_rewrites_a_file(path):
    description, blobs = by_the_book.read(path.read_bytes())
    jsonschema.validate(json.loads(json.dumps(description, default=bytes.hex)), SCHEMA)
    version = 3 if path.name.startswith("v3") else 2 if "source" in description else 1
    assert by_the_book.write(description, blobs, version=version) == path.read_bytes()


def test_version_1_cannot_have_the_keys_of_version_2():
    description, _ = by_the_book.read(container.dumps(replace(with_source(), source=Source())))
    with pytest.raises(BadData, match="format version 1, but keys or codes of version 2"):
        container.decode(by_the_book.write(description))


def with_input(model, **changes):
    x, *others = model.main.operands
    return Model(replace(model.main, operands=(replace(x, **changes), *others)))


@pytest.mark.parametrize(
    "model",
    [with_input(minimal(), extent_names=("n",)), with_input(with_open_extents(), extent_names=())],
    ids=["names", "codes"],
)
def test_each_addition_of_version_3_needs_it(model):
    data = container.dumps(model)
    assert data[13] == 3
    with pytest.raises(BadData, match="format version 2, but keys or codes of version 3"):
        container.decode(by_the_book.write(by_the_book.read(data)[0], version=2))


def test_there_is_a_name_for_each_extent():
    description, _ = by_the_book.read(container.dumps(with_open_extents()))
    description["graphs"][0]["operands"][0]["extent_names"].append("more")
    with pytest.raises(BadData, match="one name for each extent"):
        container.decode(by_the_book.write(description, version=3))


@pytest.mark.parametrize(
    "old", [ExtensionCode("ai.onnx", 7), ExtensionCode("org.tensorflow.lite", 4)]
)
def test_the_int64_of_an_older_file_becomes_nnclis_own(old):
    data = container.dumps(with_input(minimal(), type=old))
    assert container.decode(data).inputs["x"].type == old
    older = by_the_book.write(by_the_book.read(data)[0], version=2)
    assert container.decode(older).inputs["x"].type == TENSOR_INT64


def test_the_digest_has_the_names_of_extents():
    model = with_open_extents()
    assert container.digest(model) != container.digest(with_input(model, extent_names=("n", "")))


def test_the_digest_leaves_out_the_source():
    model = with_source()
    assert container.digest(model) == container.digest(replace(model, source=Source()))


def test_plain_msgpack_finds_the_values():
    description, blobs = by_the_book.read(container.dumps(every_field()))
    main = description["graphs"][0]
    steps = main["operands"][17]
    assert steps["type"] == codes("Operand types")["TENSOR_QUANT16_ASYMM"]
    assert (steps["shape"], steps["scale"], steps["zero_point"]) == ([1025], 0.125, 65535)
    assert np.frombuffer(blobs[steps["blob"]], "<u2").tolist() == list(range(0, 63 * 1025, 63))
    assert main["operands"][6]["value"] == b"\0\0\0\x80"
    branch, blend = main["operations"]
    assert branch["type"] == codes("Operation codes")["IF"]
    taken = description["graphs"][main["operands"][branch["inputs"][1]]["subgraph"]]
    assert taken["name"] == "négation"
    names = {entry["prefix"]: entry["name"] for entry in description["extensions"]}
    assert (names[blend["type"] >> 16], blend["type"] & 0xFFFF) == ("org.example.other_2", 7)


def test_the_reader_on_the_page_runs(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(re.search(r"```python\n(.*?)```", PAGE, re.S)[1], {})
    assert "conv2/w [32, 3, 3, 16] 4608" in capsys.readouterr().out
