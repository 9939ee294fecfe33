"""Times dynamically quantized and blockwise files of fixed shapes, against their own runtimes.

    python -m tests.benchmarks.low_bit FILE... [--threads 1 2] [--seconds S]

A .tflite file is read with LiteRT's arithmetic, and timed against XNNPACK. ai-edge-quantizer makes
such files, and `onnxruntime.quantization` makes the .onnx ones. `open_shapes.py` times sentences
and decoders.
"""

import argparse
from pathlib import Path

import numpy as np

import nncli
from tests.benchmarks.peers import against_peers, print_by_ratio, seeded_inputs
from tests.benchmarks.timing import cpu_name


def measure(path, threads, seconds):
    model = nncli.load(path, dynamic_range=True)
    # Tokens, masks and token types may all be 1.
    inputs = [x if x.dtype.kind == "f" else np.ones_like(x) for x in seeded_inputs(model)]
    compiled = nncli.compile(model, ["cpu-jit"], threads=threads, cache=False)
    return against_peers(compiled, inputs, [path], threads, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--seconds", type=float, default=1.0)
    arguments = parser.parse_args()
    print(cpu_name())
    print_by_ratio(
        [
            (
                f"{path.suffix}, {count} thread(s)",
                path.stem,
                measure(path, count, arguments.seconds),
            )
            for path in arguments.files
            for count in arguments.threads
        ]
    )


if __name__ == "__main__":
    main()
