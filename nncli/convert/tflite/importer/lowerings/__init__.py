"""From each builtin to standard operations. NNAPI's own rules decide whether that will do."""

from nncli.convert.tflite.importer.lowerings import (
    control,
    detection,
    elementwise,
    fourier,
    images,
    making,
    recurrent,
    reductions,
    shapes,
    slicing,
    updating,
    weighted,
)
from nncli.convert.tflite.importer.node import IMPORTS

__all__ = [
    "IMPORTS",
    "control",
    "detection",
    "elementwise",
    "fourier",
    "images",
    "making",
    "recurrent",
    "reductions",
    "shapes",
    "slicing",
    "updating",
    "weighted",
]
