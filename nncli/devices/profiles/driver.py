"""The driver for a profile: it refuses as described, and computes as the reference does."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nncli.devices.driver import (
    ONLY_RELAXED,
    Capability,
    DeviceInfo,
    DeviceType,
    Options,
    Performance,
    Prepared,
    Refusal,
    has_float32,
    refusal_inside,
)
from nncli.devices.interpreter import Interpreter, declaration_refusal
from nncli.devices.profiles.profile import DEFAULT_COST, Profile, parse_profile
from nncli.errors import either
from nncli.files import PathLike
from nncli.model import Array, ExtensionCode, FeatureLevel, Graph, Operation, Type, level_name
from nncli.ops import Catalog, Kernel, Op, Value
from nncli.ops.families.control_flow import ControlFlow


def profile_driver(text: str, path: PathLike) -> "ProfileDriver":
    return ProfileDriver(parse_profile(text, path))


def feature_level_driver(level: int) -> "ProfileDriver":
    info = DeviceInfo(
        f"feature-level-{level}",
        DeviceType.OTHER,
        feature_level=FeatureLevel(level),
        performance=Performance(DEFAULT_COST),
        exact=True,
        description=f"exactly what {level_name(level)} allows",
    )
    return ProfileDriver(Profile(info))


class ProfileDriver:
    """A profile as a device. It does not check feature levels, as the runtime does that for all."""

    capabilities = Capability.RELAXING

    def __init__(self, profile: Profile) -> None:
        self.info = profile.info
        self._profile = profile
        self._catalog = Catalog(self.info.extensions)

    def supports(self, graph: Graph, relaxed: bool = False) -> list[Refusal | None]:
        answers: dict[Graph, list[Refusal | None]] = {}
        for member in graph.family():
            answers[member] = [
                self._refusal(member, operation, relaxed)
                or refusal_inside({each: answers[each] for each in member.branches(operation)})
                for operation in member.operations
            ]
        return answers[graph]

    def prepare(self, graph: Graph, options: Options) -> Prepared:
        in_halves = options.relaxed and self._profile.relaxed_as_float16
        interpreter = HalfPrecisionInterpreter if in_halves else Interpreter
        return interpreter(graph, options, self.info.extensions)

    def _refusal(self, graph: Graph, operation: Operation, relaxed: bool) -> Refusal | None:
        if isinstance(operation.type, ExtensionCode):
            return declaration_refusal(self._catalog, graph, operation)
        op = self._catalog.bind(graph, operation)
        limits = self._profile.limits_by_operation.get(op.name, self._profile.limits)
        needs_relaxing = (
            limits.float32_only_relaxed and not relaxed and has_float32(graph, operation)
        )
        return self._unlisted(op) or next(
            limits.refusals(op), ONLY_RELAXED if needs_relaxing else None
        )

    def _unlisted(self, op: Op) -> Refusal | None:
        if self._profile.operations is None:
            return None
        types = [type for type, names in self._profile.operations.items() if op.name in names]
        if not types:
            return Refusal(f"it has no {op.name}")
        if isinstance(op, ControlFlow) or (type := _data_type(op)) in types:
            return None
        return Refusal(
            f"it has {op.name} for {either(types)}, but not for {type}", f"no {op.name} for {type}"
        )


def _data_type(op: Op) -> Type:
    """The declaration's T: the type of the data, not of SELECT's condition or of an index."""
    types = op.match.row.types
    return types["T"] if "T" in types else op.given[0][1].type


class HalfPrecisionInterpreter(Interpreter):
    """Each operation reads and writes float16. Within one, sums are float32, as NNAPI's are."""

    def wrap(self, op: Op, kernel: Kernel) -> Kernel:
        if op.name == "LSH_PROJECTION":  # it hashes bits, so rounding would change every result
            return kernel
        readers = [_reader(value) for value in op.tensors]
        has_one_output = op.has_one_output()

        def run(*arrays: Array | None) -> Any:
            results = kernel(*[read(array) for read, array in zip(readers, arrays, strict=True)])
            return _rounded(results) if has_one_output else list(map(_rounded, results))

        return run


def _reader(value: Value | None) -> Callable[[Any], Any]:
    return _rounded if value is None else value.precompute(_rounded)


def _rounded(array: Array | None) -> Array | None:
    if array is None or array.dtype != np.float32:
        return array
    return array.astype(np.float16).astype(np.float32)
