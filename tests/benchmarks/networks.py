"""Whole networks against the faster of XNNPACK and ONNX Runtime, sorted by ratio.

python -m tests.benchmarks.networks [-k TEXT]... [--threads N] [--seconds S] [--model FILE]...

The networks are those of `architectures.py`, in float and in int8, and the shared models; or else
the given .tflite and .onnx files, whose shapes must be fixed. `--folder` keeps the files and the
compiled code for the next run.
"""

import argparse
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from tests import SHARED  # isort: skip  (first, as it limits NumPy's threads)

import onnx
from onnxruntime import quantization

import nncli
from nncli.devices.jit.host import chosen_target
from nncli.model import OperandType
from tests.benchmarks import architectures
from tests.benchmarks.peers import against_peers, print_by_ratio, seeded_inputs
from tests.benchmarks.speed import FLOAT, QUANTIZED

STACK_SIDES = (96, 576)
NETWORKS = {
    **{f"stack_{side}": partial(architectures.stack, side) for side in STACK_SIDES},
    "u_net_512": partial(architectures.u_net, 512),
    "super_resolution_512": partial(architectures.super_resolution, 512),
    "residual_224": partial(architectures.residual, 224),
    "inverted_residual_224": partial(architectures.inverted_residual, 224),
    "inverted_residual_5x5_512": partial(architectures.inverted_residual, 512, size=5),
    "group_normalized_16000": partial(architectures.group_normalized, 16_000),
}
GROUPS = {
    OperandType.TENSOR_QUANT8_ASYMM: "uint8",
    OperandType.TENSOR_QUANT8_ASYMM_SIGNED: "int8",
}


def float_files(name, folder):
    """The file that nncli runs comes first."""
    files = [folder / f"{name}.onnx", folder / f"{name}.tflite"]
    if not files[-1].exists():
        onnx.save(NETWORKS[name](), files[0])
        nncli.save(nncli.load(files[0]), files[1])
    return files


def int8_files(name, folder):
    """ONNX Runtime gets what its own quantizer makes, with uint8 activations, its fastest."""
    files = [folder / f"{name}_int8.tflite", folder / f"{name}_int8.onnx"]
    if not files[-1].exists():
        source = float_files(name, folder)[0]
        model = nncli.load(source)
        sample = seeded_inputs(model)
        nncli.save(nncli.quantize(model, [sample], float_io=True).model, files[0])
        types = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
        quantization.quantize_static(source, files[1], OneSample(*sample), **types)
    return files


class OneSample(quantization.CalibrationDataReader):
    def __init__(self, x):
        self._feeds = iter([{"x": x}])

    def get_next(self):
        return next(self._feeds, None)


def cases(given, folder):
    """For each name, a function that gives the model's files."""
    shared = [SHARED / "models" / f"{name}.tflite" for name in (*QUANTIZED, *FLOAT)]
    files = {path.stem: partial(list, [path]) for path in given or shared if given or path.exists()}
    if not given:
        files |= {f"{name} float": partial(float_files, name, folder) for name in NETWORKS}
        quantized = (name for name in NETWORKS if "normalized" not in name)
        files |= {f"{name} int8": partial(int8_files, name, folder) for name in quantized}
    return files


def group_of(model):
    """By the type of most convolutions' and matrix products' results."""
    graph = model.main
    products = (o for o in graph.operations if "CONV" in str(o.type) or "FULLY" in str(o.type))
    types = Counter(graph.operands[operation.outputs[0]].type for operation in products)
    return GROUPS.get(max(types, key=types.get, default=None), "float")


def measure(arguments, folder):
    rows = []
    for name, make_files in cases(arguments.model, folder).items():
        if arguments.k and not any(text in name for text in arguments.k):
            continue
        files = make_files()
        model = nncli.load(files[0], one_size=True)
        compiled = nncli.compile(model, threads=arguments.threads, cache=folder / "cache")
        inputs = seeded_inputs(model)
        timing = against_peers(compiled, inputs, files, arguments.threads, arguments.seconds)
        rows.append((group_of(model), name.split()[0], timing))
    return rows


def print_growth(rows):
    seconds = {(group, name): timing.seconds for group, name, timing in rows}
    for group in ("float", "int8"):
        keys = {side: (group, f"stack_{side}") for side in STACK_SIDES}
        if set(keys.values()) <= seconds.keys():
            small, large = (seconds[key] / side**2 for side, key in keys.items())
            print(f"{group} stack, time per pixel, large over small: {large / small:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", action="append", help="only networks whose name contains this")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each network")
    parser.add_argument("--model", type=Path, action="append", help="instead of ours")
    parser.add_argument("--folder", type=Path, help="default: a temporary one")
    arguments = parser.parse_args()
    print(f"target {chosen_target().isa}, {arguments.threads} thread(s)")
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.folder or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        rows = measure(arguments, folder)
    if not rows:
        parser.error("no network has such a name")
    print_by_ratio(rows)
    print_growth(rows)


if __name__ == "__main__":
    main()
