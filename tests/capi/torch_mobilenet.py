"""torchvision's MobileNet v2, float and quantized, eagerly and through PyTorch's NNAPI client.

It takes a .npz file of photos and of each layer's weights, and prints the classes as JSON.
"""

import json
import sys

import numpy as np
import torch
from torch import nn
from torch.ao.quantization import FixedQParamsObserver, MinMaxObserver, QConfig
from torch.backends._nnapi.prepare import convert_model_to_nnapi
from torchvision.models import mobilenet_v2, quantization


def load(model, arrays):
    """The weights have their batch normalization folded in."""
    model.eval()
    for module in list(model.modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.BatchNorm2d | nn.Dropout):
                setattr(module, name, nn.Identity())
            elif isinstance(child, nn.ReLU6):  # PyTorch cannot convert it in place
                setattr(module, name, nn.Hardtanh(0.0, 6.0))
    layers = [m for m in model.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
    for number, layer in enumerate(layers):
        layer.weight.data = arrays[f"weight{number}"].reshape(layer.weight.shape)
        layer.bias = nn.Parameter(arrays[f"bias{number}"])
    return model


def quantized(arrays):
    model = quantization.QuantizableMobileNetV2(
        num_classes=1001, block=quantization.mobilenetv2.QuantizableInvertedResidual
    )
    model = load(model, arrays)
    torch.backends.quantized.engine = "qnnpack"
    model.qconfig = QConfig(MinMaxObserver, MinMaxObserver.with_args(dtype=torch.qint8))
    # ReLU6 becomes the range of the convolution before it, as in the TFLite model.
    zero_to_six = FixedQParamsObserver.with_args(scale=6 / 255, zero_point=0)
    sequences = (module for module in model.modules() if isinstance(module, nn.Sequential))
    activated = [module for module in sequences if isinstance(module[-1], nn.Hardtanh)]
    for module in activated:
        module[0].qconfig = model.qconfig._replace(activation=zero_to_six)
    torch.ao.quantization.prepare(model, inplace=True)
    model(arrays["photos"])
    for module in activated:
        module[-1] = nn.Identity()
    return torch.ao.quantization.convert(model, inplace=True)


@torch.no_grad()
def main(path):
    arrays = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    photos = [p[None].contiguous(memory_format=torch.channels_last) for p in arrays["photos"]]
    photos[0].nnapi_nhwc = True
    models = {"float": load(mobilenet_v2(num_classes=1001), arrays), "quantized": quantized(arrays)}
    report = {}
    for name, eager in models.items():
        nnapi = convert_model_to_nnapi(torch.jit.trace(eager, photos[0]), photos[:1])
        ours, theirs = (torch.cat([run(photo) for photo in photos]) for run in (nnapi, eager))
        report[name] = {
            "nnapi": ours.argmax(1).tolist(),
            "eager": theirs.argmax(1).tolist(),
            "largest_difference": (ours - theirs).abs().max().item(),
            "largest_logit": theirs.max().item(),
        }
    print(json.dumps(report))


if __name__ == "__main__":
    main(sys.argv[1])
