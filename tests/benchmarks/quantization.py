"""`nncli quantize` against ai-edge-quantizer and ONNX Runtime's quantizer, on the same data.

python -m tests.benchmarks.quantization PHOTOS [--resnet18 FILE.onnx] [--only NAME] [--range ...]

It needs `pip install ai-edge-quantizer`. Every second photo in the folder gives the calibration
crops, and the others give the held-out crops. Each .tflite result runs on LiteRT, and ONNX
Runtime's result on ONNX Runtime.
"""

import argparse
import contextlib
import io
import math
import tempfile
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import nncli
from tests import SHARED
from tests.cli.harness import cli

IMAGENET = ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
NORMALIZATIONS = {
    "pretrainedResnet": (0, 1),
    "pretrainedResnet_large_float": (0, 1),
    "vww_96_float": (0, 255),
    "mobilenet_v1_0.25_224_metadata": (127.5, 127.5),
}


def crops(photos, count, shape, mean, std, seed):
    """Squares of 40% to 100% of a photo's shorter side, half of them mirrored."""
    rng, is_nchw = np.random.default_rng(seed), shape[1] == 3
    images = [Image.open(path).convert("RGB") for path in photos]
    for number in range(count):
        image = images[number % len(images)]
        side = int(min(image.size) * rng.uniform(0.4, 1))
        left, top = (int(rng.integers(extent - side + 1)) for extent in image.size)
        crop = image.resize((shape[2],) * 2, Image.BILINEAR, (left, top, left + side, top + side))
        real = (np.asarray(crop)[None, :, :: rng.choice([1, -1])] - np.array(mean)) / std
        yield np.ascontiguousarray(real.transpose(0, 3, 1, 2) if is_nchw else real, np.float32)


def on_litert(path, samples):
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    (x,), (y,) = interpreter.get_input_details(), interpreter.get_output_details()
    for sample in samples:
        scale, zero_point = x["quantization"]
        if scale:
            limits = np.iinfo(x["dtype"])
            sample = np.clip(np.rint(sample / scale) + zero_point, limits.min, limits.max)
        interpreter.set_tensor(x["index"], sample.astype(x["dtype"]))
        interpreter.invoke()
        scale, zero_point = y["quantization"]
        yield (interpreter.get_tensor(y["index"]).astype(np.float64) - zero_point) * (scale or 1)


def on_onnxruntime(path, samples):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Without VNNI, its int8 kernels saturate at 16 bits, which is not the quantizer's fault.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(path, options)
    return (session.run(None, {session.get_inputs()[0].name: x})[0] for x in samples)


def by_ai_edge_quantizer(source, samples, folder):
    from ai_edge_quantizer import quantizer, recipe

    from nncli.convert.tflite.format.parsing import parse

    if not parse(source.read_bytes()).signatureDefs:  # it calibrates only through a signature
        nncli.save(nncli.load(source), source := folder / "signed.tflite")
    ((key, signature),) = Interpreter(str(source)).get_signature_list().items()
    tool = quantizer.Quantizer(str(source), recipe.static_wi8_ai8())
    ranges = tool.calibrate({key: [{signature["inputs"][0]: x} for x in samples]})
    (folder / "peer.tflite").write_bytes(tool.quantize(ranges).quantized_model)
    return folder / "peer.tflite"


def by_onnxruntime(source, samples, folder):
    from onnxruntime import quantization

    (name,) = nncli.load(source).inputs
    feeds = iter([{name: x} for x in samples])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    quantization.quantize_static(source, folder / "peer.onnx", Reader(), per_channel=True)
    return folder / "peer.onnx"


def score(wanted, path, samples):
    run = on_onnxruntime if path.suffix == ".onnx" else on_litert
    actual = np.concatenate(list(run(path, samples)))
    sqnr = 10 * math.log10(np.square(wanted).sum() / np.square(actual - wanted).sum())
    agreeing = (actual.argmax(1) == wanted.argmax(1)).mean()
    return f"{sqnr:5.1f} dB, {agreeing:6.1%} agree, {path.stat().st_size / 1024:6.0f} KiB"


def measure(source, normalization, photos, arguments, folder):
    (operand,) = nncli.load(source).inputs.values()
    learnt = list(crops(photos[::2], arguments.calibration, operand.dims, *normalization, seed=0))
    held_out = list(crops(photos[1::2], arguments.held_out, operand.dims, *normalization, seed=1))
    for number, sample in enumerate(learnt):
        np.save(folder / f"{number}.npy", sample)
    is_onnx = source.suffix == ".onnx"
    wanted = np.concatenate(list((on_onnxruntime if is_onnx else on_litert)(source, held_out)))
    print(source.stem)
    for method in arguments.range:
        target = folder / "ours.tflite"
        data = ("--calibrate", folder / "*.npy", "--evaluate", folder / "0.npy")
        cli("quantize", source, target, *data, "--range", method)
        print(f"  nncli, {method:12}", score(wanted, target, held_out), flush=True)
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        peer = (by_onnxruntime if is_onnx else by_ai_edge_quantizer)(source, learnt, folder)
    name = "ONNX Runtime" if is_onnx else "ai-edge-quantizer"
    print(f"  {name:19}", score(wanted, peer, held_out), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--resnet18", type=Path)
    parser.add_argument("--only", default="")
    parser.add_argument("--range", nargs="+", default=["min-max"])
    parser.add_argument("--calibration", type=int, default=32)
    parser.add_argument("--held-out", type=int, default=200)
    arguments = parser.parse_args()
    models = {SHARED / "models" / f"{name}.tflite": n for name, n in NORMALIZATIONS.items()}
    models |= {arguments.resnet18: IMAGENET} if arguments.resnet18 else {}
    photos = sorted(arguments.photos.iterdir())
    for source, normalization in models.items():
        if arguments.only in source.stem:
            with tempfile.TemporaryDirectory() as folder:
                measure(source, normalization, photos, arguments, Path(folder))


if __name__ == "__main__":
    main()
