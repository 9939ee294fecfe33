"""Tensors in files: inputs, expected and saved outputs, and labels. See docs/files.md."""

from nncli.tensors.classes import ScoredClass, class_count, top_classes
from nncli.tensors.formats import ENDINGS
from nncli.tensors.labels import read_labels
from nncli.tensors.nested import json_values
from nncli.tensors.options import ImageLayout, ReadOptions, Resize, Values
from nncli.tensors.random import random_inputs
from nncli.tensors.reading import read_expected, read_inputs, read_tensor
from nncli.tensors.values import real_values
from nncli.tensors.writing import OUTPUT_ENDINGS, output_files, save_outputs, save_tensors

__all__ = [
    "ENDINGS",
    "OUTPUT_ENDINGS",
    "ImageLayout",
    "ReadOptions",
    "Resize",
    "ScoredClass",
    "Values",
    "class_count",
    "json_values",
    "output_files",
    "random_inputs",
    "read_expected",
    "read_inputs",
    "read_labels",
    "read_tensor",
    "real_values",
    "save_outputs",
    "save_tensors",
    "top_classes",
]
