import json
import re
from dataclasses import replace

import jsonschema
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import nncli
from nncli import container
from nncli.convert.json_form import constants
from nncli.errors import BadData
from nncli.model import Lifetime, Model, Operand, OperandType
from tests import ROOT
from tests.container.every_field import FROZEN, FROZEN_MODELS, every_field, minimal, paths

PAGE = (ROOT / "formats/nnm-json.md").read_text("utf-8")
SCHEMA = json.loads((ROOT / "formats/nnm-json.schema.json").read_text("utf-8"))
BY_HAND = re.search(r"```json\n(.*?)```", PAGE, re.S)[1]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "m.json"


def assert_lossless(model, file):
    nncli.save(model, file)
    assert container.dumps(nncli.load(file)) == container.dumps(model)
    return json.loads(file.read_bytes(), parse_constant=pytest.fail)


def with_operand(operand):
    main = minimal().main
    return Model(replace(main, operands=(*main.operands, operand)))


@pytest.mark.parametrize("name", FROZEN_MODELS)
def test_the_frozen_files_are_the_same_models(name, file):
    frozen = FROZEN / f"{name}.json"
    assert container.dumps(nncli.load(frozen)) == frozen.with_suffix(".nnm").read_bytes()
    document = assert_lossless(FROZEN_MODELS[name](), file)
    assert document == json.loads(frozen.read_bytes())
    jsonschema.validate(document, SCHEMA)


@pytest.mark.parametrize("path", sorted((ROOT / "samples").glob("*.nnm")), ids=lambda p: p.name)
def test_samples_round_trip(path, file):
    jsonschema.validate(assert_lossless(nncli.load(path), file), SCHEMA)


def test_a_published_model_round_trips(shared, file):
    assert_lossless(nncli.load(shared / "models/tf2_mobilenet_v2_1.0_224_ptq.tflite"), file)


def test_odd_floats_are_readable_and_exact(file):
    operands = assert_lossless(every_field(), file)["graphs"][0]["operands"]
    assert str(operands[10]["value"]) == (
        "[-0.0, '0x7fc00001', '0xffc00000', 'NaN', 'Infinity', 1e-45]"
    )
    assert operands[13]["scale"] == 0.1


def test_every_float16_and_many_float32_survive():
    halves = np.arange(2**16, dtype="<u2").view("<f2")
    singles = np.random.default_rng(0).integers(0, 2**32, 20_000, np.uint32)
    # The last is the one whose shortest digits round differently by way of a double.
    singles = np.append(singles, np.array([0x7F800001, 0x15AE43FD], np.uint32)).view("<f4")
    for array in (halves, singles):
        text = json.dumps(constants.spell(array), allow_nan=False)
        assert constants.parse(json.loads(text), array.dtype).tobytes() == array.tobytes()


@pytest.mark.parametrize(
    "operand",
    [
        Operand(OperandType.TENSOR_BOOL8, (2,), Lifetime.CONSTANT_COPY, data=b"\x02\x00"),
        Operand(OperandType.INT32, (), Lifetime.CONSTANT_COPY, data=b"short"),
        Operand(OperandType.INT32, None, Lifetime.CONSTANT_REFERENCE, data=b""),
        Operand(OperandType.TENSOR_QUANT8_ASYMM, (1,), scale=float("nan")),
        Operand(OperandType.TENSOR_FLOAT32, (1,), name="\x1b[2J\x9b\u202e"),
    ],
)
def test_even_invalid_or_odd_operands_survive(operand, file):
    assert_lossless(with_operand(operand), file)
    assert file.read_text("utf-8").replace("\n", "").isprintable()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_hand_written_example_runs(file, encoding):
    jsonschema.validate(json.loads(BY_HAND), SCHEMA)
    file.write_text(BY_HAND, encoding, newline="\r\n")
    compiled = nncli.compile(nncli.load(file), ["nnapi-reference"])
    assert compiled.run([[[1, 2]]])["y"].tolist() == [[5.5, 0]]


def test_an_extension_needs_no_table(file):
    file.write_text(BY_HAND.replace("FULLY_CONNECTED", "com.example.mine:3"))
    assert nncli.load(file).extensions == (("com.example.mine", 1),)


@pytest.mark.parametrize(
    ("old", "new", "message", "fix"),
    [
        ("FULLY_CONNECTED", "FULLY_CONECTED", "operation 0: there is no op", "FULLY_CONNECTED"),
        ('"INT32"', '"int32"', 'operand 4: there is no type "int32"', "INT32"),
        ('"x", "weights"', '"x", "weight"', 'there is no operand "weight"', "weights"),
        ('"shape"', '"shpe"', "operand 0: unknown key 'shpe'", "shape"),
        ('"name": "bias"', '"name": "x"', '2 operands are named "x"', "by index"),
        ('"name": "bias"', '"name": "bias", "index": 5', "its index says 5", "renumber"),
        ('"name": "bias"', '"name": "bias", "name": "b"', 'the key "name" appears twice', ""),
        ('"name": "bias"', '"name": "bias", "zero_point": 1' + "0" * 30, "too large", ""),
        ('"name": "bias"', '"name": "bias", "base64": ""', "both value and base64", ""),
        ('"name": "weights"', '"name": "weights", "shape": [4, 1]', "value is [2,2], but", ""),
        ('"value": 1}', '"value": 1.5}', "1.5, which int32 cannot hold", ""),
        ('"value": 1}', '"value": 2147483648}', "2147483648, which int32 cannot hold", ""),
        ('"value": 1}', '"base64": "*"}', "not a string in Base64", ""),
        ("[3, -4]", "[3]", "item [1] has length 1, but item [0] has length 2", ""),
        ("[3, -4]", "[3, 1e39]", "item [1,1] is 1e+39, which float32 cannot hold", ""),
        ("[3, -4]", "[3, -4,]", "not valid JSON at line", ""),
        ("[3, -4]", "[" * 100_000, "nested too deeply", ""),
        ('"version": 1', '"version": 4', "version 4, newer than", ""),
        ('"format": "nnm-json",', "", "not a model in JSON", ""),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(file, old, new, message, fix):
    assert old in BY_HAND
    file.write_text(BY_HAND.replace(old, new, 1))
    with pytest.raises(BadData, match=re.escape(message)) as caught:
        nncli.load(file)
    assert fix in caught.value.fix


EVERY_FIELD = (FROZEN / "v1-every-field.json").read_bytes()
JUNK = st.sampled_from([None, True, -1, 10**400, 0.5, "", "a:b", "\ud800", [], [[1]], [{}], {}])


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([p for p in paths(json.loads(EVERY_FIELD)) if "value" not in p[:-1]]), JUNK)
def test_any_changed_field_is_refused_or_round_trips(file, path, value):
    record = document = json.loads(EVERY_FIELD)
    for key in path[:-1]:
        record = record[key]
    record[path[-1]] = value
    file.write_text(json.dumps(document))
    try:
        model = nncli.load(file)
    except BadData:
        return
    assert_lossless(model, file)
