"""onnxruntime: runs the ONNX operations that NNAPI lacks, neighbours in one session."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import groupby
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto

from nncli.convert.onnx import engine, extension
from nncli.convert.onnx.protos import nested_nodes, rename, stored_tensors, subgraphs
from nncli.devices.driver import DeviceInfo, DeviceType, Options, Prepared, Refusal
from nncli.devices.interpreter import Interpreter, declaration_refusal
from nncli.devices.onnxruntime.forms import runnable
from nncli.devices.quiet import quiet
from nncli.errors import OpFailed
from nncli.graph import Extractor
from nncli.graph.schedule import CLOCK, Task, chain
from nncli.model import Array, Graph, Operand, Operation
from nncli.ops import EXTRA, Catalog, Clock

CATALOG = Catalog([extension.EXTENSION])


class OnnxRuntimeDriver:
    info = DeviceInfo(
        "onnxruntime",
        DeviceType.CPU,
        engine.VERSION,
        extensions=(extension.EXTENSION, EXTRA),
        description="the ONNX operations that NNAPI lacks",
    )

    def supports(self, graph: Graph) -> list[Refusal | None]:
        with quiet():
            return [_refusal(graph, operation) for operation in graph.operations]

    def prepare(self, graph: Graph, options: Options) -> Prepared:
        with quiet():
            return _Sessions(graph, options)


def _refusal(graph: Graph, operation: Operation) -> Refusal | None:
    if operation.is_imported_extension and operation.is_declared:
        # These stand for ONNX nodes too, so naming this device must be enough to run them.
        return declaration_refusal(CATALOG, graph, operation)
    if operation.type != extension.NODE:
        return Refusal(f"it runs only {extension.NAME} operations, and no standard ones")
    try:
        _model(graph, operation)
    except OpFailed as error:
        return Refusal(error.message, fix=error.fix)
    return None


def _model(graph: Graph, operation: Operation) -> ModelProto:
    """The node that the operation carries, as a model that the engine is known to open."""
    content = graph.operands[operation.inputs[0]].data if operation.inputs else None
    counts = len(operation.inputs) - 1, len(operation.outputs)
    model: ModelProto = ModelProto.FromString(_tried(bytes(content or b""), *counts))
    return model


@lru_cache(maxsize=256)
def _tried(content: bytes, inputs: int, outputs: int) -> bytes:
    try:
        model = ModelProto.FromString(content)
    except DecodeError as error:
        raise OpFailed("its first input is not an ONNX model") from error
    graph = model.graph
    if (len(graph.node), len(graph.input), len(graph.output)) != (1, inputs, outputs):
        raise OpFailed("its first input is not one ONNX node with these inputs and outputs")
    # The engine would read any file that a tensor names.
    if any(tensor.data_location == tensor.EXTERNAL for tensor in stored_tensors(model)):
        raise OpFailed("its node refers to an external file")
    return bytes(runnable(model).SerializeToString())


class _SessionKey(NamedTuple):
    """What the nodes of one session have in common."""

    opset: int | None
    # A node with subgraphs has a session of its own. So a loop's timeout is its own, and the
    # shapes of its neighbours cannot make the engine refuse a branch that is never taken.
    alone: int | None


class _Sessions:
    def __init__(self, graph: Graph, options: Options) -> None:
        numbered = enumerate(graph.operations)
        models = {index: _model(graph, o) for index, o in numbered if not o.is_declared}

        def key(index: int) -> _SessionKey | None:
            if (model := models.get(index)) is None:
                return None
            opset = next((o.version for o in model.opset_import if not o.domain), None)
            has_subgraphs = any(any(subgraphs(node)) for node in model.graph.node)
            return _SessionKey(opset, index if has_subgraphs else None)

        extractor, tasks = Extractor(graph), []
        for shared, neighbours in groupby(range(len(graph.operations)), key):
            indexes = list(neighbours)
            part = extractor.extract(indexes)
            run: Callable[..., list[Array]]
            if shared is None:
                run = partial(_interpret, Interpreter(part.graph, options))
            else:
                run = _SessionStep(part.graph, [models[i] for i in indexes], options)
            tasks.append(Task(run, (CLOCK, *part.inputs), part.outputs, returns_one=False))
        self._run = chain(graph, tasks, CATALOG, options.max_memory)

    def run(self, inputs: Sequence[Array | None], clock: Clock) -> Sequence[Array]:
        return list(self._run(inputs, clock))


def _interpret(interpreter: Interpreter, clock: Clock, *inputs: Array | None) -> list[Array]:
    return interpreter.run(inputs, clock)


class _SessionStep:
    """Neighbouring operations in one session. Its values are named by their operands' indexes."""

    def __init__(self, graph: Graph, models: Sequence[ModelProto], options: Options) -> None:
        joined = _join(graph, models)
        self._graph = graph
        self._loops = any(node.op_type == "Loop" for node in nested_nodes(joined.graph.node))
        fed = graph.select(int(info.name) for info in joined.graph.input)
        weights = {
            info.name: _to_source(operand, np.require(CATALOG.constant(operand), None, "A"))
            for info, operand in zip(joined.graph.input, fed, strict=True)
            if operand.data is not None
        }
        self._session = engine.OrtSession(joined, options.threads, weights)
        dtypes = map(CATALOG.dtype, graph.select(graph.inputs + graph.outputs))
        self._beyond_numpy = any(map(engine.is_beyond_numpy, dtypes))

    def __call__(self, clock: Clock, *inputs: Array | None) -> list[Array]:
        graph, feeds = self._graph, {}
        for index, array in zip(graph.inputs, inputs, strict=True):
            if array is None:
                raise OpFailed(f'"{graph.operands[index].name}" is omitted, but is required')
            feeds[str(index)] = _to_source(graph.operands[index], array)
        with self._stopped_in_time(clock) as options:
            results = self._session.run(feeds, options, self._beyond_numpy)
        return list(map(_from_source, graph.select(graph.outputs), results))

    @contextmanager
    def _stopped_in_time(self, clock: Clock) -> Iterator[Any]:
        options = engine.run_options()
        deadline = clock.loop_deadline() if self._loops else clock.deadline
        if deadline == math.inf:
            yield options
            return
        timer = threading.Timer(deadline - monotonic(), setattr, (options, "terminate", True))
        timer.start()
        try:
            yield options
        except OpFailed:
            if options.terminate:
                clock.check()
                raise clock.loop_expired() from None
            raise
        finally:
            timer.cancel()


def _join(graph: Graph, models: Sequence[ModelProto]) -> ModelProto:
    joined = onnx.GraphProto(name="run")
    defined: set[str] = set()
    for index, (operation, model) in enumerate(zip(graph.operations, models, strict=True)):
        part = model.graph
        edges = zip(
            [*part.input, *part.output], operation.inputs[1:] + operation.outputs, strict=True
        )
        names = {info.name: str(operand) for info, operand in edges}
        rename(part, partial(_joined_name, names, index))
        for position, node in enumerate(part.node):
            node.name = graph.describe_operation(index) + "+" * position
        for info in part.input:
            if info.name not in defined:
                joined.input.append(info)
                defined.add(info.name)
        defined.update(info.name for info in part.output)
        joined.node.extend(part.node)
        joined.initializer.extend(part.initializer)
    for index in graph.outputs:
        joined.output.add(name=str(index))
    opsets = {opset.domain: opset for model in models for opset in model.opset_import}
    return ModelProto(graph=joined, opset_import=opsets.values(), ir_version=extension.IR_VERSION)


def _joined_name(edges: dict[str, str], operation: int, name: str) -> str:
    return edges.get(name, f"{operation}/{name}")


def _to_source(operand: Operand, array: Array) -> Any:
    if operand.type == extension.OPAQUE:
        return array[0]
    return array.reshape(()) if operand.rank0 else array


def _from_source(operand: Operand, result: Any) -> Array:
    if operand.type == extension.OPAQUE:
        box = np.empty(1, np.object_)
        box[0] = result
        return box
    array = np.asarray(result)
    return array.reshape(1) if operand.rank0 and array.size == 1 else array
