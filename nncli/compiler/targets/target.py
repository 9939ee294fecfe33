"""A target is plain data: all that scheduling and code generation know about a CPU."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

import numpy as np

from nncli.compiler.ir.elements import FLOAT16, FLOAT32, DType

CACHE_LINE_BYTES = 64
LANE_BYTES = 4
"""Most sums are float32 or int32, so a lane is this wide."""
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
        return self.input if self.input.kind == "f" else np.dtype(np.int32)

    @property
    def sums_per_register(self) -> int:
        """How many registers of sums one register of input channels feeds."""
        return self.total.itemsize // self.input.itemsize

    def __str__(self) -> str:
        return self.name


FLOAT_PRODUCT = DotProduct("multiply_add", FLOAT32, FLOAT32, 1)
HALF_PRODUCT = DotProduct("multiply_add_float16", FLOAT16, FLOAT16, 1)
INT16_PAIRS = DotProduct("dot_int16_pairs", np.dtype(np.int16), np.dtype(np.int16), 2, False)
SMALL_WEIGHTS = DotProduct("dot_byte_pairs", np.dtype(np.uint8), np.dtype(np.int8), 4, False)
"""It takes two steps at once, and sums them in 16 bits. See `schedule/small_weights.py`."""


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
    has_halves: bool = False
    """Whether it has arithmetic in float16."""
    sums_byte_pairs: bool = False
    """Whether it has an instruction for `SMALL_WEIGHTS`."""
    instructions: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The LLVM intrinsic for each primitive that has one; see `codegen/primitives.py`."""
    shares_weights: bool = False
    """Whether other targets use the same copy of the weights, which must then keep their form."""
    is_relaxed: bool = False
    """Whether the model lets float32 be rounded to float16, and that is of use."""

    @property
    def lanes(self) -> int:
        return self.vector_bytes // LANE_BYTES

    def lanes_of(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    def relaxed(self) -> Target:
        """The target for a relaxed model."""
        return replace(self, is_relaxed=self.has_halves)

    def emulated_on(self, host: Target) -> Target:
        """The same layouts and schedules in plain operations, which `host` can run."""
        return replace(self, machine=host.machine, instructions={})

    def packed_order(self, count: int, total: DType = FLOAT32) -> list[int]:
        """Where each element goes when `count` registers of sums are packed into one.

        Entry `register * lanes + lane` is that lane's place in the result. Interleaving is the
        inverse, so it is also the place in the input that the lane comes from.
        """
        each = SHUFFLE_BYTES // total.itemsize
        return [
            (lane // each * count + register) * each + lane % each
            for register in range(count)
            for lane in range(self.lanes_of(total))
        ]
