"""Finding the operation at which a driver crashed or hung, by trying each one alone."""

from collections.abc import Callable, Sequence

from nncli.devices.driver import Refusal
from nncli.errors import Disconnected, DriverCrashed, DriverHung, NnapiError
from nncli.graph.extraction import Extractor, Part
from nncli.model import Array, Graph

DRIVER_LOST = (DriverCrashed, DriverHung)

Supports = Callable[[Graph], Sequence[Refusal | None]]
Run = Callable[[Sequence[Array | None]], Sequence[Array]]


class FailedQuery(Refusal):
    """The recorded answer if a driver's `supports` failed, or returned something invalid."""


def one_by_one(supports: Supports, graph: Graph) -> list[Refusal | None]:
    extractor = Extractor(graph)
    return [supports(extractor.extract([n]).graph)[0] for n in range(len(graph.operations))]


def despite_crashes(supports: Supports, graph: Graph) -> list[Refusal | None]:
    """The answers of `supports`, in which only an operation that ends the driver is a failure."""
    count = len(graph.operations)
    try:
        return list(supports(graph))
    except DRIVER_LOST as error:
        if count == 1:
            return [_failed_query(error)]
        if isinstance(error, DriverHung):  # to wait for each operation might take hours
            return [_failed_query(_located(error, graph, lambda p: supports(p.graph)))] * count
    return one_by_one(lambda alone: despite_crashes(supports, alone), graph)


def _failed_query(error: NnapiError) -> FailedQuery:
    return FailedQuery(f"it failed when asked what it supports: {error}")


def blamed(
    error: NnapiError,
    graph: Graph,
    prepare: Callable[[Graph], Run],
    inputs: Sequence[Array | None] | None = None,
) -> NnapiError:
    """Names in the error the first operation that also ends the driver alone.

    Without `inputs`, each is only prepared.
    """
    values = dict(zip(graph.inputs, inputs or (), strict=False))

    def attempt(part: Part) -> None:
        run = prepare(part.graph)
        if inputs is not None:
            results = run([values[i] for i in part.inputs])
            values.update(zip(part.outputs, results, strict=True))

    return _located(error, graph, attempt)


def _located(error: NnapiError, graph: Graph, attempt: Callable[[Part], object]) -> NnapiError:
    if len(graph.operations) == 1:
        error.locate(graph.describe_operation(0))
        return error
    extractor = Extractor(graph)
    for index, operation in enumerate(graph.operations):
        try:
            attempt(extractor.extract([index], operation.outputs))
        except DRIVER_LOST as again:
            again.locate(graph.describe_operation(index))
            return again
        except Disconnected:
            raise
        except NnapiError:
            break
    first, last = (graph.place(index).index for index in (0, len(graph.operations) - 1))
    error.locate(f"operations {first} to {last}, together")
    return error
