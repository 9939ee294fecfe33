"""The commands as whole processes, against plain scripts or another checkout. For Linux.

python -m tests.benchmarks.commands [--onnx FILE] [--large FILE] [--baseline CHECKOUT] [SECTION]...

The ONNX models take one image of a fixed size, with its channels first.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests import ROOT, SHARED  # isort: skip  (first, as it limits NumPy's threads)

import numpy as np
import psutil  # comes with Dask
from ai_edge_litert.interpreter import OpResolverType

import nncli
from nncli.compiler.standalone.platforms import ANDROID_ARCHIVE, PLATFORMS
from tests.benchmarks.peers import litert, seeded_inputs
from tests.benchmarks.timing import burst_medians
from tests.onnx_models import save_light_model

MOBILENET = SHARED / "models" / "mobilenet_v2_1.0_224_quant.tflite"
PHOTO = SHARED / "inputs" / "parrot.jpg"
NNCLI = ["-P", "-m", "nncli"]
MIB = 2**20

# Each defines `run`, and `prepared`, which makes an input of an image.
ENGINES = {
    ".tflite": """
from ai_edge_litert.interpreter import Interpreter
interpreter = Interpreter(sys.argv[1], num_threads=1)
interpreter.allocate_tensors()
x, y = interpreter.get_input_details()[0], interpreter.get_output_details()[0]
def prepared(image):
    return np.asarray(image.resize(x["shape"][2:0:-1].tolist(), Image.BILINEAR))[None]
def run(array):
    interpreter.set_tensor(x["index"], array)
    interpreter.invoke()
    return interpreter.get_tensor(y["index"])
""",
    ".onnx": """
import onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
x = session.get_inputs()[0]
def prepared(image):
    pixels = np.asarray(image.resize(x.shape[:1:-1], Image.BILINEAR), np.float32)
    return (pixels / 255).transpose(2, 0, 1)[None]
def run(array):
    return session.run(None, {x.name: array})[0]
""",
}
ONE_RESULT = "print(run(np.load(sys.argv[2])).argmax())"
EACH_PHOTO = """
from PIL import Image
for name in sorted(os.listdir(sys.argv[2])):
    print(name, run(prepared(Image.open(f"{sys.argv[2]}/{name}").convert("RGB"))).argmax())
"""
# A child's peak memory starts at its parent's, so a small process stands in between.
MEASURING_SCRIPT = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
COMPILING_SCRIPT = """
import sys, time
import nncli.runtime
model = nncli.load(sys.argv[1])
start = time.perf_counter()
nncli.compile(model, ["cpu-jit"], cache=sys.argv[2])
print(time.perf_counter() - start)
"""


def python(*arguments, checkout=ROOT):
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    printed = subprocess.check_output([sys.executable, *map(str, arguments)], env=environment)
    return list(map(float, printed.split()))


def measured(arguments, **details):
    """The seconds and the peak bytes of a Python process, which must succeed."""
    status, seconds, peak = python("-c", MEASURING_SCRIPT, sys.executable, *arguments, **details)
    assert status == 0, arguments
    return seconds, peak * 1024


def in_turns(commands, rounds):
    """Each one's median seconds and peak bytes. The first round only fills the caches."""
    runs = [list(map(measured, commands)) for _ in range(rounds + 1)]
    return np.median(runs[1:], axis=0)


def script(model, ending, source):
    return ["-c", f"import os, sys, numpy as np{ENGINES[model.suffix]}{ending}", model, source]


def over(ours, theirs):
    return f"{ours:.3f} s over {theirs:.3f} s = {ours / theirs:.2f}"


def library_memory(arguments, folder):
    path = arguments.large or save_light_model("resnet50", folder)
    weights = sum(len(operand.data or b"") for operand in nncli.load(path).main.operands)
    print(f"peak memory of `compile --target`, over {weights / MIB:.0f} MiB of weights")
    for target in arguments.target or [*PLATFORMS, ANDROID_ARCHIVE]:
        command = [*NNCLI, "compile", path, "--target", target, "-o", folder / target, "--no-cache"]
        seconds, peak = measured(command)
        print(f"  {target:24}{peak / weights:6.2f}  in {seconds:.1f} s", flush=True)
        shutil.rmtree(folder / target)


def start_up(arguments, folder):
    nncli.save(model := nncli.load(MOBILENET), native := folder / "mobilenet.nnm")
    kernels = {"experimental_op_resolver_type": OpResolverType.BUILTIN_REF}
    (inference,) = burst_medians([litert(MOBILENET, seeded_inputs(model), 1, **kernels)], 0)
    for state in ("cold", "warm"):
        runs = [python("-c", COMPILING_SCRIPT, native, folder / f"cache{n}")[0] for n in range(3)]
        seconds = statistics.median(runs)
        share = f"{seconds / inference:.2f} inferences of LiteRT's reference kernels"
        print(f"{state} compile of MobileNet v2 in a new process: {seconds:.3f} s, {share}")

    onnx, image = arguments.onnx or save_light_model("inception_v1", folder), folder / "image.npy"
    print("a warm `nncli run`, over a script's first result with LiteRT or ONNX Runtime")
    for ours, theirs in (native, MOBILENET), (onnx, onnx):
        np.save(image, seeded_inputs(nncli.load(ours))[0])
        commands = [*NNCLI, "run", ours, "--input", image], script(theirs, ONE_RESULT, image)
        times, peaks = in_turns(commands, rounds=9).T
        memory = f"peak memory {peaks[0] / MIB:.0f} MiB, or {peaks[0] / peaks[1]:.2f}"
        print(f"  {ours.name}: {over(*times)}; {memory}", flush=True)


def data_set(source, count, folder):
    (data := folder / f"{source.stem}-{count}").mkdir(exist_ok=True)
    for number in range(count):
        shutil.copyfile(source, data / f"{number:05}{source.suffix}")
    return data


def run_each(model, data, jobs=1):
    options = "--output", f"{data}-out", "--restart", "--top", "1", "--jobs", str(jobs), "--json"
    return [*NNCLI, "run", model, "--each", data, *options]


def photos(arguments, folder):
    data = data_set(PHOTO, arguments.photos, folder)
    print(f"`run --each` on {arguments.photos:,} photos, over a loop with LiteRT or ONNX Runtime")
    for model in MOBILENET, arguments.onnx or save_light_model("inception_v1", folder):
        measured(run_each(model, data_set(PHOTO, 1, folder)))  # fills the caches
        commands = run_each(model, data), script(model, EACH_PHOTO, data), run_each(model, data, 2)
        one, theirs, two = (measured(command)[0] for command in commands)
        print(f"  {model.name}: {over(one, theirs)}; two jobs {two / theirs:.2f}", flush=True)


def data_set_memory(_arguments, folder):
    def peak_bytes(data):
        """Of the command and its worker together, sampled."""
        command = [sys.executable, *run_each(ROOT / "samples" / "digits.nnm", data)]
        process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children()]))
            time.sleep(0.02)
        assert process.returncode == 0
        return peak

    few, many = (data_set(ROOT / "samples" / "digit.png", n, folder) for n in (1_000, 10_000))
    _, low, high = map(peak_bytes, (few, few, many))  # compiling takes memory of its own
    print(f"peak memory of `run --each`: {low / MIB:.1f} MiB for 1,000 files", end=", ")
    print(f"and {high / low:.2f} times that for 10,000")


def checks(arguments, folder):
    if not (arguments.large and arguments.baseline):
        print("`compare` and `adapt`: not measured, as they need --large and --baseline")
        return
    print(f"`compare` and `adapt` of {arguments.large.name}, over those of {arguments.baseline}")
    adapt = ["--feature-level", "4", "--approximate"]
    for name, command, options in (
        ("compare", "compare", []),
        ("adapt to .nnm", "adapt", [folder / "adapted.nnm", *adapt]),
        ("adapt to .tflite", "adapt", [folder / "adapted.tflite", *adapt]),
    ):
        times = []
        for checkout in ROOT, arguments.baseline:
            measured([*NNCLI, command, "--help"], checkout=checkout)  # for its bytecode
            shutil.rmtree(os.environ["NNCLI_CACHE_DIR"], ignore_errors=True)
            whole = [*NNCLI, command, arguments.large, *options, "--json"]
            times.append(measured(whole, checkout=checkout)[0])
        print(f"  {name}: {over(*times)}", flush=True)


SECTIONS = {
    "library": library_memory,
    "start": start_up,
    "photos": photos,
    "files": data_set_memory,
    "checks": checks,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; default: all")
    parser.add_argument("--onnx", type=Path, help="for start and photos; default: Inception v1")
    parser.add_argument("--large", type=Path, help="for checks and library; default: ResNet-50")
    parser.add_argument("--baseline", type=Path, help="another checkout of nncli, for checks")
    parser.add_argument("--target", action="append", help="for library; default: all")
    parser.add_argument("--photos", type=int, default=1_000, help="how many")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode, whatever this shell says.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.setdefault("PYTHONPYCACHEPREFIX", f"{folder}/bytecode")
        os.environ |= {"NNCLI_CACHE_DIR": f"{folder}/cache", "PYTHONPATH": str(ROOT)}
        for section in arguments.sections or SECTIONS:
            SECTIONS[section](arguments, Path(folder))


if __name__ == "__main__":
    main()
