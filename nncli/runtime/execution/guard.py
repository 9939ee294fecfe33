"""Calling a driver: naming it in errors, checking what it returns, and falling back."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from nncli.devices import Capability, Driver, Interpreter, Options, Prepared
from nncli.devices.driver import capabilities_of, raised_at
from nncli.devices.reference import ReferenceDriver, is_reference
from nncli.errors import Disconnected, NnapiError, OpFailed, UnavailableDevice, as_nnapi_error
from nncli.model import Array, Graph, agree, format_shape
from nncli.ops import Catalog, Clock

T = TypeVar("T")


class GuardedStep:
    """One step on its device. With `on_fallback`, the reference takes over if the device fails."""

    def __init__(
        self,
        driver: Driver,
        graph: Graph,
        options: Options,
        catalog: Catalog,
        on_fallback: Callable[[NnapiError], None] | None,
    ) -> None:
        self.driver = driver
        self.graph = graph
        self._is_trusted = Capability.WELL_FORMED_OUTPUTS in capabilities_of(driver)
        self.options = options
        self._on_fallback = on_fallback
        self._expected = [(catalog.dtype(o), o.shape) for o in graph.select(graph.outputs)]
        try:
            self.prepared: Prepared = driver.prepare(graph, options)
        except Exception as error:
            self._fall_back(error, "to compile", lambda reference: None)

    @property
    def device(self) -> str:
        return self.driver.info.name

    def run(self, inputs: Sequence[Array | None], clock: Clock) -> Sequence[Array]:
        try:
            outputs = self.prepared.run(inputs, clock)
            if not self._is_trusted and not self._plainly_right(outputs):
                self._check(outputs)
        except Exception as error:
            return self._fall_back(error, "to run", lambda reference: reference.run(inputs, clock))
        return outputs

    def _plainly_right(self, outputs: Any) -> bool:
        """A fast check of the outputs in the usual case, as some models run in microseconds."""
        return type(outputs) is list and self._expected == [
            type(output) is np.ndarray and (output.dtype, output.shape) for output in outputs
        ]

    def _check(self, outputs: Any) -> None:
        if not isinstance(outputs, list | tuple) or not all(
            isinstance(output, np.ndarray) for output in outputs
        ):
            raise OpFailed(f"it returned {outputs!r:.60}, which is not a list of arrays")
        if len(outputs) != len(self._expected):
            raise OpFailed(f"it returned {len(outputs)} outputs, not {len(self._expected)}")
        names = self.graph.output_names
        for name, output, (dtype, shape) in zip(names, outputs, self._expected, strict=True):
            if output.dtype != dtype or not agree(shape, output.shape):
                raise OpFailed(
                    f'it returned {output.dtype} {format_shape(output.shape)} for "{name}", '
                    f"which is declared {dtype} {format_shape(shape)}"
                )

    def _fall_back(self, cause: Exception, doing: str, use: Callable[[Prepared], T]) -> T:
        if isinstance(error := as_nnapi_error(cause), Disconnected):
            raise error
        if error is not cause:
            error.message += raised_at(cause, self.driver)
        if not is_reference(self.driver):
            error.locate(f"{self.device} failed {doing}")
        if self._on_fallback is None or not isinstance(error, OpFailed | UnavailableDevice):
            raise error
        reference = Interpreter(self.graph, self.options)
        result = use(reference)
        self.driver, self.prepared = ReferenceDriver(), reference
        self._on_fallback(error)  # only now: if the reference fails too, the device is not to blame
        return result
