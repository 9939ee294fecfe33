"""What the user asks of `quantize`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from nncli.model import FeatureLevel, Graph, level_name
from nncli.ops.arguments import Q8, Q8_SIGNED
from nncli.rewrite.quantizing.ranges import Method
from nncli.rewrite.quantizing.scheme import Scheme
from nncli.runtime.planning.selection import Devices
from nncli.workflows.comparing import Gates


class Mode(StrEnum):
    INT8 = "int8"
    UINT8 = "uint8"
    WEIGHTS_INT8 = "weights-int8"
    DYNAMIC_INT8 = "dynamic-int8"
    FLOAT16 = "float16"

    @property
    def is_calibrated(self) -> bool:
        return self in (Mode.INT8, Mode.UINT8)


@dataclass(frozen=True)
class Recipe:
    mode: Mode = Mode.INT8
    gates: Gates = field(default_factory=Gates)
    feature_level: int = max(FeatureLevel)
    method: Method = Method.MIN_MAX
    keep_float: Sequence[str] = ()
    float_io: bool = False
    all_integers: bool = False
    devices: Devices = None

    @property
    def may_search(self) -> bool:
        """Going back from floats to 8 bits takes QUANTIZE, which the first levels lack."""
        return not self.all_integers and self.feature_level >= FeatureLevel.FL3

    def scheme(self, source: Graph) -> Scheme:
        is_signed = self.mode is not Mode.UINT8
        return Scheme(
            Q8_SIGNED if is_signed else Q8,
            is_signed,
            self.feature_level,
            self.keep_float,
            self.float_io,
            self.all_integers,
            source,
        )

    def conflict(self, has_calibration: bool, has_samples: bool) -> str | None:
        """Why the options do not go together, in the command's words."""
        if self.mode is Mode.INT8 and self.feature_level < Q8_SIGNED.since:
            needed, given = level_name(Q8_SIGNED.since), level_name(self.feature_level)
            return f"int8 needs {needed}; for {given}, add --type uint8"
        if self.mode.is_calibrated:
            return (
                None if has_calibration else f"--type {self.mode} needs samples to --calibrate on"
            )
        if self.all_integers or self.method is not Method.MIN_MAX:
            option = "--all-integers" if self.all_integers else "--range"
            return f"{option} is only for --type int8 and uint8"
        if self.gates.are_set and not has_samples:
            return "a target needs samples to --evaluate on"
        return None
