"""What a user can say about how a model is imported."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nncli.model import Dims


@dataclass(frozen=True)
class ImportOptions:
    input_shapes: Mapping[str, Dims] = field(default_factory=dict)  # fixes dynamic sizes
    expose_state: bool = False  # recurrent state becomes inputs and outputs
    signature: str | None = None  # of a TFLite file; its names replace those of the tensors
    one_size: bool = False  # fixes dynamic extents at their default size, which is quicker
    relaxed: bool = False
    strict: bool = False  # a model with extension operations is refused
    dynamic_range: bool = False  # such layers quantize their inputs in each run, as on LiteRT
