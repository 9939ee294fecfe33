"""What a model's graph shows of how its outputs are laid out."""

from typing import NamedTuple

from nncli.model import Graph, Operation, Shape
from nncli.ops import Image, Op, Trait, bind, has_trait
from nncli.tensors import ImageLayout
from nncli.tensors.images import MODES
from nncli.tensors.media import Photo

# For each axis of a tensor, what it means in the output if it is the channels.
_Meanings = tuple[ImageLayout | None, ...]


class ImageInput(NamedTuple):
    size: tuple[int, int]  # the width and height
    channels_first: bool


def image_input(graph: Graph, photo: Photo | None) -> ImageInput | None:
    """The input that took the photo, or without one, the first that is shaped like an image."""
    for operand in graph.select(graph.inputs):
        match operand.shape:
            case (_, height, width, last) if last in MODES:
                channels_first = False
            case (_, first, height, width) if first in MODES:
                channels_first = True
            case (3, height, width) if photo:
                channels_first = True
            case _:
                continue
        if photo and (width, height) in (photo.input_size, (None, None)):
            return ImageInput(photo.input_size, channels_first)
        if not photo and width and height:
            return ImageInput((width, height), channels_first)
    return photo and ImageInput(photo.input_size, False)


def keeps_values(operation: Operation) -> bool:
    """Whether its result is its input, in another shape or type."""
    keeps = any(has_trait(operation.type, trait) for trait in (Trait.CASTS, Trait.RESHAPES))
    return keeps or operation.type_name in ("QUANTIZE", "DEQUANTIZE")


def origin_of(graph: Graph, output: int) -> Op | None:
    """The declared operation that computed an output's values."""
    for operation in reversed(graph.operations):
        if output in operation.outputs and operation.is_declared:
            op = bind(graph, operation)
            if not keeps_values(operation):
                return op
            output = op.tensor_indexes[0]
    return None


def classes_chosen_from(graph: Graph, output: int) -> int | None:
    """The number of classes, if the output holds the indexes that an ARGMAX chose."""
    op = origin_of(graph, output)
    if op and op.name == "ARGMAX" and "axis" not in op.pending and op.x.stored_shape:
        return op.x.stored_shape[int(op.axis)]
    return None


def traced_layout(graph: Graph, output: int) -> ImageLayout | None:
    """Follows an output's axes back to a convolution or the like, which knows its channels."""
    rank = len(graph.operands[output].shape or ())
    if rank < 3:
        return None
    meanings = (None,) * (rank - 3) + (ImageLayout.NCHW, None, ImageLayout.NHWC)
    traced = {output: meanings}
    for operation in reversed(graph.operations):
        index = next((index for index in operation.outputs if index in traced), None)
        if index is None or not operation.is_declared or graph.branches(operation):
            continue
        op, meanings = bind(graph, operation), traced[index]
        if isinstance(op.match.outputs[0], Image):
            nchw = op.results[0].nchw
            if nchw is not None and (layout := meanings[1 if nchw else 3]):
                return layout
        elif op.name == "TRANSPOSE":
            if "perm" not in op.pending:
                by_source = dict(zip(op.order, meanings, strict=True))
                traced[op.tensor_indexes[0]] = tuple(by_source[n] for n in sorted(by_source))
        elif op.name != "BATCH_MATMUL":
            for source in op.tensor_indexes:
                before, after = graph.operands[source].shape, graph.operands[index].shape
                if kept := _kept(meanings, before, after, op.name):
                    traced[source] = kept
    return None


def _kept(meanings: _Meanings, before: Shape, after: Shape, operation: str) -> _Meanings | None:
    """The meanings of an input's axes, if the operation at most adds or drops axes of extent 1."""
    if not (before and after):
        return None
    if len(before) == len(after) and operation != "RESHAPE":
        return meanings
    if None in before or [n for n in before if n != 1] != [n for n in after if n != 1]:
        return None
    long = (meaning for meaning, extent in zip(meanings, after, strict=True) if extent != 1)
    return tuple(None if extent == 1 else next(long) for extent in before)
