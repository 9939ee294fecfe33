"""A Python caller's samples, as the inputs of one run after another."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nncli.answers.heads import has_raw_head
from nncli.errors import BadData, NnapiError
from nncli.model import Array, Model, Operand, agree
from nncli.ops import STANDARD, Catalog
from nncli.runtime.execution.inputs import InputBinder, Inputs
from nncli.tensors.metadata import letterboxed, read_metadata
from nncli.tensors.options import DEFAULTS, ReadOptions
from nncli.tensors.preprocessing import recorded
from nncli.tensors.yolo import read_decoding

Samples = Iterable[Inputs | ArrayLike] | Mapping[str, ArrayLike | None]


def runs_of(
    model: Model, samples: Samples, catalog: Catalog = STANDARD
) -> Iterator[list[Array | None]]:
    """Each sample's checked inputs, in model order. It reads `samples` once, and lazily.

    `samples` is an iterable of what `CompiledModel.run` takes, where a lone input needs no list
    around it. Or it is one array for each input, with the samples along its first axis.
    """
    binder, count = InputBinder(model.main, catalog), 0
    for sample in _samples(model, binder, samples):
        try:
            arrays = binder.bind(sample)
        except NnapiError as error:
            error.locate(f"sample {count}")
            raise
        count += 1
        # A generator may fill the same buffer again.
        yield [None if array is None else array.copy() for array in arrays]
    if not count:
        raise BadData("there are no samples", "note that a generator can be read only once")


def reading_for(model: Model, reading: ReadOptions = DEFAULTS) -> ReadOptions:
    """Adds what the model itself says about the values that its inputs take."""
    metadata = read_metadata(model)
    described = metadata.inputs
    if not metadata.task and (has_raw_head(model) or read_decoding(model)):
        described = letterboxed(described, model)  # as every YOLO is trained
    return replace(
        reading,
        metadata=described,
        recorded={**recorded(model), **reading.recorded},
    )


def _samples(model: Model, binder: InputBinder, samples: Any) -> Iterator[Inputs]:
    operands = list(model.inputs.values())
    is_stacked = isinstance(samples, Mapping) or (
        isinstance(samples, tuple | list)
        and len(samples) == len(operands)
        and all(each is None or _is_array(each) for each in samples)
    )
    if is_stacked or _is_array(samples):
        yield from _unstacked(model, binder.in_order(samples if is_stacked else [samples]))
        return
    if isinstance(samples, str | bytes | os.PathLike) or not isinstance(samples, Iterable):
        raise BadData(
            f"the samples are {samples!r:.60}, but must be arrays",
            "give an iterable of what `run` takes, or one array that holds many samples",
        )
    for sample in samples:
        if _is_array(sample):
            yield from _unstacked(model, binder.in_order([sample]))
        elif isinstance(sample, str | bytes | os.PathLike):
            raise BadData(f"a sample is {sample!r:.60}, but must be arrays", "read the file first")
        else:
            yield sample


def _is_array(value: object) -> bool:
    return hasattr(value, "__array__")


def _unstacked(model: Model, stacks: Sequence[ArrayLike | None]) -> Iterator[Inputs]:
    rows = {
        name: _rows(name, stack, operand)
        for (name, operand), stack in zip(model.inputs.items(), stacks, strict=True)
        if stack is not None
    }
    counts = set(map(len, rows.values()))
    if len(counts) > 1:
        held = ", ".join(f'"{name}" has {len(each):,}' for name, each in rows.items())
        raise BadData(f"the inputs must have the same number of samples, but {held}")
    for number in range(max(counts, default=0)):
        yield [rows[name][number] if name in rows else None for name in model.inputs]


def _rows(name: str, stack: ArrayLike, operand: Operand) -> Array:
    """The stack as [N, *the input's shape]. One that does not fit is left for the binder."""
    try:
        array = np.asarray(stack)
    except ValueError as error:
        raise BadData(f'input "{name}" is not a rectangular array of numbers') from error
    shape = operand.open_shape
    if shape is None or array.ndim > len(shape):
        return np.atleast_1d(array)
    if array.ndim == len(shape) > 0 and shape != (None,) and agree(shape[:1], (1,)):
        if operand.shape and not agree(operand.shape[:1], (1,)):
            return array[None]  # it was loaded for another size of batch
        return array[:, None]
    lacks_batch = shape[:1] in ((1,), (None,)) and agree(shape[1:], array.shape)
    return array[None, None] if lacks_batch else array[None]
