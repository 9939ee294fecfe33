"""Nodes that become several declared operations: their accuracy, and their ways to ship."""

import numpy as np
import pytest

import nncli
from tests.cli.harness import cli
from tests.convert.onnx.harness import agrees, convert, make, random, random_inputs, run_source

SIZES = np.float32([0, 1e-30, 1e-8, 1e-4, 0.01, 0.3, 0.5, 0.9, 1 - 2**-24, 1, 1 + 2**-23, 1.5])
SIZES = np.float32([*SIZES, 20, 88, 89.2, 8191, 8193, 1e20, 3e38, np.inf, np.nan])
FUNCTIONS = {
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tan")},
    **{name.capitalize(): getattr(np, name) for name in ("cosh", "expm1", "log1p", "sinh", "tan")},
    "Atanh": np.arctanh,
}
CONSTANTS = {
    "w": random(4, 2, 3, 3),
    "cube": random(2, 4, 2, 3, 3),
    "matrix": random(6, 6),
    **{name: random(6, low=low) for name, low in (("bias", -1), ("gamma", 0.5), ("beta", -2))},
    "twice": [1.0, 1.0, 2.0, 2.0],
    "small": [1, 4, 3, 2],
    "step": 2,
}
IMAGES, ROWS = "float[1,4,h,w] x", "float[b,s,6] x"
SHIPPED = {
    "einsum": (ROWS, 'y = Einsum<equation="bid,de,bje->bji">(x, matrix, x)'),
    "grid": (f"{IMAGES}, float[1,h,w,2] at", "y = GridSample(x, at)"),
    "bicubic": (IMAGES, 'y = Resize<mode="cubic">(x, , twice)'),
    "antialiased": (IMAGES, 'y = Resize<mode="linear", antialias=1>(x, , , small)'),
    "stft": ("float[b,s] x", "y = STFT(x, step, gamma)"),
    "dft": ("float[b,s,2] x", "y = DFT<inverse=1>(x)"),
    "grouped": (IMAGES, "y = ConvTranspose<group=2, strides=[2,3], dilations=[2,1]>(x, w)"),
    "volume": (
        "float[b,4,d,h,w] x",
        "c = Conv<pads=[1,1,1,0,1,1]>(x, cube)  y = AveragePool<kernel_shape=[2,2,3]>(c)",
    ),
}
MS = "com.microsoft"
FUSED = [
    (IMAGES, f'y = {MS}.FusedConv<activation="Clip", activation_params=[0.0,6.0]>(x, w4)'),
    (IMAGES, f'y = {MS}.FusedConv<activation="HardSigmoid", activation_params=[0.3,0.4]>(x, w4)'),
    (IMAGES, f'y = {MS}.FusedConv<activation="Relu", group=2, pads=[1,1,1,1]>(x, w, four, x)'),
    (
        "float[b,6] x",
        f'y = {MS}.FusedGemm<activation="LeakyRelu", activation_alpha=0.2, transB=1>'
        "(x, matrix, bias)",
    ),
    (ROWS, f"y = {MS}.FusedMatMul<alpha=0.5, transB=1>(x, x)"),
    (ROWS, f"y = {MS}.FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, x)"),
    (ROWS, f"y = {MS}.Gelu(x)"),
    (ROWS, f"y = {MS}.BiasGelu(x, bias)"),
    (ROWS, f"y = {MS}.FastGelu(x, bias)"),
    (ROWS, f"y = {MS}.QuickGelu(x)"),
    (ROWS, "y = SimplifiedLayerNormalization<epsilon=0.1>(x, gamma)"),
    (ROWS, "y = LayerNormalization(x, gamma, beta)"),
    (ROWS, f"n, , , s = {MS}.SkipLayerNormalization(x, x, gamma, beta, bias)  y = Add(n, s)"),
    (ROWS, f"y = {MS}.SkipSimplifiedLayerNormalization(x, x, gamma, bias)"),
]


@pytest.mark.parametrize("device", ["nnapi-reference", "cpu-jit"])
def test_functions_are_accurate_near_zero_and_far_from_it(tmp_path, device):
    x = np.concatenate([SIZES, -SIZES])
    body = " ".join(f"{op.lower()} = {op}(x)" for op in FUNCTIONS)
    outputs = ", ".join(f"float[n] {op.lower()}" for op in FUNCTIONS)
    model = convert(tmp_path, make(f"(float[{len(x)}] x) => ({outputs})", body, opset=29))
    results = nncli.compile(model, [device], cache=False).run([x])
    for op, function in FUNCTIONS.items():
        with np.errstate(all="ignore"):
            expected = function(x.astype(float)).astype(np.float32)
        np.testing.assert_allclose(results[op.lower()], expected, rtol=1e-6, err_msg=op)


@pytest.mark.parametrize(("length", "given"), [(1000, 1000), (1031, 1031), (1542, 40), (7, 12)])
def test_fourier_transforms_agree_with_numpy(tmp_path, length, given):
    """ONNX Runtime is less accurate at these lengths, and does not cut or fill a half spectrum."""
    x = random(2, given, 2)
    body = "y = DFT(x, n)  z = DFT<inverse=1, onesided=1>(x, n)"
    source = make(f"(float[2,{given},2] x) => (float[] y, float[] z)", body, opset=20, n=length)
    y, z = nncli.compile(convert(tmp_path, source), ["nnapi-reference"]).run([x]).values()
    signal = x.astype(float) @ [1, 1j]
    np.testing.assert_allclose(y @ [1, 1j], np.fft.fft(signal, length), atol=5e-5)
    np.testing.assert_allclose(z[..., 0], np.fft.irfft(signal, length), atol=1e-6)


@pytest.mark.parametrize("device", ["cpu-jit", "litert-cpu"])
@pytest.mark.parametrize("name", SHIPPED)
def test_one_model_runs_at_any_size(tmp_path, name, device):
    inputs, body = SHIPPED[name]
    source = make(f"({inputs}) => (float[] y)", body, **CONSTANTS)
    source.graph.output[0].ClearField("type")
    model = convert(tmp_path, source)
    if device == "litert-cpu":
        nncli.save(model, tmp_path / "model.tflite")
        model = nncli.load(tmp_path / "model.tflite")
    compiled = nncli.compile(model, [device], cache=False)
    for size in (6, 11):
        feeds = random_inputs(source, size)
        (actual,), (expected,) = compiled.run(feeds).values(), run_source(source, feeds)
        np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("name", ["antialiased", "volume"])
def test_a_library_can_bound_its_memory(tmp_path, name):
    inputs, body = SHIPPED[name]
    source = make(f"({inputs}) => (float[] y)", body, **CONSTANTS)
    convert(tmp_path, source)
    largest = "x=" + ",".join(map(str, random_inputs(source, 16)["x"].shape))
    target = "--target", "x86_64-linux", "--max-shape", largest, "-o", tmp_path / "library"
    cli("compile", tmp_path / "model.onnx", *target)
    assert (tmp_path / "library" / "libmodel.a").exists()


@pytest.mark.parametrize(("inputs", "body"), FUSED)
def test_what_the_optimizer_fuses_is_lowered(tmp_path, inputs, body):
    constants = CONSTANTS | {"w4": random(3, 4, 2, 2), "four": random(4)}
    source = make(f"({inputs}) => (float[] y)", body, opset=16, **constants)
    source.graph.output[0].ClearField("type")
    assert all(operation.is_declared for operation in agrees(tmp_path, source).main.operations)
