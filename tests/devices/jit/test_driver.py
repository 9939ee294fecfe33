import gc
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nncli
from nncli import own_code
from nncli.devices.jit.cache_key import cache_key
from nncli.devices.jit.driver import JitDriver
from nncli.devices.jit.loader import LinkedByLlvm
from nncli.errors import OutOfMemory
from nncli.ops import Clock
from tests.compiler.harness import F32, I32, U8, Net, on_each_target


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr("nncli.devices.jit.driver.cores", lambda: 8)


def network(seed=0):
    """Large enough to be shared among threads."""
    net = Net(U8, seed)
    y = net.weighted("CONV_2D", net.feed((1, 40, 40, 8)), (48, 3, 3, 8), padding="SAME")
    y = net.weighted("DEPTHWISE_CONV_2D", y, (1, 3, 3, 48), padding="SAME")
    y = net.weighted("CONV_2D", y, (24, 1, 1, 48), padding="SAME", activation="RELU")
    return net, net.model(net.add("MAX_POOL_2D", y, filter_w=2, filter_h=2, padding="SAME"))


def result(compiled, inputs):
    (output,) = compiled.run(inputs).values()
    return output


def helpers():
    return [thread for thread in threading.enumerate() if thread.name == "cpu-jit"]


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_concurrent_callers_each_get_their_own_result(threads):
    net, model = network()
    images = [[net.random(U8, (1, 40, 40, 8))] for _ in range(4)]
    reference = nncli.compile(model, ["nnapi-reference"])
    expected = [result(reference, image) for image in images]
    compiled = nncli.compile(model, ["cpu-jit"], threads=threads)
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda image: result(compiled, image), images * 50))
    for output, wanted in zip(outputs, expected * 50, strict=True):
        assert output.flags.owndata
        np.testing.assert_array_equal(output, wanted)


def test_helpers_sleep_between_runs_and_end_with_the_model():
    gc.collect()
    before = set(helpers())
    net, model = network()
    compiled = nncli.compile(model, ["cpu-jit"], threads=2)
    (helper,) = set(helpers()) - before
    result(compiled, net.values)
    if hasattr(time, "pthread_getcpuclockid"):
        time.sleep(0.05)
        clock = time.pthread_getcpuclockid(helper.ident)
        used = time.clock_gettime(clock)
        time.sleep(0.1)
        assert time.clock_gettime(clock) - used < 0.01
    del compiled
    gc.collect()
    helper.join(10)
    assert not helper.is_alive()


def test_cached_code_is_used_only_for_the_same_graph(tmp_path, monkeypatch):
    (net, model), (_, other) = network(), network(seed=1)
    first = result(nncli.compile(model, ["cpu-jit"], cache=tmp_path), net.values)
    nncli.compile(other, ["cpu-jit"], cache=tmp_path)
    assert len(list(tmp_path.iterdir())) == 2
    monkeypatch.delattr(JitDriver, "compile")
    again = nncli.compile(model, ["cpu-jit"], cache=tmp_path, threads=2)
    np.testing.assert_array_equal(result(again, net.values), first)


@pytest.mark.parametrize("edited", ["compiler/codegen", "devices/jit"])
def test_cached_code_is_not_used_after_the_compiler_changes(edited, monkeypatch):
    graph, target = network()[1].main, JitDriver().target
    before, digest = cache_key(graph, target), own_code._modules_digest
    monkeypatch.setattr(own_code, "_tree_digest", own_code._tree_digest.__wrapped__)
    assert cache_key(graph, target) == before
    monkeypatch.setattr(
        own_code, "_modules_digest", lambda at: b"edited" if at.endswith(edited) else digest(at)
    )
    assert cache_key(graph, target) != before


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere LLVM does the linking")
def test_a_warm_start_loads_neither_llvm_nor_the_compiler(tmp_path):
    nncli.save(network()[1], tmp_path / "m.nnm")
    nncli.compile(nncli.load(tmp_path / "m.nnm"), cache=tmp_path)
    script = "import nncli, sys; nncli.compile(nncli.load('m.nnm'), ['cpu-jit'], cache='.')"
    script += "; print(bool({'llvmlite', 'nncli.compiler.lowering'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b"False"


@on_each_target
def test_linking_by_llvm(target, monkeypatch):
    monkeypatch.setattr("nncli.devices.jit.prepared.load", LinkedByLlvm)
    net, model = network()
    compiled = nncli.compile(model, [JitDriver(target)], threads=2)
    expected = result(nncli.compile(model, ["nnapi-reference"]), net.values)
    np.testing.assert_array_equal(result(compiled, net.values), expected)


def test_layers_of_one_shape_share_their_code():
    net = Net()
    y = net.feed((4, 32))
    for _ in range(5):
        y = net.weighted("FULLY_CONNECTED", y, (32, 32))
    assert len(net.check(None, y).kernels) == 1


def test_a_profile_names_the_operations_of_each_layer():
    net = Net()
    y = net.add("TANH", net.weighted("FULLY_CONNECTED", net.feed((4, 32)), (32, 32)))
    (step,) = nncli.compile(net.model(net.add("SOFTMAX", y)), ["cpu-jit"]).steps.values()
    profile = step.prepared.profile(net.values, Clock())
    assert [operations for operations, _ in profile] == [(0, 1), (2,)]
    assert all(seconds > 0 for _, seconds in profile)


def test_memory_is_limited_before_it_is_taken():
    net = Net()
    y = net.add("ADD", net.feed((20_000, 1)), net.feed((20_000,)))
    with pytest.raises(OutOfMemory, match="working memory"):
        nncli.compile(net.model(y), ["cpu-jit"], max_memory=2**20)


WIDE_WINDOW = {"filter_w": 99_999, "filter_h": 2, "padding": "SAME"}
REFUSED = {
    "no kernel for LOCAL": lambda net: net.add(
        "LOCAL_RESPONSE_NORMALIZATION", net.feed((2,)), radius=1, bias=1, alpha=1, beta=1
    ),
    "not known until run time": lambda net: net.add("NEG", net.input("x", F32, None)),
    "perm is not a constant": lambda net: net.add(
        "TRANSPOSE", net.feed((2, 2)), perm=net.feed((2,), I32)
    ),
    "times as large": lambda net: net.add("MAX_POOL_2D", net.feed((1, 2, 2, 1)), **WIDE_WINDOW),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_refusals_give_the_reason(reason):
    net = Net()
    (refusal,) = JitDriver().supports(net.graph(REFUSED[reason](net)))
    assert reason in refusal.reason


def test_large_and_small_outputs_keep_their_order_and_are_the_callers_own():
    net = Net()
    large, small = net.feed((5000,)), net.feed((3,))
    ys = [net.add(type, x) for type in ("NEG", "ABS") for x in (large, small)]
    compiled = nncli.compile(net.model(*ys), ["cpu-jit"])
    first = list(compiled.run(net.values).values())
    compiled.run([value + 1 for value in net.values])
    expected = [function(x) for function in (np.negative, abs) for x in net.values]
    for output, wanted in zip(first, expected, strict=True):
        np.testing.assert_array_equal(output, wanted)
