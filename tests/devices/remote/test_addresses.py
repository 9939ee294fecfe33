import pickle

import pytest

from nncli.devices.address import Address
from nncli.devices.discovery import source_of
from nncli.errors import BadData
from tests.cli.harness import cli_json


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("adb:qti-dsp", (True, "", "qti-dsp")),
        ("adb:npu.toml", (True, "", "npu.toml")),
        ("./libv.so:npu", (False, "./libv.so", "npu")),
        ("libv.so.2:npu:0", (False, "libv.so.2", "npu:0")),
        ("adb:/vendor/a.solo/libv.so:npu", (True, "/vendor/a.solo/libv.so", "npu")),
    ],
)
def test_an_address_is_parsed_once_and_travels(name, parts):
    source = pickle.loads(pickle.dumps(source_of(name)))
    assert source.address == Address(*parts)
    assert str(source.address) == source.name == name


@pytest.mark.parametrize(
    ("name", "option"), [("adb", "--adb"), ("adb:", "--adb"), ("./libv.so", "--nnapi ./libv.so")]
)
def test_an_address_without_a_device_says_how_to_list_them(name, option):
    with pytest.raises(BadData) as caught:
        source_of(name)
    assert f"nncli devices {option}`" in caught.value.fix


def test_adb_is_left_alone_unless_it_is_named(adb):
    assert len(cli_json("devices")["devices"]) > 5
    assert adb.commands == []
