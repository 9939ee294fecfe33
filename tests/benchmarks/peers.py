"""Times a model against the faster of its peers: LiteRT's XNNPACK and ONNX Runtime."""

import statistics
from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from nncli.ops import EXTRA, Catalog
from tests.benchmarks.timing import burst_medians

SETTLE_SECONDS = 0.06  # for the other engine's threads to stop spinning


def litert(path, inputs, threads, **options):
    interpreter = Interpreter(str(path), num_threads=threads, **options)
    interpreter.allocate_tensors()
    indexes = [details["index"] for details in interpreter.get_input_details()]
    feeds = list(zip(indexes, inputs, strict=True))
    outputs = [details["index"] for details in interpreter.get_output_details()]

    def run():
        for index, array in feeds:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return run


def onnx_runtime(path, inputs, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feeds = {port.name: array for port, array in zip(session.get_inputs(), inputs, strict=True)}
    return partial(session.run, None, feeds)


PEERS = {".tflite": ("XNNPACK", litert), ".onnx": ("ONNX Runtime", onnx_runtime)}


def seeded_inputs(model):
    rng, catalog = np.random.default_rng(0), Catalog([EXTRA])
    return [
        rng.random(operand.dims, np.float32)
        if catalog.dtype(operand).kind == "f"
        else rng.integers(0, 256, operand.dims).astype(catalog.dtype(operand))
        for operand in model.main.select(model.main.inputs)
    ]


class Timing(NamedTuple):
    seconds: float
    peer: str
    """The faster one."""
    peer_seconds: float

    @property
    def ratio(self):
        return self.seconds / self.peer_seconds


def against_peers(compiled, inputs, files, threads=1, seconds=1.0):
    """Times `compiled.run(inputs)` in turns with the peer that reads each of the files.

    The files hold the same model, as .tflite or .onnx. If one takes other inputs, such as images
    in another layout, `files` maps each path to its inputs.
    """
    files = files if isinstance(files, dict) else dict.fromkeys(files, inputs)
    calls = {
        PEERS[path.suffix][0]: PEERS[path.suffix][1](path, own, threads)
        for path, own in files.items()
    }
    settle = SETTLE_SECONDS * (threads > 1)
    ours, *theirs = burst_medians([partial(compiled.run, inputs), *calls.values()], seconds, settle)
    fastest, peer = min(zip(theirs, calls, strict=True))
    return Timing(ours, peer, fastest)


def print_by_ratio(rows):
    """Each row is a group, a name and a `Timing`. The worst come first, and then each group."""
    width = max(len(f"{group} {name}") for group, name, _ in rows) + 2
    print(f"{'':{width}}{'nncli, ms':>10}{'peer, ms':>10}{'ratio':>7}  faster peer")
    groups = defaultdict(list)
    for group, name, timing in sorted(rows, key=lambda row: -row[2].ratio):
        times = f"{timing.seconds * 1e3:10.4f}{timing.peer_seconds * 1e3:10.4f}"
        print(f"{f'{group} {name}':{width}}{times}{timing.ratio:7.2f}  {timing.peer}")
        groups[group].append((timing.ratio, name))
    for group, own in sorted(groups.items()):
        mean, (worst, name) = statistics.geometric_mean(ratio for ratio, _ in own), own[0]
        print(f"{group}, {len(own)} case(s): geometric mean {mean:.2f}, worst {worst:.2f} ({name})")
