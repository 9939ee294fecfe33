"""Appending YOLO's decoding to a model, and recording that in it."""

from typing import NamedTuple

from nncli.answers.clues import image_input
from nncli.answers.heads import find_head
from nncli.errors import BadData
from nncli.model import Model, format_shape
from nncli.rewrite.editing import with_shapes
from nncli.rewrite.yolo import with_decoding
from nncli.rewrite.yolo_options import Head, YoloOptions
from nncli.runtime import Compiler
from nncli.tensors import ReadOptions, read_inputs, real_values
from nncli.tensors.described import TensorMetadata
from nncli.tensors.labels import LabelFile
from nncli.tensors.metadata import read_metadata
from nncli.tensors.yolo import Decoding, with_decoding_record


class Detector(NamedTuple):
    """A request for the decoding."""

    options: YoloOptions
    labels: LabelFile | None = None


def with_detections(model: Model, detector: Detector, compiler: Compiler) -> tuple[Model, Head]:
    """Runs the model once, as only its values show what units its boxes have."""
    options, labels = detector
    (name, output), *others = with_shapes(model).outputs.items()
    if others:
        raise BadData(
            f"the model has {len(others) + 1} outputs, but YOLO's decoding reads one",
            "if one holds raw predictions, choose it with --end-at",
        )
    if output.dims is None:
        raise BadData(
            f'output "{name}" is {format_shape(output.shape)}, but decoding needs a fixed shape',
            "give the input's size with --input-shape",
        )
    compiled, metadata = compiler.compile(model, None), read_metadata(model)
    arrays = read_inputs((), compiled.model.main, compiled.catalog, ReadOptions(), seed=0)
    real = real_values(compiled.run(arrays)[name], output)
    image = image_input(model.main, None)
    head = find_head(name, real, output, image, metadata.classes, options.layout)
    own = metadata.outputs.get(name, TensorMetadata()).labels
    names = labels.for_classes(head.classes) if labels else own * (len(own) == head.classes)
    record = Decoding(options.least_score, tuple(names))
    return with_decoding_record(with_decoding(model, head, options), record), head
