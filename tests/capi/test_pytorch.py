"""PyTorch's NNAPI client on the library. docs/correctness.md says how to run these."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nncli
from nncli.ops import bind

pytestmark = pytest.mark.slow

PYTHON = os.environ.get("TORCH_PYTHON", sys.executable)
CLASSES = {"parrot.jpg": 89, "cat.bmp": 286, "sunflower.bmp": 986}


def run_torch(library, package, *arguments, **variables):
    if subprocess.run([PYTHON, "-c", f"import {package}"], capture_output=True).returncode:
        pytest.skip(f"needs {package}, here or in the Python that TORCH_PYTHON names")
    environment = os.environ | {"LD_LIBRARY_PATH": str(library.parent)} | variables
    return subprocess.run([PYTHON, *arguments], env=environment, capture_output=True, text=True)


def test_pytorchs_own_tests(library):
    if not (path := os.environ.get("TORCH_NNAPI_TESTS")):
        pytest.skip("needs TORCH_NNAPI_TESTS, the path of PyTorch's test/test_nnapi.py")
    result = run_torch(library, "torch", path, LIBNEURALNETWORKS_PATH=str(library))
    assert "Will attempt to run NNAPI models" in result.stdout
    assert int(re.search(r"^Ran (\d+) tests", result.stderr, re.M)[1]) >= 28

    failed = re.findall(r"^(?:FAIL|ERROR): (\w+) \S+ ?(.*)", result.stderr, re.M)
    assert sorted(failed) == [
        ("test_avg_pool2d", "[quant-nhwc]"),
        ("test_avg_pool2d", "[quant]"),
        ("test_flatten", ""),
    ]
    # The first two convert the model for one scale, and then run it on a tensor of another.
    assert result.stderr.count("with scale 0.03 and zero point 128, which NNAPI ignores") == 2
    assert "RESHAPE: x has rank 5" in result.stderr


def test_mobilenet_v2(library, shared, tmp_path):
    """The weights are those of the published TFLite model, which has the same layers."""
    graph = nncli.load(shared / "models/mobilenet_v2_1.0_224_quant.tflite").main
    images = [Image.open(shared / "inputs" / name).resize((224, 224)) for name in CLASSES]
    arrays = {"photos": np.float32(images).transpose(0, 3, 1, 2) / 128 - 1}
    layers = [operation for operation in graph.operations if operation.type.endswith("CONV_2D")]
    for number, layer in enumerate(layers):
        weight, bias = (
            (np.float32(o.value()) - o.zero_point) * o.scale
            for o in map(bind(graph, layer).operand, ["filter", "bias"])
        )
        axes = (0, 3, 1, 2) if layer.type == "CONV_2D" else (3, 0, 1, 2)
        arrays[f"weight{number}"], arrays[f"bias{number}"] = weight.transpose(axes).copy(), bias
    np.savez(tmp_path / "arrays.npz", **arrays)

    script, captured = Path(__file__).with_name("torch_mobilenet.py"), tmp_path / "captured"
    arguments = library, "torchvision", script, tmp_path / "arrays.npz"
    result = run_torch(*arguments, NNCLI_CAPTURE=str(captured))
    assert result.returncode == 0, result.stderr
    print(result.stdout)
    report = json.loads(result.stdout)
    for number, name in enumerate(["float", "quantized"], 1):
        assert report[name]["nnapi"] == report[name]["eager"] == list(CLASSES.values())
        operands = nncli.load(captured / f"model-{number}.nnm").main.operands
        assert any(operand.quantized for operand in operands) == (name == "quantized")
