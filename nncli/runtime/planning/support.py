"""Asking devices what they support. NNAPI's own rules are applied first."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from nncli.devices import Capability, Driver, Refusal
from nncli.devices.blame import FailedQuery
from nncli.devices.driver import Cache, CachingDriver, capabilities_of, raised_at, support_of
from nncli.devices.reference import is_reference
from nncli.errors import Disconnected, warn
from nncli.graph import Extractor, Validation
from nncli.model import ExtensionCode, Graph, Operand, Operation, format_shape, level_name
from nncli.ops import Need, bind
from nncli.ops.families.control_flow import ControlFlow
from nncli.runtime.planning.selection import Selection

Answers = list[Refusal | None]


def ask(
    driver: Driver, graph: Graph, validation: Validation, selection: Selection, cache: Cache | None
) -> Answers:
    """Why the device refuses each operation; None for each that it takes."""
    if is_reference(driver):
        return driver.supports(graph)
    needs, relaxed = validation.needs[graph], validation.model.relaxed
    answers = [
        _screen(driver, graph, index, needs[index], selection) for index in range(len(needs))
    ]
    for index in _dynamic_control_flow(graph):
        answers[index] = answers[index] or Refusal(
            "no feature level lets a driver take IF or WHILE with unknown shapes"
        )
    # A driver sees only the operations that its feature level and extensions allow.
    shown = [index for index, answer in enumerate(answers) if answer is None]
    if shown:
        visible = graph if len(shown) == len(answers) else Extractor(graph).extract(shown).graph
        for index, answer in zip(shown, query(driver, visible, cache, relaxed), strict=True):
            answers[index] = answer
    return answers


def query(
    driver: Driver, graph: Graph, cache: Cache | None, relaxed: bool = False
) -> Sequence[Refusal | None]:
    """Calls the driver's `supports`. If that fails, every answer is a `FailedQuery`."""
    count = len(graph.operations)
    try:
        caches = Capability.CACHING in capabilities_of(driver)
        if cache and caches and cast(CachingDriver, driver).has_compiled(graph, cache):
            return [None] * count
        answers = list(support_of(driver, graph, relaxed))
        if len(answers) != count:
            raise ValueError(f"it gave {len(answers)} answers for {count} operations")
        for answer in answers:
            if not isinstance(answer, Refusal | None):
                raise TypeError(f"it answered {answer!r:.40}, which is neither a Refusal nor None")
    except Disconnected:
        raise
    except Exception as error:
        failed = f"failed when asked: {type(error).__name__}: {error}{raised_at(error, driver)}"
        warn(f"{driver.info.name} {failed}")
        return [FailedQuery(f"it {failed}")] * count
    return answers


def _screen(
    driver: Driver, graph: Graph, index: int, need: Need, selection: Selection
) -> Refusal | None:
    info, operation = driver.info, graph.operations[index]
    if isinstance(operation.type, ExtensionCode):
        name = operation.type.extension
        if all(extension.name != name for extension in info.extensions):
            return Refusal(operation.reason or f"it does not offer the extension {name}")
        if name not in selection.catalog.extensions:
            return Refusal(f"the extension {name} is disabled: devices declare it differently")
    elif info.name in selection.extensions_only:
        if not selection.automatic:
            return Refusal("it takes only extension operations")
        return Refusal("it takes standard operations only when named with --device")
    if need.level > info.feature_level:
        return Refusal(
            f"{need.cause} needs {level_name(need.level)}, "
            f"but the device has {level_name(info.feature_level)}",
            f"needs {level_name(need.level)}",
        )
    for operand in graph.select(operation.inputs + operation.outputs):
        if fault := _extension_operand_fault(operand, selection):
            return Refusal(f'operand "{operand.name}" {fault}', "a malformed extension operand")
    return None


def _dynamic_control_flow(graph: Graph) -> set[int]:
    """Finds each IF or WHILE that has unknown shapes, or that contains one which has."""
    if not graph.children:
        return set()
    found: dict[Graph, set[int]] = {}
    for member in graph.family():
        found[member] = {
            index
            for index, operation in enumerate(member.operations)
            if is_dynamic_control_flow(member, operation)
            or any(found[branch] for branch in member.branches(operation))
        }
    return found[graph]


def is_dynamic_control_flow(graph: Graph, operation: Operation) -> bool:
    if not (isinstance(operation.type, str) and graph.branches(operation)):
        return False
    op = bind(graph, operation)
    return isinstance(op, ControlFlow) and not op.has_known_shapes


def _extension_operand_fault(operand: Operand, selection: Selection) -> str | None:
    if not isinstance(operand.type, ExtensionCode):
        return None
    declared = selection.catalog.operand_types.get(operand.type)
    if declared is None:
        return f"has type {operand.type}, which no device declares"
    if declared.is_tensor == (operand.shape == ()):
        kind = "a tensor" if declared.is_tensor else "a scalar"
        return f"has shape {format_shape(operand.shape)}, but {declared.name} is {kind}"
    size = math.prod(operand.dims or ()) * np.dtype(declared.dtype).itemsize
    if operand.data is not None and len(operand.data) != size:
        return f"has {len(operand.data)} bytes, but its type and shape take {size}"
    return None
