"""What an imported file carried besides its graphs. None of it changes what a model computes."""

from dataclasses import dataclass, field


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
    # What the import dropped or made inexact. Saving warns of each, and does not store them.
    losses: tuple[str, ...] = field(default=(), compare=False)
