"""What a LiteRT device takes: what the writer can write, LiteRT computes alike, and it loads."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nncli.convert.tflite.exporter.differences import difference
from nncli.convert.tflite.exporter.translation import Translation
from nncli.convert.tflite.format.schema import DTYPES, EXTENSION, type_name
from nncli.devices.driver import Refusal
from nncli.errors import OpFailed
from nncli.graph import Extractor
from nncli.model import ExtensionCode, Graph, Operation

# Raises `OpFailed`, with the cause, unless the device can load this TFLite model.
Loader = Callable[[bytes], object]
# A device's own reason to refuse an operation that can be written, if it has one.
Objection = Callable[[Graph, Operation], str | None]


@contextmanager
def engine_errors() -> Iterator[None]:
    """Turns LiteRT's exceptions into ours, without the places in its own source that they name."""
    try:
        yield
    except (RuntimeError, ValueError) as error:
        first_line = str(error).strip().split("\n")[0]
        raise OpFailed(re.sub(r"\S+\.(cc|h):\d+\]? ?", "", first_line)) from error


def model_bytes(graph: Graph) -> bytes:
    translation = Translation(graph, keeps_originals=True)
    for refused, reasons in translation.refusals.items():
        for index, reason in reasons.items():
            raise OpFailed(f"{refused.describe_operation(index)}: {reason}")
    translation.choose_default_sizes()
    return translation.assembly.to_bytes()


def may_fit_other_sizes(graph: Graph, error: OpFailed) -> bool:
    """A carried operator may refuse the default sizes, as nothing is known of its rules."""
    return graph.has_open_inputs and "failed to prepare" in error.message


def answers(
    graph: Graph, load: Loader, objection: Objection, sizes_at_a_run: bool = False
) -> list[Refusal | None]:
    """With `sizes_at_a_run`, the device can put off preparing until it knows the inputs' sizes."""
    reasons = _known_refusals(graph, objection)[graph]
    extractor = Extractor(graph)

    # Loading is slow, so operations are tried together, and split only where that fails.
    pending = [[index for index in range(len(graph.operations)) if index not in reasons]]
    while pending:
        indexes = pending.pop()
        if not indexes:
            continue
        part = extractor.extract(indexes).graph
        try:
            load(model_bytes(part))
        except OpFailed as error:
            if len(indexes) > 1:
                pending += [indexes[: len(indexes) // 2], indexes[len(indexes) // 2 :]]
            elif part.operations[0].is_declared or not (
                sizes_at_a_run and may_fit_other_sizes(part, error)
            ):
                reasons[indexes[0]] = error.message
    return [
        Refusal(reasons[index]) if index in reasons else None
        for index in range(len(graph.operations))
    ]


def _known_refusals(main: Graph, objection: Objection) -> dict[Graph, dict[int, str]]:
    translation = Translation(main, keeps_originals=True)
    refusals = translation.refusals
    for graph in main.family():
        reasons = refusals.setdefault(graph, {})
        replaced = translation.replaced.get(graph, ())  # LiteRT's result is right for those
        for index, operation in enumerate(graph.operations):
            inside = (
                f"in a subgraph, {branch.describe_operation(inner)}: {reason}"
                for branch in graph.branches(operation)
                for inner, reason in refusals[branch].items()
            )
            reason = (
                reasons.get(index)
                or _opaque_operand(graph, operation)
                or objection(graph, operation)
                or (None if index in replaced else difference(graph, operation))
                or next(inside, None)
            )
            if reason:
                reasons[index] = reason
    return refusals


def _opaque_operand(graph: Graph, operation: Operation) -> str | None:
    for operand in graph.select(operation.inputs + operation.outputs):
        type = operand.type
        is_ours = isinstance(type, ExtensionCode) and type.extension == EXTENSION.name
        if is_ours and (code := getattr(type, "code", 0)) not in DTYPES:
            return f'"{operand.name}" is {type_name(code)}, which cannot pass between operations'
    return None
