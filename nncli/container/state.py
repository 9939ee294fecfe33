"""A model's streaming form, in which its state is further inputs and outputs.

The main graph starts from the initial state, which the import may have folded away. So the
streaming form is a model of its own. Files keep it as metadata, without the main graph's weights.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from math import prod

import numpy as np

from nncli.container.packing import pack, unpack
from nncli.container.reading import model_from
from nncli.container.records import Fields, Record, items_of, within
from nncli.container.versions import VERSION, lowest_version
from nncli.container.writing import describe
from nncli.errors import BadData
from nncli.model import Array, Model, Operand, Shape, Source, known_dtype
from nncli.model.source import Deferred
from nncli.rewrite.resizing import resized

ENTRY = Record({"of": str}, problem=str, version=int, model=dict, blobs=list, initial=list)


@dataclass(frozen=True)
class Streaming:
    model: Model
    """Its last inputs are the state, and its last outputs the state for the next run."""
    initial: tuple[Array, ...] = ()


def with_streaming(model: Model, make: Callable[[], Streaming]) -> Model:
    """Few commands need the streaming form, so `make` is called only once one does."""
    state = Deferred(lambda: pack({"of": _fingerprint(model)} | _entry(model, make)))
    return replace(model, source=replace(model.source, state=state))


def changed_alike(model: Model, change: Callable[[Model], Model]) -> Model:
    """Applies a change to a model, and to its streaming form."""
    changed = change(model)
    if model.source.state is None or changed is model:
        return changed

    def make() -> Streaming:
        before = streaming(model)
        return replace(before, model=change(before.model))

    return with_streaming(changed, make)


def resized_alike(model: Model, shapes: Sequence[Shape]) -> Model:
    """`resized`, for a model and its streaming form. The state keeps its shape."""

    def change(form: Model) -> Model:
        return resized(form, [*shapes, *[None] * (len(form.main.inputs) - len(shapes))])

    return changed_alike(model, change)


def streaming(model: Model) -> Streaming:
    """Without state, that is the model itself."""
    if model.source.state is None:
        return Streaming(model)
    found = _stored(model)
    return found if found.initial else Streaming(model)


def _entry(model: Model, make: Callable[[], Streaming]) -> Fields:
    try:
        made = make()
    except BadData as error:  # it concerns only those who ask for the streaming form
        return {"problem": error.message}
    description, blobs = describe(replace(made.model, source=Source()))
    shared = _constants(model)

    def kept(blob: bytes | memoryview) -> bytes | str:
        if not shared[key := sha256(blob).hexdigest()]:
            return bytes(blob)
        shared[key].pop()
        return key

    return {
        "version": lowest_version(made.model, description),
        "model": description,
        "blobs": list(map(kept, blobs)),
        "initial": [array.tobytes() for array in made.initial],
    }


def _stored(model: Model) -> Streaming:
    assert model.source.state
    with within("the model's state"):
        fields = ENTRY.check(unpack(model.source.state.content))
        if fields["of"] != _fingerprint(model):
            raise BadData(
                "it cannot be kept, because the model was rewritten after its import",
                "use the original file, or rewrite that with --expose-state",
            )
        if "problem" in fields:
            raise BadData(fields["problem"], "pass the state in and out, with --expose-state")
        if (version := fields.get("version", 1)) > VERSION:
            raise BadData(f"it has format version {version}", "upgrade nncli")
        shared = _constants(model)

        def content(blob: bytes | str) -> bytes | memoryview:
            if isinstance(blob, str) and not shared[blob]:
                raise BadData("it refers to a constant that the model lacks")
            return shared[blob].pop() if isinstance(blob, str) else blob

        blobs = items_of("blobs", fields.get("blobs", []), bytes, str)
        found = model_from(fields.get("model"), list(map(content, blobs)), version)
        found = replace(found, relaxed=model.relaxed, source=replace(model.source, state=None))
        initial, main = items_of("initial", fields.get("initial", []), bytes), found.main
        inputs, outputs = (len(edges) + len(initial) for edges in _edges(model))
        is_inside = all(0 <= index < len(main.operands) for index in main.inputs)
        if not is_inside or (inputs, outputs) != tuple(map(len, _edges(found))):
            raise BadData("it has other inputs or outputs than the model")
        operands = main.select(main.inputs[len(model.main.inputs) :])
        return Streaming(found, tuple(map(_value, operands, initial)))


def _edges(model: Model) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return model.main.inputs, model.main.outputs


def _value(operand: Operand, content: bytes) -> Array:
    dtype = known_dtype(operand.type)
    if dtype is None or operand.dims is None or prod(operand.dims) * dtype.itemsize != len(content):
        raise BadData(f"an initial value does not fit {operand.describe()}")
    return replace(operand, data=content).value()


def _constants(model: Model) -> defaultdict[str, list[bytes | memoryview]]:
    """By their digests. Each is lent once, so a small file cannot describe a model of any size."""
    found = defaultdict[str, list[bytes | memoryview]](list)
    for graph in model.graphs:
        for operand in graph.operands:
            if operand.data is not None:
                found[sha256(operand.data).hexdigest()].append(operand.data)
    return found


def _fingerprint(model: Model) -> str:
    """Of what the model computes. Names and inferred shapes do not count."""
    summary = sha256()
    for graph in model.main.family():
        steps = [(str(each.type), each.inputs, each.outputs) for each in graph.operations]
        kinds = [(float(np.float32(each.scale)), each.zero_point) for each in graph.operands]
        summary.update(pack({"graph": [steps, kinds, graph.inputs, graph.outputs]}))
        for operand in graph.operands:
            summary.update(operand.data or b"")
    summary.update(pack({"shapes": [operand.shape for operand in model.inputs.values()]}))
    return summary.hexdigest()
