import signal
import threading

import numpy as np
import pytest

import nncli
from nncli.devices.jit.driver import JitDriver
from nncli.errors import MissedDeadline
from nncli.graph import Builder
from tests.compiler.harness import BOOL, F32, I32, U8, Net, counted_loop, on_each_target


def halve(builder, x):
    return [builder.add("MUL", x, [0.5])]


@on_each_target
@pytest.mark.parametrize("times", [0, 1, 5])
@pytest.mark.parametrize("type", [F32, U8], ids=str)
def test_values_change_all_at_once(target, type, times):
    def swap(builder, a, b):
        return builder.add("TRANSPOSE", b, perm=[1, 0]), builder.add("RESHAPE", a, new_shape=[9, 9])

    net = Net(type)
    a = net.feed((9, 9))
    net.check(target, *counted_loop(net, swap, [a, net.add("RELU", a)], [times]))


@on_each_target
def test_what_a_loop_reads_outlives_its_temporaries(target):
    def inner(builder, x, fixed):
        padded = builder.add("MAX_POOL_2D", x, filter_w=3, filter_h=3, padding="SAME")
        y = builder.add("SUB", builder.add("SOFTMAX", padded), fixed)
        return y, builder.add("NEG", fixed)

    def outer(builder, x, fixed):
        return counted_loop(builder, inner, [builder.add("TANH", x), fixed], [3])

    net = Net()
    x = net.feed((1, 4, 4, 5))
    kept = net.add("EXP", x)
    y, _ = counted_loop(net, outer, [x, kept], net.feed((1,), I32, value=[2]))
    net.check(target, net.add("ADD", y, kept))


def branching(levels):
    """IF within IF, whose two branches are one graph."""
    graph = None
    for _ in range(levels + 1):
        b = Builder()
        c, x = b.input("c", BOOL, [1]), b.input("x", F32, [3])
        y = b.add("NEG", x) if graph is None else b.add("IF", c, graph, graph, c, x)
        graph = b.graph(y)
    return graph


@on_each_target
@pytest.mark.parametrize("condition", [False, True])
def test_if(target, condition):
    other = Builder()
    other.input("c", BOOL, [1])
    otherwise = other.graph(other.add("EXP", other.input("x", F32, [3])))
    net = Net()
    c, x = net.feed((1,), BOOL, value=[condition]), net.feed((3,))
    net.check(target, net.add("IF", c, branching(2), otherwise, c, net.add("ABS", x)))


def test_inlining_is_bounded():
    (refusal,) = JitDriver().supports(branching(40))
    assert "but the limit is 1000" in refusal.reason


def compiled_loop(step=halve):
    net = Net()
    x, times = net.feed((4,)), net.feed((1,), I32)
    compiled = nncli.compile(net.model(*counted_loop(net, step, [x], times)), ["cpu-jit"])
    return lambda times, **limits: compiled.run([np.zeros(4), [times]], **limits)


def test_an_endless_loop_times_out_and_the_model_still_runs():
    run = compiled_loop()
    with pytest.raises(MissedDeadline, match=r"loop did not end within 0\.02 s"):
        run(-1, loop_timeout=0.02)
    with pytest.raises(MissedDeadline, match="past its timeout"):
        run(-1, timeout=0.02)
    assert len(run(3)) == 1


def test_an_endless_inner_loop_times_out():
    run = compiled_loop(lambda builder, x: counted_loop(builder, halve, [x], [-1]))
    with pytest.raises(MissedDeadline):
        run(1, loop_timeout=0.02)


def test_each_entry_into_a_loop_has_its_own_clock(monkeypatch):
    """Time passes only at pauses here: no entry sees many, although the run as a whole does."""
    now = iter(range(10**9))
    for module in ("nncli.ops.clock", "nncli.devices.jit.prepared"):
        monkeypatch.setattr(f"{module}.monotonic", lambda: next(now) / 100)
    monkeypatch.setattr("nncli.devices.jit.prepared.CYCLES_BETWEEN_PAUSES", 1000)
    net = Net()
    y = net.feed((4,))
    for _ in range(6):
        (y,) = counted_loop(net, halve, [y], [100])
    nncli.compile(net.model(y), ["cpu-jit"]).run(net.values, loop_timeout=1.0)
    assert next(now) > 100


def test_ctrl_c_stops_a_loop():
    run = compiled_loop()
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        run(-1, loop_timeout=15)
