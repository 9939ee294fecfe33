"""nnapi-reference: the device that defines the correct result, and the usual fallback."""

from nncli.devices.driver import DeviceInfo, DeviceType, Driver, Options, Prepared, Refusal
from nncli.devices.interpreter import Interpreter
from nncli.model import Graph
from nncli.version import __version__

REFERENCE = "nnapi-reference"


def is_reference(driver: Driver) -> bool:
    """NNAPI's rules single out its own CPU device, which is part of the runtime."""
    return driver.info.name == REFERENCE


class ReferenceDriver:
    info = DeviceInfo(
        REFERENCE,
        DeviceType.CPU,
        __version__,
        exact=True,
        description="every standard operation, in NumPy",
    )

    def supports(self, graph: Graph) -> list[Refusal | None]:
        # As in NNAPI, it accepts IF and WHILE without looking inside. The runtime plans their
        # subgraphs separately.
        return [
            None
            if operation.is_declared
            else Refusal(operation.reason or "it is an extension operation")
            for operation in graph.operations
        ]

    def prepare(self, graph: Graph, options: Options) -> Prepared:
        return Interpreter(graph, options)
