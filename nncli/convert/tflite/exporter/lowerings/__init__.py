"""From each standard operation to TFLite's builtins."""

from nncli.convert.tflite.exporter.emitter import EXPORTS
from nncli.convert.tflite.exporter.lowerings import (
    control,
    elementwise,
    extra,
    gru,
    images,
    integers,
    movement,
    positions,
    recurrent,
    reductions,
    suppression,
    weighted,
)

__all__ = [
    "EXPORTS",
    "control",
    "elementwise",
    "extra",
    "gru",
    "images",
    "integers",
    "movement",
    "positions",
    "recurrent",
    "reductions",
    "suppression",
    "weighted",
]
