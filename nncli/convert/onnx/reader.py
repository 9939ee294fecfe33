"""Reading an ONNX file as an NNAPI model."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto

from nncli import limits
from nncli.convert.onnx import extension
from nncli.convert.onnx.analysis import Analysis
from nncli.convert.onnx.importer import Importer
from nncli.convert.onnx.inference import Inference
from nncli.convert.onnx.loading import data_files, load
from nncli.convert.onnx.source import OnnxValue
from nncli.convert.options import ImportOptions
from nncli.errors import BadData, suggest
from nncli.graph import validate
from nncli.model import Array, Attachment, Graph, Model, Operand, Source, agree, format_shape
from nncli.model.source import ONNX_PROPERTIES
from nncli.rewrite.editing import map_graphs

__all__ = ["data_files", "read"]


def read(file: Path | memoryview, options: ImportOptions) -> Model:
    source, weights, opsets, numbers, content = load(file)
    graph = source.graph
    analysis = Analysis(sum(array.nbytes for array in weights.values()))
    scope = {name: OnnxValue.of(weights.pop(name), name) for name in list(weights)}
    # Older models list their weights among the inputs.
    constants = {*scope, *(sparse.values.name for sparse in graph.sparse_initializer)}
    inputs = _inputs(graph, constants, analysis.inference)
    _fix_shapes(inputs, options, analysis.inference)
    scope.update((value.name, value) for value in inputs)

    is_open = any(not x.is_static and x.name not in options.input_shapes for x in inputs)
    importer = Importer(analysis, opsets, graph.name, has_open_inputs=is_open)
    main, outputs = importer.graph(graph, inputs, scope, numbers)
    for info, value in zip(graph.output, outputs, strict=True):
        _require_numbers(value, f'output "{info.name}"')
    model = Model(main, source=_properties(source))
    model = map_graphs(model, partial(_apart_from, np.frombuffer(content, np.uint8)))
    validate(model).require_valid()
    return model


def _apart_from(file: Array, graph: Graph) -> Graph:
    """Copies the weights that are still views of the file, as those may be unaligned or change.

    Most have been copied already, into another layout.
    """

    def own(x: Operand) -> Operand:
        is_view = isinstance(x.data, memoryview) and np.may_share_memory(x.data, file)
        return replace(x, data=np.array(x.data).data.toreadonly()) if is_view else x

    return replace(graph, operands=tuple(map(own, graph.operands)))


def _properties(model: ModelProto) -> Source:
    properties = {each.key: each.value for each in model.metadata_props}
    content = json.dumps(properties, ensure_ascii=False).encode()
    if len(content) > limits.ATTACHED_BYTES:
        return Source(losses=(f"metadata_props is dropped, as it takes {len(content):,} bytes",))
    return Source(metadata=(Attachment(ONNX_PROPERTIES, content),) if properties else ())


def _inputs(graph: GraphProto, constants: set[str], inference: Inference) -> list[OnnxValue]:
    inputs: dict[str, OnnxValue] = {}
    for info in graph.input:
        if info.name in inputs:
            raise BadData(f'input "{info.name}" is listed twice')
        if info.name in constants:
            continue
        value = inputs[info.name] = OnnxValue(info.name)
        inference.assign(value, info.type, {})
        _require_numbers(value, f'input "{info.name}"')
        if value.extents:  # some exporters write 0 for "any"
            value.extents = inference.symbols.extents(n or None for n in value.extents)
            value.extent_names = tuple(dim.dim_param for dim in info.type.tensor_type.shape.dim)
    return list(inputs.values())


def _fix_shapes(inputs: list[OnnxValue], options: ImportOptions, inference: Inference) -> None:
    by_name = {value.name: value for value in inputs}
    for name, dims in options.input_shapes.items():
        if name not in by_name:
            raise BadData(f'the model has no input "{name}"', suggest(name, by_name))
        if by_name[name].shape == () and dims == (1,):  # as NNAPI holds a scalar
            continue
        if min(dims, default=0) < 0 or not agree(by_name[name].shape, dims):
            raise BadData(
                f'input "{name}" has shape {format_shape(dims)}, '
                f"but the model takes {format_shape(by_name[name].shape)}"
            )
        # NNAPI cannot declare an empty tensor, so an extent of 0 stays open.
        by_name[name].extents = inference.symbols.extents(extent or None for extent in dims)


def _require_numbers(value: OnnxValue, place: str) -> None:
    if value.element not in extension.NUMERIC_ELEMENTS:
        raise BadData(
            f"{place} has type {value.type_name}, but NNAPI passes only tensors of numbers"
        )
