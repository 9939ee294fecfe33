"""cpu-jit against LiteRT's XNNPACK, ONNX Runtime and OpenVINO, as ratios of times in one run.

python -m tests.benchmarks.speed [-k TEXT] [--threads N]... [--seconds S] [SECTION]...

With `--model FILE`, which may be repeated, it times those .tflite or .onnx files instead of ours.
NNCLI_ISA chooses the instruction set. OpenVINO takes part where it is installed; use
`pip install --no-deps openvino`, which leaves out its telemetry package.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from tests import SHARED, vectors  # isort: skip  (first, as it limits NumPy's threads)

import numpy as np

import nncli
from nncli.compiler.codegen.function import Function, Module
from nncli.compiler.codegen.llvm import compile_object
from nncli.compiler.codegen.primitives import dot_product
from nncli.compiler.standalone.library import build_library
from nncli.compiler.standalone.platforms import PLATFORMS
from nncli.compiler.targets.target import FLOAT_PRODUCT
from nncli.devices.jit.host import chosen_target
from nncli.devices.jit.loader import load
from nncli.ops import Clock, bind
from tests.benchmarks.peers import SETTLE_SECONDS, litert, onnx_runtime, seeded_inputs
from tests.benchmarks.timing import burst_medians
from tests.onnx_models import save_light_model

MODELS = SHARED / "models"
QUANTIZED = [
    "ad01_int8",
    "coco_ssd_mobilenet_v1_quant",
    "deeplabv3_mnv2_dm05_pascal_quant",
    "kws_ref_model",
    "mobilenet_v2_1.0_224_quant",
    "movenet_single_pose_lightning_ptq",
    "pretrainedResnet_quant",
    "tf2_mobilenet_v2_1.0_224_ptq",
    "vww_96_int8",
    "yamnet",
]
RECURRENT = ["trained_lstm", "trained_lstm_int8"]
FLOAT = [
    "ad01_fp32",
    "deeplabv3_float",
    "face_detection_short_range",
    "hand_landmark_lite",
    "kws_ref_model_float32",
    "mobilenet_v1_0.25_224_metadata",
    "pretrainedResnet",
    "pretrainedResnet_large_float",
    "selfie_segmentation",
    "vww_96_float",
]
VECTOR_MOBILENET = "mobilenet_224_gender_basic_fixed"
FIBONACCI_ITERATIONS = 100_000
SILERO_SHAPES = {"input": (1, 576), "state": (2, 1, 128)}
TOKENS = (32, 128, 384)

RIVALS = {".tflite": litert, ".onnx": onnx_runtime}


def openvino(path, inputs, threads):
    """None if it is not installed, or cannot run the model."""
    if not find_spec("openvino"):
        return None
    if find_spec("openvino_telemetry"):
        sys.exit("Uninstall openvino-telemetry first: importing OpenVINO would use it.")
    from openvino import Core

    # Its default on some CPUs is bfloat16, which is not the same work.
    settings = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": 1}
    settings |= {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    try:
        request = Core().compile_model(str(path), "CPU", settings).create_infer_request()
        request.infer(inputs)
    except Exception:  # its readers raise several unrelated classes
        return None
    return partial(request.infer, inputs, share_inputs=True)


def shared_model(name, _folder):
    return MODELS / f"{name}.tflite"


def vector_mobilenet(folder):
    case = vectors.case_from(next(vectors.records(["V1_0"], keyword=VECTOR_MOBILENET)))
    nncli.save(case.model, folder / "mobilenet.tflite")
    return folder / "mobilenet.tflite"


def fibonacci(folder):
    nncli.save(
        nncli.load(Path(__file__).parents[2] / "samples/fibonacci_while.nnm"), folder / "f.tflite"
    )
    return folder / "f.tflite"


@dataclass
class Work:
    group: str
    name: str
    make: Callable[[Path], Path]  # writes the model's file into a folder, if it must
    rival: Callable = litert
    inputs: Callable = seeded_inputs
    input_shapes: dict = field(default_factory=dict)

    def load(self, folder):
        return nncli.load(self.make(folder), input_shapes=self.input_shapes)


def given_work(path):
    """A model with open extents is taken for a text encoder, and gets several lengths of text."""
    work = Work("given", path.stem, lambda _: path, RIVALS[path.suffix])
    inputs = nncli.load(path).inputs
    if all(operand.dims is not None for operand in inputs.values()):
        yield work
        return
    for length in TOKENS:
        tokens = [np.ones((1, length), np.int64)] * len(inputs)
        open_shapes = replace(work, name=f"{path.stem}, {length}", inputs=lambda _, x=tokens: x)
        yield replace(open_shapes, input_shapes=dict.fromkeys(inputs, (1, length)))
        yield replace(open_shapes, name=f"{open_shapes.name}, shapes left open")


def one_chunk_of_sound(_model):
    sound = np.random.default_rng(0).uniform(-0.1, 0.1, SILERO_SHAPES["input"]).astype(np.float32)
    return [sound, np.zeros(SILERO_SHAPES["state"], np.float32), np.array(16000)]


WORK = [
    *(Work("quantized", name, partial(shared_model, name)) for name in QUANTIZED),
    *(Work("float", name, partial(shared_model, name)) for name in FLOAT),
    Work("float", VECTOR_MOBILENET, vector_mobilenet),
    *(Work("recurrent", name, partial(shared_model, name)) for name in RECURRENT),
    Work(
        "ONNX",
        "silero_vad",
        lambda _: MODELS / "silero_vad.onnx",
        onnx_runtime,
        one_chunk_of_sound,
        SILERO_SHAPES,
    ),
    Work("ONNX", "resnet50", partial(save_light_model, "resnet50"), onnx_runtime),
    Work("WHILE", "fibonacci", fibonacci, inputs=lambda _: [np.int32([FIBONACCI_ITERATIONS])]),
]


def chosen(arguments):
    given = [work for path in arguments.model for work in given_work(path)]
    return [work for work in given or WORK if arguments.k in f"{work.group} {work.name}"]


def latency(arguments, folder):
    columns = f"{'threads':>8}{'cpu-jit, ms':>13}{'rival, ms':>11}{'ratio':>7}{'over OpenVINO':>15}"
    print(f"{'time per call':36}{columns}")
    ratios = defaultdict(list)
    for work in chosen(arguments):
        path, model = work.make(folder), work.load(folder)
        inputs = work.inputs(model)
        for threads in arguments.threads:
            compiled = nncli.compile(model, threads=threads, cache=folder)
            peer = openvino(path, inputs, threads) if work.group != "WHILE" else None
            calls = [partial(compiled.run, inputs), work.rival(path, inputs, threads), peer]
            settle = SETTLE_SECONDS * (threads > 1)
            ours, theirs, *peers = burst_medians(
                list(filter(None, calls)), arguments.seconds, settle
            )
            ratios[work.group, threads, "its rival"].append(ours / theirs)
            figures = f"{ours * 1e3:13.4f}{theirs * 1e3:11.4f}{ours / theirs:7.2f}"
            for seconds in peers:
                ratios[work.group, threads, "OpenVINO"].append(ours / seconds)
                figures += f"{ours / seconds:15.2f}"
            steps = len(compiled.plan.steps)  # with open shapes, this is not the plan that runs
            note = f"  ({steps} steps)" if steps > 1 and "open" not in work.name else ""
            print(f"{work.name:36}{threads:8}{figures}{note}", flush=True)
    for (group, threads, other), own in ratios.items():
        summary = f"geometric mean {statistics.geometric_mean(own):.2f}, worst {max(own):.2f}"
        print(f"{group} over {other}, {threads} thread(s), {len(own)} model(s): {summary}")


def standalone(arguments, folder):
    """The example program of a library for this machine, against `compiled.run`."""
    target = chosen_target()
    for work in chosen(arguments):
        model = work.load(folder)
        compiled, inputs = nncli.compile(model, cache=folder), work.inputs(model)
        if [step.device for step in compiled.plan.steps] != ["cpu-jit"]:
            continue
        platform = PLATFORMS[f"{target.machine.architecture}-linux"]
        build_library(model, platform, target.isa).write(folder)
        subprocess.run(["cc", "-I.", "model_example/main.c", "libmodel.a"], cwd=folder, check=True)
        files = [folder / f"{n}.bin" for n in range(len(inputs) + len(model.outputs))]
        for array, file in zip(inputs, files, strict=False):
            array.tofile(file)
        runs, ratios = 10, []
        for _ in range(15):
            printed = subprocess.check_output([folder / "a.out", *files, str(runs)])
            jit = min(timeit.repeat(partial(compiled.run, inputs), number=1, repeat=runs))
            ratios.append(float(printed.split()[0]) / 1e3 / jit)
        print(f"{work.name:36}C program over cpu-jit: {statistics.median(ratios):.2f}")


def peak_rate(integer):
    """Multiply-accumulates a second of one core, on values that never leave its registers."""
    target, code, turns = chosen_target(), Function(), 200_000
    dot, lanes = target.integer_products[0] if integer else FLOAT_PRODUCT, target.lanes
    memory = code.pointer_parameter(dot.total)
    sums = [(memory + lanes * number).load(lanes) for number in range(12)]
    weights = memory.cast(dot.weights).load(lanes * dot.group)
    for _ in code.loop(turns, sums):
        # A separate product needs its own input, or it would be hoisted out of the loop.
        inputs = [weights if dot.accumulates else total.bitcast(dot.input) for total in sums]
        pairs = zip(sums, inputs, strict=True)
        sums[:] = [dot_product(target, dot, total, x, weights) for total, x in pairs]
    for number, total in enumerate(sums):
        (memory + lanes * number).store(total)
    module = Module()
    module.add(code, "peak", exported=True)
    loaded, zeros = load(compile_object(module.text(), target.machine)), np.zeros(12 * lanes, "i4")
    call = partial(ctypes.CFUNCTYPE(None)(loaded.address("peak")), np.ctypeslib.as_ctypes(zeros))
    return turns * len(sums) * lanes * dot.group / burst_medians([call], 0.5, 0)[0]


def share_of_peak(arguments, folder):
    peaks = {integer: peak_rate(integer) for integer in (False, True)}
    print(f"one core's peak: float {peaks[0] / 1e9:.1f}, integer {peaks[1] / 1e9:.1f} GMAC/s")
    print("(Winograd layers count a direct convolution's multiplications, so may pass 100%)")
    for work in chosen(arguments):
        model = work.load(folder)
        steps = list(nncli.compile(model, cache=folder).steps.values())
        if len(steps) > 1:
            continue
        graph, inputs = steps[0].graph, work.inputs(model)
        profiles = [dict(steps[0].prepared.profile(inputs, Clock())) for _ in range(9)]
        products, seconds = Counter(), Counter()
        for group in filter(None, profiles[0]):
            ops = [bind(graph, graph.operations[index]) for index in group]
            main = max(ops, key=lambda op: op.multiply_accumulates())
            if main.multiply_accumulates():
                key = main.name, main.y.quantized
                products[key] += main.multiply_accumulates()
                seconds[key] += statistics.median(profile[group] for profile in profiles)
        for (name, integer), count in products.items():
            rate = count / seconds[name, integer]
            if seconds[name, integer] > 0.1 * seconds.total():
                print(
                    f"{work.name:36}{name:18}{rate / 1e9:6.1f} GMAC/s{rate / peaks[integer]:6.0%}"
                )


SECTIONS = {"latency": latency, "peak": share_of_peak, "library": standalone}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("-k", default="", help="only models whose group or name contains this")
    parser.add_argument("--threads", type=int, action="append", help="default: 1 and 2")
    parser.add_argument("--seconds", type=float, default=2.0, help="for each model")
    parser.add_argument("--model", type=Path, action="append", default=[], help="instead of ours")
    arguments = parser.parse_args()
    arguments.threads = arguments.threads or [1, 2]
    print(f"target {chosen_target().isa}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as folder:
        for section in arguments.sections or SECTIONS:
            SECTIONS[section](arguments, Path(folder))


if __name__ == "__main__":
    main()
