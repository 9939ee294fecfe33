"""Trains a digit classifier in PyTorch, and exports it. Needs torch, onnxscript and scikit-learn.

Writes digits.onnx, and some images for calibration and for a check, beside this script.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

FOLDER = Path(__file__).parent
MEAN, STD = 78.0, 96.0  # of pixels from 0 to 255
HELD_OUT = 360  # the last fifth of the data


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.Hardswish(),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )


def train(model: nn.Module, pixels: np.ndarray, digits: np.ndarray) -> None:
    images = (torch.tensor(pixels[:, None], dtype=torch.float32) - MEAN) / STD
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(15):
        for batch in torch.randperm(len(images)).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(
                model(images[batch]), torch.tensor(digits)[batch]
            ).backward()
            optimizer.step()


def export(model: nn.Module, path: Path) -> None:
    example = torch.zeros(1, 1, 8, 8)
    names = {"input_names": ["image"], "output_names": ["logits"]}
    proto = torch.onnx.export(model.eval(), (example,), **names).model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # they hold stack traces, with this machine's paths
    onnx.save(proto, path)


def save_images(folder: Path, pixels: np.ndarray) -> None:
    folder.mkdir(exist_ok=True)
    for number, image in enumerate(pixels):
        Image.fromarray(image).save(folder / f"{number:02}.png")


if __name__ == "__main__":
    torch.manual_seed(0)
    data = load_digits()
    pixels = np.rint(data.images * 255 / 16).astype(np.uint8)
    model = network()
    train(model, pixels[:-HELD_OUT], data.target[:-HELD_OUT])
    export(model, FOLDER / "digits.onnx")
    save_images(FOLDER / "calibration", pixels[:20])
    save_images(FOLDER / "check", pixels[-HELD_OUT:][:10])
