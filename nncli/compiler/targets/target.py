"""A target is plain data: all that scheduling and code generation know about a CPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np

from nncli.compiler.ir.elements import DType

LANE_BYTES = 4
"""Sums are float32 or int32, so a lane is this wide."""
SHUFFLE_BYTES = 16
"""Packing and interleaving work within each part of a register of this size."""


@dataclass(frozen=True)
class DotProduct:
    """Adds `group` products of neighbouring inputs and weights to each lane of a sum."""

    name: str
    """The primitive's name in `Target.instructions`."""
    input: DType
    weights: DType
    group: int
    accumulates: bool = True
    """Whether the instruction also does the addition."""
    rows: int = 1
    """How many rows of a matrix product share a register of sums, one after the other. The input
    then holds one group for each row, and the weights one for each channel."""

    @property
    def total(self) -> DType:
        return np.dtype(np.float32 if self.input.kind == "f" else np.int32)

    @property
    def sums_per_register(self) -> int:
        """How many registers of sums one register of input channels feeds."""
        return LANE_BYTES // self.input.itemsize

    def __str__(self) -> str:
        return self.name


FLOAT_PRODUCT = DotProduct("multiply_add", np.dtype(np.float32), np.dtype(np.float32), 1)
INT16_PAIRS = DotProduct("dot_int16_pairs", np.dtype(np.int16), np.dtype(np.int16), 2, False)


class RescaleMethod(Enum):
    """The quickest way to NNAPI's two roundings. See `schedule/requantization.py`."""

    INTEGER = "integer"
    FLOAT = "float"  # needs fused multiply-add
    ROUNDING = "rounding"  # needs an instruction for each rounding


@dataclass(frozen=True)
class Machine:
    """What LLVM needs to know to write machine code."""

    architecture: str
    cpu: str
    features: tuple[str, ...] = ()
    """All that a CPU must have beyond its architecture's minimum, by LLVM's names."""
    triple: str = ""
    """Empty for the system that this process runs on."""

    @property
    def converts_halves(self) -> bool:
        return "f16c" in self.features or self.architecture == "aarch64"

    def extends(self, other: Machine) -> bool:
        """Whether it is `other`, with more features at most."""
        return self.cpu == other.cpu and set(self.features) >= set(other.features)


@dataclass(frozen=True)
class Target:
    isa: str
    machine: Machine
    vector_bytes: int
    registers: int
    l1_bytes: int
    l2_bytes: int
    integer_products: tuple[DotProduct, ...]
    """Fastest first. The last one takes int16, and so any quantized values."""
    rescaling: RescaleMethod
    multiplies_by_lane: bool = False
    """Whether a product can take one lane of a register, which beats broadcasting from memory."""
    matrix_product: DotProduct | None = None
    """The first integer product's equal for several rows at once."""
    instructions: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The LLVM intrinsic for each primitive that has one; see `codegen/primitives.py`."""
    shares_weights: bool = False
    """Whether other targets use the same copy of the weights, which must then keep their form."""

    @property
    def lanes(self) -> int:
        return self.vector_bytes // LANE_BYTES

    def emulated_on(self, host: Target) -> Target:
        """The same layouts and schedules in plain operations, which `host` can run."""
        return replace(self, machine=host.machine, instructions={})

    def packed_order(self, count: int) -> list[int]:
        """Where each element goes when `count` registers of sums are packed into one.

        Entry `register * lanes + lane` is that lane's place in the result. Interleaving is the
        inverse, so it is also the place in the input that the lane comes from.
        """
        each = SHUFFLE_BYTES // LANE_BYTES
        return [
            (lane // each * count + register) * each + lane % each
            for register in range(count)
            for lane in range(self.lanes)
        ]
