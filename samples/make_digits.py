"""Trains the digit classifier in NumPy and quantizes it. Needs scikit-learn, for its data.

Writes digits.nnm, digit.png and digit_labels.txt beside this script.
"""

from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from sklearn.datasets import load_digits

import nncli
from nncli import OperandType, tensor
from nncli.graph import Ref
from nncli.model import Array

FOLDER = Path(__file__).parent
LABELS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
HELD_OUT = 360  # the last fifth of the data
EPOCHS, BATCH, LEARNING_RATE = 60, 32, 0.05
QUANT8 = OperandType.TENSOR_QUANT8_ASYMM


def patches(images: Array) -> Array:
    """Each pixel's 3 × 3 neighbourhood as a row, in the order of an NNAPI filter."""
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = sliding_window_view(padded, (3, 3), axis=(1, 2)).transpose(0, 1, 2, 4, 5, 3)
    return windows.reshape(*images.shape[:3], -1)


def convolve(images: Array, filters: Array) -> Array:
    return patches(images) @ filters.reshape(len(filters), -1).T


class Network:
    """Two 3 × 3 convolutions with ReLU, a 2 × 2 average pool and a dense layer."""

    def __init__(self, rng: np.random.Generator) -> None:
        shapes = [(16, 3, 3, 1), (32, 3, 3, 16), (10, 4 * 4 * 32)]
        self.weights = [
            rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(np.float32)
            for shape in shapes
        ]
        self.biases = [np.zeros(shape[0], np.float32) for shape in shapes]

    def forward(self, images: Array) -> tuple[Array, Array, Array, Array]:
        first = np.maximum(convolve(images, self.weights[0]) + self.biases[0], 0)
        second = np.maximum(convolve(first, self.weights[1]) + self.biases[1], 0)
        features = second.reshape(-1, 4, 2, 4, 2, 32).mean(axis=(2, 4)).reshape(len(images), -1)
        return first, second, features, features @ self.weights[2].T + self.biases[2]

    def gradients(self, images: Array, digits: Array) -> list[Array]:
        """The gradients of the mean cross-entropy: first the weights', then the biases'."""
        first, second, features, logits = self.forward(images)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        targets = np.eye(10, dtype=np.float32)[digits]
        d_logits = (odds / odds.sum(axis=1, keepdims=True) - targets) / len(images)
        d_pooled = (d_logits @ self.weights[2]).reshape(-1, 4, 4, 32)
        d_second = d_pooled.repeat(2, axis=1).repeat(2, axis=2) / 4 * (second > 0)
        mirrored = self.weights[1][:, ::-1, ::-1].transpose(3, 1, 2, 0)
        d_first = convolve(d_second, mirrored) * (first > 0)

        inputs = (patches(images), patches(first), features)
        deltas = [d.reshape(-1, d.shape[-1]) for d in (d_first, d_second, d_logits)]
        for_weights = [
            (delta.T @ rows.reshape(len(delta), -1)).reshape(weights.shape)
            for delta, rows, weights in zip(deltas, inputs, self.weights, strict=True)
        ]
        return for_weights + [delta.sum(axis=0) for delta in deltas]


def varied(images: Array, rng: np.random.Generator) -> Array:
    """Shifts, blurs and fades the images a little, to look like a user's resized drawing."""
    taps = rng.dirichlet([0.1] * 4 + [1.5] + [0.1] * 4, len(images)).astype(np.float32)
    contrast = rng.uniform(0.6, 1.1, (len(images), 1, 1, 1)).astype(np.float32)
    return np.minimum(patches(images) @ taps[:, None, :, None] * contrast, 1)


def train(ink: Array, digits: Array, rng: np.random.Generator) -> Network:
    network = Network(rng)
    parameters = network.weights + network.biases
    velocities = [np.zeros_like(parameter) for parameter in parameters]
    for epoch in range(EPOCHS):
        rate = LEARNING_RATE * (1 - epoch / EPOCHS)
        for batch in np.array_split(rng.permutation(len(ink)), len(ink) // BATCH):
            gradients = network.gradients(either_way(varied(ink[batch], rng), rng), digits[batch])
            for parameter, velocity, gradient in zip(
                parameters, velocities, gradients, strict=True
            ):
                velocity[...] = 0.9 * velocity + gradient + 1e-4 * parameter
                parameter -= rate * velocity
    return network


def either_way(ink: Array, rng: np.random.Generator) -> Array:
    """Scales pixels to run from −1 to 1, and inverts about half of the images."""
    return (2 * ink - 1) * rng.choice(np.array([-1, 1], np.float32), (len(ink), 1, 1, 1))


def quantization(values: Array) -> tuple[float, int]:
    """The scale and zero point that span these values and 0."""
    low, high = min(float(values.min()), 0), max(float(values.max()), 0)
    scale = (high - low) / 255
    return scale, round(-low / scale)


def quantize(network: Network, calibration: Array) -> nncli.Model:
    first, second, _, logits = network.forward(calibration)
    b = nncli.Builder("digits")

    def layer(type: str, x: Ref, index: int, seen: Array, name: str, **arguments: str) -> Ref:
        scale, zero_point = quantization(network.weights[index])
        stored = np.clip(np.rint(network.weights[index] / scale) + zero_point, 0, 255)
        weights = b.constant(stored, QUANT8, scale=scale, zero_point=zero_point, name=f"{name}/w")
        step = x.operand.scale * weights.operand.scale
        steps = np.rint(network.biases[index] / step)
        bias = b.constant(steps, OperandType.TENSOR_INT32, scale=step, name=f"{name}/b")
        output = tensor(QUANT8, None, *quantization(seen), name=name)
        return b.add(type, x, weights, bias, name=name, output=output, **arguments)

    x = b.input("image", QUANT8, [1, 8, 8, 1], 1 / 128, 128)
    x = layer("CONV_2D", x, 0, first, "conv1", padding="SAME", activation="RELU")
    x = layer("CONV_2D", x, 1, second, "conv2", padding="SAME", activation="RELU")
    window = {"filter_w": 2, "filter_h": 2, "stride_w": 2, "stride_h": 2}
    x = b.add("AVERAGE_POOL_2D", x, padding="VALID", **window, name="pool")
    x = b.add("RESHAPE", x, new_shape=[1, 4 * 4 * 32], name="flatten")
    x = layer("FULLY_CONNECTED", x, 2, logits, "dense")
    probabilities = tensor(QUANT8, None, 1 / 256, name="probabilities")
    return b.model(b.add("SOFTMAX", x, beta=1.0, name="softmax", output=probabilities))


def main() -> None:
    data = load_digits()
    ink, digits = (data.images[..., None] / 16).astype(np.float32), data.target
    rng = np.random.default_rng(0)
    network = train(ink[:-HELD_OUT], digits[:-HELD_OUT], rng)
    model = quantize(network, either_way(ink[:-HELD_OUT], rng))
    nncli.save(model, FOLDER / "digits.nnm")
    (FOLDER / "digit_labels.txt").write_text("\n".join(LABELS) + "\n", newline="\n")

    light = np.rint(ink[-HELD_OUT:] * 255).astype(np.uint8)
    answers = digits[-HELD_OUT:]
    seven = Image.fromarray(255 - light[answers == 7][0, :, :, 0])
    seven.resize((64, 64), Image.Resampling.NEAREST).save(FOLDER / "digit.png")

    compiled = nncli.compile(model, ["nnapi-reference"])
    for style, images in (("dark on light", 255 - light), ("light on dark", light)):
        guesses = [compiled.run([image[None]])["probabilities"].argmax() for image in images]
        print(f"{style}: {np.sum(guesses == answers)} of {HELD_OUT} held-out digits are right")


if __name__ == "__main__":
    main()
