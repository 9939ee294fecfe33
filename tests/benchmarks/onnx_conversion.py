"""How ONNX conversion scales: time against the number of nodes, and memory against the file.

python -m tests.benchmarks.onnx_conversion [MODEL.onnx]...

Time for each node should stay level as a model grows, and peak memory, beyond that of converting
a tiny model, should be under 3 times the file. Memory is measured on Linux only.
"""

import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import process_time

import onnx

import nncli
from tests.convert.onnx.harness import make, random
from tests.onnx_models import light_model

SIZES = (1_000, 4_000, 16_000)
STATUS = Path("/proc/self/status")


def chain(count, *ops):
    lines = [f"t{i + 1} = {ops[i % len(ops)].format(f't{i}')}" for i in range(count)]
    signature = f"(float[1,4,8,8] t0) => (float[] t{count})"
    return make(signature, "\n".join(lines), w=random(4, 4, 1, 1), v=random(4, low=0.5))


def fan(count):
    lines = [f"t{i} = Neg(x)" for i in range(count)]
    lines.append(f"y = Concat<axis=0>({', '.join(f't{i}' for i in range(count))})")
    return make("(float[2] x) => (float[] y)", "\n".join(lines))


SHAPES = {
    "convolutions": lambda n: chain(
        n, "Conv({}, w)", "BatchNormalization({}, v, v, v, v)", "Relu({})"
    ),
    "standard and extension in turn": lambda n: chain(n, "Celu<alpha=-1.0>({})", "Add({}, t0)"),
    "one value, many readers": fan,
}


def one_weight(dtype, body):
    signature = "(float[1,4096] x) => (float[] y)"
    return make(signature, body, w=random(4096, 8192).astype(dtype), k=0.5)


WEIGHTS = {
    "ResNet-50": lambda: light_model("resnet50"),
    "one float weight, scaled": lambda: one_weight("f4", "m = MatMul(x, w)  y = Mul(m, k)"),
    "one int8 weight": lambda: one_weight("i1", "d = DequantizeLinear(w, k)  y = MatMul(x, d)"),
    "one float16 weight, cast": lambda: one_weight("f2", "c = Cast<to=1>(w)  y = MatMul(x, c)"),
}


def convert(path, folder):
    nncli.save(nncli.load(path), folder / "converted.nnm")


def converting_peak(path, folder):
    convert(path, folder)
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", STATUS.read_text())[1])


def peak_bytes(path, folder):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(converting_peak, path, folder).result()


def report_time(folder):
    path = folder / "model.onnx"
    for name, build in SHAPES.items():
        per_node = []
        for count in (10, *SIZES):  # the first only warms up
            onnx.save(build(count), path)
            start = process_time()
            convert(path, folder)
            per_node.append((process_time() - start) / count)
        _, first, *_, last = per_node
        print(
            f"{name}: {first * 1e6:.0f} µs a node at {SIZES[0]:,} nodes, "
            f"and {last / first:.2f} times that at {SIZES[-1]:,}"
        )


def report_memory(folder, given):
    path, data = folder / "model.onnx", folder / "weights.bin"
    onnx.save(chain(1, "Relu({})"), path)
    baseline = peak_bytes(path, folder)

    def report(name, model_path, size):
        ratio = (peak_bytes(model_path, folder) - baseline) / size
        print(f"{name}: peak memory is {ratio:.2f} times its {size / 1e6:.0f} MB")

    for name, build in WEIGHTS.items():
        onnx.save(build(), path)
        report(name, path, path.stat().st_size)
    onnx.save(light_model("resnet50"), path, save_as_external_data=True, location=data.name)
    report("ResNet-50 with external data", path, path.stat().st_size + data.stat().st_size)
    for model_path in given:
        report(model_path.name, model_path, model_path.stat().st_size)


def main():
    with tempfile.TemporaryDirectory() as folder:
        report_time(Path(folder))
        if STATUS.exists():
            report_memory(Path(folder), map(Path, sys.argv[1:]))


if __name__ == "__main__":
    main()
