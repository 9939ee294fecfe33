"""Sound files to start from, as (ending, content). All are made here."""

import io
import json
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

import nncli
from nncli.checking.fuzzing.examples import example_model
from nncli.errors import NnapiError, NnapiWarning
from nncli.ops import standard_operations
from tests import ROOT
from tests.graphs import branch, chain, fibonacci_loop


def _models():
    yield from map(nncli.load, sorted((ROOT / "samples").glob("*.nnm")))
    yield fibonacci_loop()
    yield branch(chain("ADD").main, chain("MUL", "SUB").main)
    for declaration in standard_operations().values():
        rows = declaration.signature.rows
        for row in [rows[0], *rows[1:][-1:]]:  # mostly float32, and the newest quantized type
            yield example_model(declaration, row)


def _saved(ending):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"model{ending}"
        for model in _models():
            with suppress(NnapiError):  # TFLite lacks some operations
                with warnings.catch_warnings(action="ignore", category=NnapiWarning):
                    nncli.save(model, path)  # it warns where LiteRT's results may differ
                yield ending, path.read_bytes()


def nnm():
    yield ".nnm", (ROOT / "formats" / "frozen" / "v1-every-field.nnm").read_bytes()
    yield from _saved(".nnm")


def json_form():
    yield ".json", (ROOT / "formats" / "frozen" / "v1-every-field.json").read_bytes()
    yield from _saved(".json")


def tflite():
    from tests.convert.tflite.builtin_cases import CASES
    from tests.tflite_files import one_operator

    for case in CASES:
        file = one_operator(case.builtin, case.inputs, case.outputs, case.options)
        file.settle_shapes()
        yield ".tflite", file.to_bytes()
    yield from _saved(".tflite")


def onnx():
    from tests.convert.onnx.harness import make, random
    from tests.convert.onnx.lowering_cases import AFTER_CONVOLUTION, CONSTANTS, IMAGE, OTHERS

    weights = {"gates": random(1, 16, 3), "state": random(1, 16, 4), "byte": np.uint8(128)}
    branches = (
        "then_branch = a () => (float[2] p) {p = Relu(x)}, "
        "else_branch = b () => (float[2] q) {q = Neg(x)}"
    )
    step = (
        "body = s (int64 i, bool on, float[2] v) => (bool go, float[2] u) "
        "{go = Identity(on) u = Add(v, x)}"
    )
    rows = [(IMAGE, f"c = Conv(x, w1)  {body}") for body in AFTER_CONVOLUTION]
    rows += [(inputs, body) for inputs, body, _ in OTHERS]
    rows += [
        ("float[5,2,3] x", "y = LSTM<hidden_size=4>(x, gates, state)"),
        ("float[2] x, bool k", f"y = If<{branches}>(k)"),
        ("float[2] x, bool k", f"y = Loop<{step}>(i1, k, x)"),
        (
            IMAGE,
            "q = QuantizeLinear(x, half, byte)  d = DequantizeLinear(q, half, byte)  s = Add(d, d)"
            "  r = QuantizeLinear(s, two, byte)  y = DequantizeLinear(r, two, byte)",
        ),
    ]
    for inputs, body in rows:
        words = body.replace("(", " ").replace(")", " ").replace(",", " ").split()
        used = {name: value for name, value in (CONSTANTS | weights).items() if name in words}
        yield ".onnx", make(f"({inputs}) => (float[] y)", body, **used).SerializeToString()


def tensors():
    from onnx.numpy_helper import from_array
    from PIL import Image

    def written(write, *arguments, **options):
        file = io.BytesIO()
        write(file, *arguments, **options)
        return file.getvalue()

    matrix = np.arange(6).reshape(2, 3)
    for array in (matrix, matrix.astype(">f4"), np.asfortranarray(matrix / 2), matrix > 2):
        yield ".npy", written(np.save, array)
        yield ".npz", written(np.savez, x=array)
        yield ".npz", written(np.savez_compressed, array)
        yield ".json", json.dumps(array.tolist()).encode()
        yield ".pb", from_array(array.astype(array.dtype.name), "x").SerializeToString()
        yield ".bin", array.tobytes()
    yield ".json", b'{"x": [[1, "NaN", 1e3], [4, 5, 6]]}'
    yield ".json", b'{"0": "cat", "1": ["n01", "dog"], "2": "eel"}'
    yield ".csv", b'\xef\xbb\xbfa,b,"c"\r\n1,2,3\r\n\r\n4,5,6\r\n'
    yield ".csv", b"1,5;2;3\n4;5e1;-6\n"
    yield ".tsv", b"1\t2\t3\n4\t5\t6\n"
    yield ".txt", b"# title\n1 2 3\n4 5 nan\n"
    yield ".txt", b"0 cat\n1 dog\n2 eel\n"

    picture = Image.fromarray(np.arange(48, dtype=np.uint8).reshape(4, 4, 3) * 5)
    turned = Image.Exif()
    turned[0x0112] = 6
    modes = {".png": "RGB RGBA P L LA I;16", ".tif": "RGB CMYK F I", ".jpg": "RGB L CMYK"}
    modes |= {".bmp": "RGB P", ".gif": "P", ".webp": "RGBA", ".ppm": "RGB", ".pgm": "L"}
    for ending, names in modes.items():
        format = Image.registered_extensions()[ending]
        for mode in names.split():
            source = picture.convert("L") if mode == "I;16" else picture
            yield ending, written(source.convert(mode).save, format, exif=turned)
