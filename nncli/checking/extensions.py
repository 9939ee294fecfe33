"""The reference for extension operations: the kernels of their declarations."""

from collections.abc import Iterable

from nncli.devices import DeviceInfo, DeviceType, Interpreter, Options, Prepared, Refusal
from nncli.devices.interpreter import declaration_refusal
from nncli.model import Graph, Operation
from nncli.ops import Catalog, Extension, Unknown, Violation

DECLARED_KERNELS = "declared-kernels"


class DeclaredKernels:
    """A driver for each extension operation whose declaration has a kernel."""

    def __init__(self, extensions: Iterable[Extension]) -> None:
        self._catalog = Catalog(extensions)
        offered = tuple(self._catalog.extensions.values())
        self.info = DeviceInfo(DECLARED_KERNELS, DeviceType.CPU, extensions=offered)

    def supports(self, graph: Graph) -> list[Refusal | None]:
        return [self._refusal(graph, operation) for operation in graph.operations]

    def prepare(self, graph: Graph, options: Options) -> Prepared:
        return Interpreter(graph, options, self.info.extensions)

    def _refusal(self, graph: Graph, operation: Operation) -> Refusal | None:
        if isinstance(operation.type, str):
            return Refusal("it is a standard operation")
        try:
            if refusal := declaration_refusal(self._catalog, graph, operation):
                return refusal
            has_kernel = callable(self._catalog.bind(graph, operation).kernel())
        except (Unknown, Violation):
            # The kernel exists, but needs something that is not known until run time.
            has_kernel = True
        except (NotImplementedError, TypeError):  # the second if `kernel` is left abstract
            has_kernel = False
        return None if has_kernel else Refusal("its declaration has no kernel")


def has_reference(graph: Graph, extensions: Iterable[Extension]) -> bool:
    """Whether an `Interpreter` can run all of the graph."""
    kernels = DeclaredKernels(extensions)
    return all(
        refusal is None or isinstance(operation.type, str)
        for member in graph.family()
        for operation, refusal in zip(member.operations, kernels.supports(member), strict=True)
    )
