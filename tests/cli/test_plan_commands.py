"""devices, compile and bench."""

import json

import pytest

from nncli.devices import discovery
from tests.cli.harness import cli, cli_json, words
from tests.cli.models import DIGITS, LOOP, NPU, REFERENCE, chain, saved

WITH_FALLBACK = ("--device", NPU, "--device", REFERENCE)


@pytest.fixture
def few_devices(monkeypatch):
    absent = discovery.DeviceSource("absent", "no_such_engine:Driver", extra="jit")
    monkeypatch.setattr(discovery, "BUILT_IN", (absent, discovery.BUILT_IN[-1]))


def test_a_device_that_cannot_load_stays_listed(few_devices):
    shown = words(cli("devices").stdout)
    assert "No module named 'no_such_engine'" in shown
    assert 'pip install ".[jit]"' in shown
    assert "feature-level-N profile 1-8" in shown
    absent, reference, *levels = cli_json("devices")["devices"]
    assert (absent["available"], absent["error"]["code"]) == (False, "UNAVAILABLE_DEVICE")
    assert (reference["name"], reference["type"], reference["exact"]) == (REFERENCE, "cpu", True)
    assert [level["feature_level"] for level in levels[:8]] == list(range(1, 9))


def test_ops_are_what_the_device_answers():
    named = ("-d", NPU, "-d", "feature-level-2", "-d", REFERENCE)
    npu, level2, reference = (
        d["operations"] for d in cli_json("devices", "--ops", *named)["devices"]
    )
    assert all(row["supported"] for rows in reference.values() for row in rows)
    assert len(reference) == 106
    taken = {row["types"]["T"] for row in npu["MAX_POOL_2D"] if row["supported"]}
    assert taken == {"TENSOR_QUANT8_ASYMM"}
    assert sum(any(row["supported"] for row in rows) for rows in level2.values()) == 38
    assert "needs feature level 3" in level2["EXP"][0]["reason"]


def test_devices_gives_each_operation_its_device_and_reasons():
    pool = cli_json("devices", DIGITS, *WITH_FALLBACK)["operations"][2]
    assert (pool["name"], pool["device"]) == ("pool", REFERENCE)
    assert "AVERAGE_POOL_2D" in pool["refusals"]["toy-npu"]["reason"]
    shown = cli("devices", DIGITS, *WITH_FALLBACK).stdout
    assert "AVERAGE_POOL_2D 1 no [1] runs" in words(shown)
    assert "4 partitions would become 2" in shown
    assert max(map(len, shown.splitlines())) <= 80


def test_devices_explains_a_model_that_compile_refuses():
    shown = cli("devices", DIGITS, "--device", NPU).stdout
    assert "no device takes 2 operations" in shown
    assert not cli_json("devices", DIGITS, "--device", NPU)["complete"]
    cli("devices", DIGITS, "--device", NPU, "--max-partitions", 9, status=1)
    error = cli("compile", DIGITS, "--device", NPU, status=1).stderr
    assert 'operation 2 AVERAGE_POOL_2D "pool"' in error
    assert f"--device {REFERENCE}" in error


@pytest.mark.parametrize("command", ["compile", "devices"])
def test_max_partitions_is_a_gate(command):
    cli(command, DIGITS, *WITH_FALLBACK, "--max-partitions", 4)
    data = cli_json(command, DIGITS, *WITH_FALLBACK, "--max-partitions", 3, status=1)
    assert [(step["device"], step["operations"]) for step in data["steps"]] == [
        ("toy-npu", [0, 1]),
        (REFERENCE, [2]),
        ("toy-npu", [3, 4]),
        (REFERENCE, [5]),
    ]
    assert data["best_fix"]["partitions_if_fixed"] == 2


def test_compile_shows_refusals_inside_subgraphs():
    shown = cli("compile", LOOP, "-d", "feature-level-3", "-d", REFERENCE).stdout
    assert "WHILE over subgraphs 1, 2" in words(shown)
    assert "subgraph 2, operation 1" in shown


def test_cache_options(tmp_path):
    pytest.importorskip("llvmlite")
    path, cache = saved(chain("RELU"), tmp_path), tmp_path / "cache"
    cli("compile", path, "--cache-dir", cache, "--no-cache")
    assert not cache.exists()
    assert cli_json("compile", path, "--cache-dir", cache)["steps"][0]["device"] == "cpu-jit"
    assert list(cache.iterdir())


def test_bench_puts_devices_side_by_side():
    arguments = ("bench", DIGITS, "-d", REFERENCE, "-d", "feature-level-8", "--runs", 13)
    results = cli_json(*arguments)["results"]
    assert [(r["device"], r["runs"]) for r in results] == [(REFERENCE, 13), ("feature-level-8", 13)]
    assert all(r["min_seconds"] <= r["median_seconds"] <= r["p90_seconds"] for r in results)
    shown = words(cli(*arguments, "--profile").stdout)
    assert "compile median p90" in shown
    assert "GMAC/s" in shown


def test_bench_goes_on_without_a_device_that_refuses():
    data = cli_json("bench", DIGITS, *WITH_FALLBACK, "--seconds", 0, status=1)
    assert [(r["device"], r["runs"]) for r in data["results"]] == [(REFERENCE, 10)]
    assert data["failures"]["toy-npu"]["code"] == "BAD_DATA"


@pytest.mark.parametrize("command", ["devices", "compile"])
def test_a_plan_that_falls_back_fails_its_gates(command):
    def gated(model, *gate, status):
        return words(cli(command, model, "-d", NPU, "-d", REFERENCE, *gate, status=status).stderr)

    assert gated(DIGITS, "--max-fallback", "34%", status=0) == ""
    assert "33.3% of the operations fall back" in gated(DIGITS, "--max-fallback", 33, status=1)
    assert "none runs on toy-npu" in gated(LOOP, "--max-partitions", 1, status=1)
    assert "100% of the multiply-accumulates" in gated(LOOP, "--max-fallback", 99, status=1)


def test_bench_gates_several_models_on_size_and_relative_time(tmp_path):
    small = saved(chain("NEG"), tmp_path)

    def bench(*arguments, status):
        return cli("bench", *arguments, "-d", REFERENCE, "--runs", 20, status=status)

    lines = bench(DIGITS, small, "--max-time-ratio", 1, "--max-size-ratio", 1, "--json", status=0)
    sizes = [json.loads(line)["bytes"] for line in lines.stdout.splitlines()]
    assert sizes == [DIGITS.stat().st_size, small.stat().st_size]
    errors = bench(small, DIGITS, "--max-time-ratio", 1, "--max-size-ratio", 1, status=1).stderr
    assert "times as long as" in words(errors) and "times the size of" in words(errors)
    bench(small, "--max-time-ratio", 1, status=2)


def test_bench_does_not_time_a_fallback_alone():
    error = cli_json("bench", LOOP, "-d", NPU, "--fallback", REFERENCE, status=1)["error"]
    assert "only its fallback" in error["message"]
