"""The prediction against TFLite's real NNAPI delegate, running on nncli's C library.

Both must agree on failure, on the nodes taken, and on how far each output is from that of TFLite's
own kernels.
"""

import json
import os
import platform
import shutil
import subprocess
import sys
import zlib
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import nncli
from nncli.devices.litert.cpu import LitertCpuDriver
from nncli.tensors.random import random_inputs
from tests.cli.harness import cli
from tests.convert.tflite.random_operators import GENERATORS, Draw
from tests.rewrite.harness import random_graph
from tests.tflite_files import PLAIN_KERNELS, litert_outputs, one_operator
from tests.workflows.delegate.files import OFFERS, TROUBLES, chain, f32, settled
from tests.workflows.delegate.harness import adapted, compiled, delegated
from tests.workflows.delegate.keras_files import LAYERS

pytestmark = [
    pytest.mark.filterwarnings("ignore::nncli.errors.NnapiWarning"),
    pytest.mark.parametrize("level", [3, 8]),
]
slow = pytest.mark.slow
QUIET = {"stderr": subprocess.DEVNULL}


def is_too_new(view):
    """Whether the real delegate, a build of 2023, treats a node otherwise than today's source.

    It took TRANSPOSE_CONV only up to version 3, and so knew nothing of its activation.
    """
    nodes = [*view.prediction.left, *(n for each in view.prediction.partitions for n in each)]
    return any(
        node.version > 3 or node.options.fusedActivationFunction
        for node in nodes
        if node.builtin == "TRANSPOSE_CONV"
    )


class PlainKernels(LitertCpuDriver):
    """The real delegate's trial leaves XNNPACK out."""

    def _load(self, model, threads=1, with_xnnpack=False, allocates=True):
        return super()._load(model, threads, with_xnnpack, allocates)


def trial_inputs(path):
    """The values that the trial feeds."""
    rng = np.random.default_rng(0)

    def drawn(dtype, shape):
        if dtype.kind == "f":
            return (rng.random(shape) + 0.1).astype(dtype)
        return rng.integers(0, 256 if dtype in (np.int8, np.uint8) else 2, shape).astype(dtype)

    ports = Interpreter(str(path)).get_input_details()
    return [np.asarray(drawn(np.dtype(port["dtype"]), port["shape"])) for port in ports]


def disagreement(path, level, trial):
    """The delegate's sort is not stable, so it may keep any of several equal partitions."""

    def as_in_the_trial(found):
        def rank(partition):
            kept = (n.number in trial.get("taken", ()) and not n.subgraph for n in partition)
            return len(partition), all(kept)

        return sorted(found, key=rank, reverse=True)

    with patch("nncli.workflows.delegate.prediction.largest_first", as_in_the_trial):
        return _disagreement(path, level, trial)


def _disagreement(path, level, trial):
    view = delegated(path, level)
    prediction = view.prediction
    if is_too_new(view):
        return None
    if prediction.failure:
        expected = {"run_error", "crash"} if prediction.fails_when_run else {"delegate_error"}
        if prediction.fails_when_run and prediction.failure.node.subgraph:
            expected.add("differences")  # the trial may take the other branch
        return None if expected & trial.keys() else f"predicted {prediction.failure}"
    if "delegate_error" in trial or view.taken != trial.get("taken"):
        return f"predicted that it takes {view.taken}"
    if len(view.partitions) != trial["partitions"]:
        return f"predicted the partitions {view.partitions}"

    inputs = trial_inputs(path)
    try:
        meant = litert_outputs(path.read_bytes(), inputs, PLAIN_KERNELS)
    except (RuntimeError, ValueError):  # such as an index out of range, or an empty result
        return None if "run_error" in trial else "TFLite alone fails"
    if "run_error" in trial:
        return "predicted that it runs"
    results = compiled(path, level, PlainKernels()).run(inputs).values()
    for y, wanted, real in zip(results, meant, trial["differences"], strict=True):
        wanted = wanted.astype(float)
        with np.errstate(invalid="ignore"):
            distance = np.abs(y.reshape(wanted.shape) - wanted).max(initial=0)
        rounding = 1e-5 * np.abs(wanted[np.isfinite(wanted)]).max(initial=1) * (y.dtype.kind == "f")
        if not np.isclose(distance, real, rtol=0, atol=rounding, equal_nan=True):
            return f"predicted a difference of {distance}"
    return None


@pytest.fixture
def check(shared, level):
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or os.geteuid():
        pytest.skip("the real delegate needs root on x86-64 Linux")
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("the real delegate needs a mount namespace")

    def check(paths):
        """Gives each file's trial."""
        command = [sys.executable, shared / "tools/real-delegate", str(level), *paths]
        trials = list(map(json.loads, subprocess.check_output(command, **QUIET).splitlines()))
        found = zip(paths, trials, strict=True)
        assert not [f"{why}: {t}" for path, t in found if (why := disagreement(path, level, t))]
        assert any(trial.get("taken") for trial in trials)
        return trials

    return check


def saved(files, folder):
    paths = [folder / f"{name}.tflite" for name in files]
    for path, file in zip(paths, files.values(), strict=True):
        path.write_bytes(file.to_bytes())
    return paths


def random_operators(seed, every=1):
    # The build of 2023 never passes a COS its input. Today's source does, as nncli predicts.
    builtins = [b for b in list(GENERATORS)[seed % every :: every] if b != "COS"]
    uses = {b: GENERATORS[b](b, Draw([zlib.crc32(b.encode()), seed])) for b in builtins}
    return {b: settled(b, use.inputs, use.outputs, use.options) for b, use in uses.items()}


def check_adapted(sources, level, check):
    """Where `adapt` leaves nothing, the real delegate takes everything."""
    targets = [source.with_name(f"{source.stem} adapted.tflite") for source in sources]
    left = [adapted(source, target, level) for source, target in zip(sources, targets, strict=True)]
    for problems, trial in zip(left, check(targets), strict=True):
        if not problems:
            assert (trial["partitions"], len(trial["taken"])) == (1, trial["nodes"]), trial


@pytest.mark.parametrize("every", [3, pytest.param(1, marks=slow)])
def test_keras_layers_before_and_after_adapt(every, level, check, tmp_path):
    paths = saved(dict(list(LAYERS.items())[::every]), tmp_path)
    check(paths)
    check_adapted(paths, level, check)


def test_any_of_many_equal_partitions_may_be_kept_but_no_smaller_one(level, check, tmp_path):
    path = chain(*["NEG", "ABS", "CEIL"] * 20, "NEG").save(tmp_path)
    (trial,) = check([path])
    assert disagreement(path, level, trial | {"taken": [0, 1, 3, 4, 60]})


@slow
def test_the_table_of_offers(check, tmp_path):
    check(saved({name: file for name, (file, _) in OFFERS.items()}, tmp_path))


@pytest.mark.parametrize("every", [3, pytest.param(1, marks=slow)])
def test_the_table_of_troubles_before_and_after_adapt(every, level, check, tmp_path):
    troubles = dict(list(TROUBLES.items())[::every])
    paths = saved({name: trouble.file for name, trouble in troubles.items()}, tmp_path)
    for trouble, trial in zip(troubles.values(), check(paths), strict=True):
        fails = level in trouble.levels and trouble.effect != "changes a result"
        assert ("differences" not in trial) == fails, trial
    check_adapted(paths, level, check)


@pytest.mark.parametrize(
    ("seed", "every"), [(0, 12), *(pytest.param(seed, 1, marks=slow) for seed in range(1, 5))]
)
def test_random_operators(seed, every, check, tmp_path):
    check(saved(random_operators(seed, every), tmp_path))


@slow
@pytest.mark.parametrize("seed", [5, 6])
def test_random_operators_after_adapt(seed, level, check, tmp_path):
    check_adapted(saved(random_operators(seed), tmp_path), level, check)


@slow
@pytest.mark.parametrize("first", [0, 50])
def test_random_graphs_as_written_and_after_adapt(first, level, check, tmp_path):
    paths = []
    for seed in range(first, first + 50):
        with suppress(nncli.NnapiError):  # TFLite lacks some of NNAPI's operations
            nncli.save(random_graph(seed)[0], path := tmp_path / f"{seed}.tflite")
            paths.append(path)
    check(paths)
    check_adapted(paths, level, check)


def quantized(source, folder, arguments):
    model, samples = nncli.load(source), folder / f"{source.stem} samples"
    samples.mkdir()
    for seed in range(2):
        arrays = random_inputs(model.main, seed=seed)
        np.savez(samples / f"{seed}.npz", **dict(zip(model.inputs, arrays, strict=True)))
    target = folder / f"{source.stem} quantized.tflite"
    cli("quantize", source, target, "--calibrate", samples, *arguments.split())
    return target


def beside_a_tanh(builtin):
    """So that the file has something to quantize, even if NNAPI has no 8-bit form of this."""
    draw = Draw([zlib.crc32(builtin.encode()), 7])
    draw.only("float32")
    use = GENERATORS[builtin](builtin, draw)
    file = one_operator(builtin, use.inputs, use.outputs, use.options)
    if any(x.dtype != np.float32 for x in file.values):
        return None
    extra = file.main.add("TANH", [f32(4)])
    file.main.table.outputs.append(file.main.index(extra))
    file.settle_shapes()
    return file


@slow
@pytest.mark.parametrize("arguments", ["--type int8", "--type uint8", "--float-io"])
def test_what_quantize_writes(arguments, level, check, shared, tmp_path):
    files = {builtin: file for builtin in GENERATORS if (file := beside_a_tanh(builtin))}
    names = "pretrainedResnet", "kws_ref_model_float32", "hand_landmark_lite", "trained_lstm"
    sources = saved(files, tmp_path) + [shared / "models" / f"{name}.tflite" for name in names]
    paths = [quantized(source, tmp_path, arguments) for source in sources]
    check(paths)
    check_adapted(paths, level, check)


@slow
def test_published_models(level, check, shared, tmp_path):
    paths = [
        Path(shutil.copy(source, tmp_path))
        for source in sorted((shared / "models").glob("*.tflite"))
        if not source.name.startswith(("posenet", "selfie"))  # the trial lacks a custom operator
    ]
    check(paths)
    check_adapted(paths, level, check)
