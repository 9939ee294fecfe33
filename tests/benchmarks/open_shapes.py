"""Times models whose inputs have a new shape in every call, against ONNX Runtime.

    python -m tests.benchmarks.open_shapes KIND=FILE.onnx... [--threads 1 2] [--nnm]

KIND says what the inputs are: `sentences` (4 to 256 tokens), `images` (sides of 128 to 512, in
steps of 32), `decoder` (a prompt, then 200 tokens with a cache of keys and values), `prompts` (8
to 128 tokens for a decoder) or `voice` (a Piper voice, without noise). The two runtimes take turns
on each call. A first pass warms both up and compares their results; the ratio is that of the total
times in later passes. Results of a deep model that quantizes as it runs may differ widely, as
docs/importing.md explains.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np

import nncli
from nncli.devices.jit.driver import JitDriver
from tests.benchmarks.timing import cpu_name

TOKENS = 200


def sentences(rng, inputs):
    for length in rng.permutation(np.arange(4, 257, 6)):
        ones = np.ones((1, length), np.int64)
        words = rng.integers(1000, 20_000, ones.shape)
        feeds = {"input_ids": words, "attention_mask": ones, "token_type_ids": 0 * ones}
        yield {name: feeds[name] for name in inputs}


def images(rng, inputs):
    ((name, operand),) = inputs.items()
    sides = [(height, width) for height in range(128, 513, 32) for width in range(128, 513, 32)]
    for height, width in rng.permutation(sides)[:16]:
        yield {name: rng.random((1, operand.shape[1], height, width), np.float32)}


def empty_caches(inputs):
    shapes = {name: x.shape for name, x in inputs.items() if name.startswith("past")}
    return {name: np.zeros((1, shape[1], 0, shape[3]), "f") for name, shape in shapes.items()}


def with_tokens(caches, tokens, seen=0):
    total = seen + tokens.shape[1]
    return caches | {
        "input_ids": tokens,
        "attention_mask": np.ones((1, total), np.int64),
        "position_ids": np.arange(seen, total)[None],
    }


def decoder(rng, inputs):
    """It is sent each call's outputs."""
    caches, tokens, seen = empty_caches(inputs), rng.integers(100, 20_000, (1, 16)), 0
    for _ in range(TOKENS):
        logits, *present = yield with_tokens(caches, tokens, seen)
        caches = dict(zip(caches, present, strict=True))
        tokens, seen = logits[:, -1:].argmax(-1), seen + tokens.shape[1]


def prompts(rng, inputs):
    for length in rng.permutation(np.arange(8, 129, 24)):
        yield with_tokens(empty_caches(inputs), rng.integers(100, 20_000, (1, length)))


def voice(rng, inputs):
    for length in rng.permutation(np.arange(15, 130, 14)):
        phonemes = rng.integers(14, 60, (1, length))
        phonemes[:, 1::2] = 0  # the pause that Piper puts between any two
        scales = np.array([0, 1, 0], np.float32)
        yield {"input": phonemes, "input_lengths": np.array([length]), "scales": scales}


KINDS = {each.__name__: each for each in (sentences, images, decoder, prompts, voice)}


def one_pass(calls, runtimes, clock):
    """Each runtime's total time, and the largest difference as a share of the largest value."""
    totals, error, results = [0.0] * len(runtimes), 0.0, [None]
    while True:
        try:
            feeds = calls.send(results[0])
        except StopIteration:
            return totals, error
        results = []
        for number, run in enumerate(runtimes):
            start = clock()
            results.append(run(feeds))
            totals[number] += clock() - start
        ours, theirs = (each[0] for each in results)
        error = max(error, np.abs(ours - theirs).max() / np.abs(theirs).max())


def measure(kind, path, threads, as_nnm, passes, clock):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Its threads spin within a run, as by default, but leave the cores free between runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    model = nncli.load(path)
    if as_nnm:
        with tempfile.TemporaryDirectory() as folder:
            nncli.save(model, Path(folder, "model.nnm"))
            model = nncli.load(Path(folder, "model.nnm"))
    compiled = nncli.compile(model, ["cpu-jit"], threads=threads, cache=False)
    runtimes = [lambda x: list(compiled.run(x).values()), lambda x: session.run(None, x)]

    def run(seed):
        calls = KINDS[kind](np.random.default_rng(seed), model.inputs)
        return one_pass(calls, runtimes, clock)

    with patch.object(JitDriver, "compile", autospec=True, side_effect=JitDriver.compile) as spy:
        (first, _), error = run(0)
        ours, theirs = np.sum([run(seed)[0] for seed in range(1, passes + 1)], axis=0) / passes
    print(
        f"{Path(path).name}, {threads} thread(s): {ours / theirs:.2f} of ONNX Runtime's time "
        f"({ours:.2f} s and {theirs:.2f} s); {spy.call_count} compilations took "
        f"{first - ours:.1f} s; results within {error:.0e}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="KIND=FILE")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--passes", type=int, default=2)
    parser.add_argument("--nnm", action="store_true", help="run the model from its .nnm file")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    arguments = parser.parse_args()
    print(cpu_name())
    clock = time.thread_time if arguments.cpu_time else time.perf_counter
    for each in arguments.models:
        for threads in arguments.threads:
            measure(*each.split("=", 1), threads, arguments.nnm, arguments.passes, clock)


if __name__ == "__main__":
    main()
