import tracemalloc
from dataclasses import replace

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nncli
from nncli import container, limits
from nncli.container import packing
from nncli.errors import BadData
from nncli.model import ExtensionCode, Model, Operation, constant
from tests.container import by_the_book
from tests.container.by_the_book import bin32, head, seal
from tests.container.every_field import contents, every_field, minimal, paths

FILE = container.dumps(every_field())


def with_constants(*arrays):
    main = minimal().main
    return Model(replace(main, operands=(*main.operands, *map(constant, arrays))))


def edited(path, value):
    """The file with one field changed, and a checksum that holds."""
    description, blobs = by_the_book.read(FILE)
    *parents, key = path
    record = description
    for parent in parents:
        record = record[parent]
    if value is ...:
        del record[key]
    else:
        record[key] = value
    return by_the_book.write(description, blobs, single_floats=False)


def operand(index, *keys):
    return ("graphs", 0, "operands", index, *keys)


def refusal(data):
    with pytest.raises(BadData) as caught:
        nncli.validate(container.decode(data)).require_valid()
    return str(caught.value)


def peak_memory(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_same_model_gives_the_same_bytes_and_digest():
    assert container.dumps(every_field()) == container.dumps(container.decode(FILE)) == FILE
    assert container.digest(every_field()) == FILE[-32:]
    assert container.digest(replace(every_field(), relaxed=False)) != FILE[-32:]


def test_unknown_extensions_keep_their_prefixes_parameters_and_values():
    model = container.decode(FILE)
    assert dict(model.extensions)["org.example.other_2"] == 0x7FFF
    assert model.main.operands[4].type == ExtensionCode("com.example.widgets", 65535)
    assert contents(model) == contents(every_field())


def test_other_encodings_of_the_description_read_the_same():
    description, blobs = by_the_book.read(FILE)
    reordered = dict(reversed(description.items()))
    data = by_the_book.write(reordered, blobs, single_floats=False)
    assert data != FILE
    assert container.dumps(container.decode(data)) == FILE


def test_large_constants_are_aligned_and_copied_once(tmp_path):
    arrays = [np.arange(count, dtype=np.float32) for count in (*range(33, 50), 2_000_000)]
    nncli.save(with_constants(*arrays), tmp_path / "m.nnm")
    assert peak_memory(lambda: nncli.load(tmp_path / "m.nnm")) < arrays[-1].nbytes * 1.25
    loaded = nncli.load(tmp_path / "m.nnm").main.operands[2:]
    for stored, array in zip(loaded, arrays, strict=True):
        assert stored.data.obj is loaded[0].data.obj
        assert stored.value().ctypes.data % 64 == 0
        assert not stored.value().flags.writeable
        np.testing.assert_array_equal(stored.value(), array)


def test_a_file_past_msgpacks_default_buffer_loads():
    data = container.dumps(with_constants(np.zeros(101 * 2**18, np.float32)))
    assert container.decode(data).main.operands[2].nbytes == 101 * 2**20


def test_every_truncation_is_refused():
    for length in range(len(FILE)):
        with pytest.raises(BadData):
            container.decode(FILE[:length])


def test_every_flipped_bit_is_refused():
    for bit in range(8 * len(FILE)):
        damaged = bytearray(FILE)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(BadData):
            container.decode(bytes(damaged))


def test_any_trailing_byte_is_refused_even_under_the_checksum():
    for byte in range(256):
        assert "checksum" in refusal(FILE + bytes([byte]))
        assert "extra data" in refusal(seal(FILE[:-34] + bytes([byte])))
    assert "checksum" in refusal(FILE + FILE)


def test_a_transfer_that_changes_line_endings_is_noticed():
    assert "signature" in refusal(FILE.replace(b"\r\n", b"\n"))


def test_a_newer_version_says_so_whatever_follows():
    assert "version 4, newer than this nncli's 3" in refusal(head(version=4)[:14])
    assert "no format version 0" in refusal(seal(head(version=0)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (head(), "not valid msgpack"),
        (head() + b"\xc1", "not valid msgpack"),
        (head() + b"\x81\xa6graphs\x91", "not valid msgpack"),
        (head() + b"\x91" * 100_000 + b"\x90", "not valid msgpack"),
        (head() + b"\x81\xa6graphs" + b"\x91" * 1000 + b"\x90", "graph 0: it is an array"),
        (head() + b"\x82\xa6graphs\x90\xa6graphs\x90", "repeats a key"),
        (head() + b"\x81\x01\x02", "not valid msgpack"),
        (head() + b"\x81\xa2\xff\xfe\x02", "not valid msgpack"),
        (head() + b"\x81\xa6graphs\xd4\x05\x00", "graphs is of type ExtType"),
        (head() + b"\x81\xa6graphs\x90", "no main graph"),
        (head() + b"\xc0", "it is nil, but must be a map"),
        (head(1) + bin32(b""), "in pairs"),
        (head(2**32 - 2), "the limit is 2,000,000"),
        (head(2) + bin32(b"") + bin32(b"x"), "not padded"),
        (head(2) + bin32(b"\1" * 35) + bin32(b"x"), "not padded"),
        (head(2) + bin32(bytes(35)) + b"\xc6\xff\xff\xff\xff", "claims 4,294,967,295 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_content_under_a_valid_checksum(content, message):
    assert message in refusal(seal(content))


def test_oversized_array_headers_take_no_memory():
    data = seal(head() + b"\xdd\x00\x0f\xff\xff" * 200_000)
    assert peak_memory(lambda: refusal(data)) < 5_000_000


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (limits, "DESCRIPTION_BYTES", "the limit is 20"),
        (limits, "OPERANDS", "25 operands; the limit is 20"),
        (packing, "CONTAINERS", "over 20 arrays and maps"),
        (packing, "ARRAY_ITEMS", "exceeds max_array_len"),
    ],
)
def test_limits(monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 20)
    assert message in refusal(FILE)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("graphs", 0, "inputs", 0), True, "inputs is a boolean, but must be an integer"),
        (("graphs", 0, "inputs", 0), -1, "an input is operand -1"),
        (("graphs", 0, "operations", 0, "inputs", 0), 2**64 - 1, "the graph has 21 operands"),
        (("graphs", 0, "operations", 0, "inputs", 0), 1.0, "is a number, but must be an integer"),
        (("graphs", 0, "operations", 0, "type"), 106, "operation 0: there is no type 106"),
        (("graphs", 0, "operations", 0, "type"), -1, "there is no type -1"),
        (("graphs", 0, "operations", 0, "type"), 3 << 16, "prefix 3, which the extension table"),
        (("graphs", 0, "outputs"), ..., "graph 0: outputs is missing"),
        (("extensions", 2, "prefix"), 2, "lists 2 2 times"),
        (("extensions", 2, "name"), "com.example.widgets", "lists com.example.widgets 2 times"),
        (("extensions", 2, "prefix"), 0x8000, "must be from 1 to 32767"),
        (("relaxed",), 1, "relaxed is an integer, but must be a boolean"),
        (operand(0, "zeropoint"), 1, "operand 0: unknown key 'zeropoint'"),
        (operand(0, "lifetime"), 8, "there is no lifetime 8"),
        (operand(0, "shape"), [1] * 65, "rank is 65"),
        (operand(0, "shape"), [0], "at least 1"),
        (operand(0, "shape"), [65536, 65536, 256], "4,398,046,511,104 bytes"),
        (operand(0, "shape"), [2**31, 2**31, 4], "the limit is 4,294,967,295"),
        (operand(2, "subgraph"), 0, "nothing may refer to the main graph"),
        (operand(2, "subgraph"), -1, "there is no subgraph -1"),
        (("graphs", 2, "operands", 0, "subgraph"), 2, "in a cycle: 2 → 2"),
        (operand(6, "value"), b"123", "value has 3 bytes, but INT32 takes 4"),
        (operand(6, "value"), "1234", "value is a string, but must be binary data"),
        (operand(13, "scale"), float("nan"), "scale is nan"),
        (operand(13, "scale"), float("inf"), "scale is inf"),
        (operand(13, "scale"), 1e300, "scale is inf"),
        (operand(13, "scale"), 1e-60, "scale is 0 as a float32"),
        (operand(13, "value"), b"", "both a value and a blob"),
        (operand(13, "blob"), 1, "operand 17: there is no unused blob 1"),
        (operand(13, "blob"), ..., "no operand refers to blob 0"),
        (operand(16, "channels", "scales"), [0.5, None], "an item of scales is nil"),
        (operand(16, "channels", "axis"), -1, "channel axis is -1"),
    ],
)
def test_a_bad_field_is_named(path, value, message):
    assert message in refusal(edited(path, value))


SCALARS = st.sampled_from([None, True, -1, 0, 2, 2**63, 0.5, "", b"x", msgpack.Timestamp(1)])


@settings(max_examples=200)
@given(
    st.sampled_from(list(paths(by_the_book.read(FILE)[0]))),
    st.just(...) | SCALARS | st.lists(SCALARS, max_size=2) | st.just({}),
)
def test_any_changed_field_is_refused_or_round_trips(path, value):
    try:
        model = container.decode(edited(path, value))
    except BadData:
        return
    nncli.validate(model)
    assert contents(container.decode(container.dumps(model))) == contents(model)


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (Operation(ExtensionCode("a.b", 65536), (0,), (1,)), "does not fit 16 bits"),
        (Operation("GELU", (0,), (1,)), "NNAPI has no operation GELU"),
        (Operation("RELU", (2**64,), (1,)), "too large to store"),
        (Operation("RELU", (0,), (1,), name="\ud800"), "cannot be stored"),
    ],
)
def test_what_cannot_be_stored_leaves_the_old_file(tmp_path, operation, message):
    target = tmp_path / "m.nnm"
    target.write_bytes(FILE)
    with pytest.raises(BadData, match=message):
        nncli.save(Model(replace(minimal().main, operations=(operation,))), target)
    assert list(tmp_path.iterdir()) == [target]
    assert target.read_bytes() == FILE
