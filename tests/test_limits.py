"""Models that are too large, too deep or endless. Each runs under a cap on memory and time."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli import limits
from nncli.graph import Builder
from nncli.model import Graph, Lifetime, Model, OperandType, Operation, constant, tensor
from nncli.ops.arguments import B8, F32, I32
from tests import ROOT
from tests.cli.harness import words
from tests.graphs import chain, loop

resource = pytest.importorskip("resource", reason="caps on memory need a POSIX system")

MEMORY_CAP = 3 * 2**30
CPU_SECONDS_CAP = 240
MANY = 100_000


@pytest.fixture
def capped(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS_CAP, CPU_SECONDS_CAP))

    def run(command, model, *arguments, status=1):
        path = tmp_path / "model.nnm"
        nncli.save(model, path)
        line = [sys.executable, "-m", "nncli", command, path, *arguments]
        done = subprocess.run(line, capture_output=True, text=True, preexec_fn=cap, timeout=600)
        output = done.stdout + done.stderr
        assert done.returncode == status, output
        assert "Traceback" not in output
        assert len(output) < 20_000
        return words(output)

    return run


def test_a_declared_tensor_of_four_tebibytes(capped):
    main = chain("ADD").main
    huge = replace(main.operands[0], shape=(65536, 65536, 256))
    model = Model(replace(main, operands=(huge, *main.operands[1:])))
    assert "takes 4,398,046,511,104 bytes" in capped("validate", model)


def test_a_broadcast_into_terabytes(capped, tmp_path):
    b = Builder()
    model = b.model(b.add("ADD", b.input("a", F32, [None, 1]), b.input("b", F32, [1, None])))
    np.savez(tmp_path / "in.npz", a=np.ones((10**6, 1), "f"), b=np.ones((1, 10**6), "f"))
    assert "4,000,000,000,000 bytes" in capped("run", model, "--input", tmp_path / "in.npz")


@pytest.mark.parametrize(
    ("type", "data", "parameter", "value"),
    [
        ("FILL", constant(1.0, OperandType.FLOAT32), "dims", [2**31 - 1] * 2),
        ("TILE", [[1.0]], "multiples", [2**31 - 1] * 2),
        ("PAD", [[1.0]], "paddings", [[0, 2**31 - 1]] * 2),
    ],
)
def test_values_that_drive_sizes(capped, type, data, parameter, value):
    b = Builder()
    model = b.model(b.add(type, data, **{parameter: b.input("n", I32, np.shape(value))}))
    assert "an operand's limit" in capped("run", model, f"--input=n={value}")


@pytest.mark.parametrize("n", ["2147483648", "NaN"])
def test_fibonacci_of_too_much(capped, n):
    model = nncli.load(ROOT / "samples" / "fibonacci_extension.nnm")
    assert "FIBONACCI" in capped("run", model, f"--input=n={n}").upper()


def test_a_loop_that_doubles_its_tensor(capped):
    model = loop(lambda b, x: b.add("CONCATENATION", x, x, axis=0), [1], [None])
    output = capped("run", model, "--input=n=100", "--max-memory=256M", "--loop-timeout=15")
    assert "OUT_OF_MEMORY" in output


def temporaries(all_alive):
    """Sixty-four tensors of 64 MB."""
    b = Builder()
    x = b.input("x", F32, [1])
    values = [b.add("TILE", x, multiples=[2**24])]
    for _ in range(63):
        values.append(b.add("NEG", values[-1]))
    kept = values if all_alive else values[-1:]
    return b.model(*[b.add("SLICE", value, begin=[0], size=[1]) for value in kept])


@pytest.mark.parametrize("device", ["nnapi-reference", "cpu-jit"])
def test_many_temporaries_share_one_budget(capped, device):
    arguments = "--input=x=1", "--max-memory=512M", f"--device={device}"
    assert "-1" in capped("run", temporaries(all_alive=False), *arguments, status=0)
    assert "working memory" in capped("run", temporaries(all_alive=True), *arguments)


def long_graph(reads):
    """Operation i negates operand `reads(i)` into operand i + 1."""
    temporary = tensor(F32, [1])
    operands = (
        replace(temporary, lifetime=Lifetime.SUBGRAPH_INPUT),
        *[temporary] * (MANY - 1),
        replace(temporary, lifetime=Lifetime.SUBGRAPH_OUTPUT),
    )
    operations = tuple(Operation("NEG", (reads(i),), (i + 1,)) for i in range(MANY))
    return Graph(operands, operations, (0,), (MANY,))


@pytest.mark.parametrize("reads", [lambda i: i, lambda i: 0], ids=["chain", "one operand"])
def test_a_huge_graph_is_compiled(capped, reads):
    output = capped("run", Model(long_graph(reads)), "--input", "[7]", status=0)
    assert "Ran 100,000 operations on cpu-jit" in output


def test_a_huge_graph_in_reverse(capped):
    graph = long_graph(lambda i: i)
    model = Model(replace(graph, operations=graph.operations[::-1]))
    assert "before operation 1 writes it" in capped("validate", model)


def test_a_huge_cycle(capped):
    model = Model(long_graph(lambda i: i or MANY))
    assert "before operation 99999 writes it" in capped("validate", model)


def test_devices_that_alternate_at_every_operation(capped):
    model = chain(*["ADD", "SUB"] * 2500)
    devices = "--device=feature-level-1", "--device=nnapi-reference"
    assert "5,000" in capped("compile", model, *devices, status=0)


def nested_ifs(depth):
    """Both branches of each level are the one graph of the level below."""

    def begin():
        b = Builder()
        return b, b.input("condition", B8, [1]), b.input("x", F32, [1])

    b, condition, x = begin()
    graph = b.graph(b.add("NEG", x))
    for _ in range(depth):
        b, condition, x = begin()
        graph = b.graph(b.add("IF", condition, graph, graph, condition, x))
    return Model(graph)


def test_ifs_nested_a_thousand_deep(capped):
    assert "nests subgraphs 1000 deep; the limit is 64" in capped("validate", nested_ifs(1000))


@pytest.mark.parametrize("devices", [[], ["nnapi-reference"], ["feature-level-4"]], ids=str)
def test_a_trillion_paths(capped, devices):
    options = [f"--device={device}" for device in devices]
    inputs = "--input=condition=true", "--input=x=7"
    assert "-7" in capped("run", nested_ifs(40), *inputs, *options, status=0)


@pytest.mark.parametrize("command", ["validate", "inspect", "devices", "compile"])
def test_a_trillion_paths_in_reports(capped, command):
    assert capped(command, nested_ifs(40), status=0)


def counting(step):
    """Counts in float32 to 2^25, which it never reaches: adding 1 stops working at 2^24."""
    b = Builder()
    cond = b.graph(b.add("LESS", b.input("count", F32, [1]), [2.0**25]))
    b = Builder()
    body = b.graph(step(b, b.input("count", F32, [1])))
    return lambda b, start: b.add("WHILE", cond, body, start)


STUCK = counting(lambda b, count: b.add("ADD", count, [1.0]))


@pytest.mark.parametrize("device", ["nnapi-reference", "cpu-jit"])
@pytest.mark.parametrize("endless", [STUCK, counting(counting(STUCK))], ids=["one", "nested"])
def test_endless_loops(capped, endless, device):
    b = Builder()
    model = b.model(endless(b, b.input("start", F32, [1])))
    options = f"--device={device}", "--loop-timeout=0.05"
    assert "MISSED_DEADLINE" in capped("run", model, "--input=start=16777210", *options)


def test_the_manual_states_every_limit():
    page = (ROOT / "docs" / "limits.md").read_text("utf-8")
    rows = re.findall(r"\| ([\d,]+) ?([GM]iB)? \|.*\| `(\w+)` \|", page)
    units = {"": 1, "MiB": 2**20, "GiB": 2**30}
    stated = {name: int(number.replace(",", "")) * units[unit] for number, unit, name in rows}
    assert stated | {"GIB": 2**30} == {n: v for n, v in vars(limits).items() if n.isupper()}
