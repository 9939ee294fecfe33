"""What an imported file carried besides its graphs. None of it changes what a run computes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

ONNX_PROPERTIES = "onnx.metadata_props"  # the metadata entry that holds them, as a JSON object


class Deferred:
    """Bytes that few commands need, and which are therefore made lazily."""

    def __init__(self, make: Callable[[], bytes]) -> None:
        self._make = make

    @cached_property
    def content(self) -> bytes:
        return self._make()

    def __reduce__(self) -> tuple[Any, ...]:
        return Deferred, (partial(bytes, self.content),)


class Original(Deferred):
    """An operator of the source file, for giving it back to that format's own runtime.

    Only the format's converter can read `content`.
    """

    def __init__(self, make: Callable[[], bytes], is_dynamic_range: bool) -> None:
        super().__init__(make)
        # That runtime would quantize its input. Files keep only these, as the rest merely round.
        self.is_dynamic_range = is_dynamic_range

    @classmethod
    def holding(cls, content: bytes, is_dynamic_range: bool) -> "Original":
        return cls(partial(bytes, content), is_dynamic_range)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.holding, (self.content, self.is_dynamic_range)


@dataclass(frozen=True, slots=True)
class Attachment:
    name: str
    content: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class Source:
    format: str = ""  # the file's ending, without the dot
    description: str = ""
    signature: str = ""  # the key of the one that was read
    # The inputs and outputs have the signature's names, and their aliases are the tensors' names.
    named_by_signature: bool = False
    # Constants were computed from dynamic extents, so only a new import can change those.
    sizes_folded: bool = False
    metadata: tuple[Attachment, ...] = ()
    files: tuple[Attachment, ...] = ()  # those that the metadata refers to, such as labels
    # The inputs and outputs that the metadata describes, which shows when it is out of date.
    interface: str = ""
    # The model with its state as inputs and outputs; see `container/state.py`.
    state: Deferred | None = field(default=None, compare=False, repr=False)
    # What the import dropped or made inexact. Saving warns of each, and does not store them.
    losses: tuple[str, ...] = field(default=(), compare=False)
