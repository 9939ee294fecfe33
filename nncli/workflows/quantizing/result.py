"""What `quantize` gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nncli.errors import Problem
from nncli.model import Model
from nncli.rewrite.edges import EdgeChange
from nncli.workflows.comparing import OutputAgreement


class Layer(NamedTuple):
    name: str
    type: str
    sqnr: float  # of the model's outputs, if only the tensors at this layer were rounded


class Partitions(NamedTuple):
    """On the named devices, with the CPU as their fallback."""

    total: int
    before_search: int  # with no layer left in float for the target's sake


@dataclass(frozen=True)
class Quantized:
    model: Model
    interface_changes: tuple[EdgeChange, ...] = ()
    calibration_samples: int = 0
    quantized_operations: int = 0
    integer_share: float = 0.0  # of the multiply-accumulates, from 0 to 1
    left: tuple[Problem, ...] = ()  # the operations that stay in float, and why
    partitions: Partitions | None = None
    # The least SQNR of each output that is judged, and the least agreement.
    min_sqnr: Mapping[str, float] = field(default_factory=dict)
    min_agreement: float | None = None
    # The rest is measured on `samples` samples.
    samples: int = 0
    is_independent: bool = False  # neither the ranges nor the search used them
    outputs: Mapping[str, OutputAgreement] = field(default_factory=dict)
    top1_agreement: float | None = None  # from 0 to 1; None unless the model is a classifier
    layers: tuple[Layer, ...] = ()  # still in 8 bits; the one that costs the outputs most first
