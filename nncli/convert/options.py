"""What a user can say about how a model is imported."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from nncli.model import Dims, Model


@dataclass(frozen=True)
class Delegation:
    """The phone for which TFLite's NNAPI delegate prepares a model."""

    feature_level: int
    names_accelerator: bool  # otherwise NNAPI's own CPU may get operations
    # Why no device takes an operation of the main graph, by its index.
    refusals: Callable[[Model], Mapping[int, str]]


@dataclass(frozen=True)
class ImportOptions:
    input_shapes: Mapping[str, Dims] = field(default_factory=dict)  # fixes dynamic sizes
    expose_state: bool = False  # recurrent state becomes inputs and outputs
    signature: str | None = None  # of a TFLite file; its names replace those of the tensors
    one_size: bool = False  # saves the time of making the model work at other dynamic extents
    delegation: Delegation | None = None
