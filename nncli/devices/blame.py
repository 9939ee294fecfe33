"""Finding the operation at which a driver crashed or hung, by trying each one alone."""

from collections.abc import Callable, Sequence

from nncli.devices.driver import Refusal
from nncli.errors import Disconnected, DriverCrashed, DriverHung, NnapiError
from nncli.graph import Extractor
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
    try:
        return list(supports(graph))
    except DRIVER_LOST as error:
        if len(graph.operations) == 1 or isinstance(error, DriverHung):
            failure = FailedQuery(f"it failed when asked what it supports: {error}")
            return [failure] * len(graph.operations)
    return one_by_one(lambda alone: despite_crashes(supports, alone), graph)


def blamed(
    error: NnapiError,
    graph: Graph,
    prepare: Callable[[Graph], Run],
    inputs: Sequence[Array | None] | None = None,
) -> NnapiError:
    """Names in the error the first operation that also ends the driver alone.

    Without `inputs`, each is only prepared.
    """
    if len(graph.operations) == 1:
        error.locate(graph.describe_operation(0))
        return error
    extractor, values = Extractor(graph), dict(zip(graph.inputs, inputs or (), strict=False))
    for index, operation in enumerate(graph.operations):
        part = extractor.extract([index], operation.outputs)
        try:
            run = prepare(part.graph)
            if inputs is not None:
                results = run([values[i] for i in part.inputs])
                values.update(zip(part.outputs, results, strict=True))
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
