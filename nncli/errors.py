"""Errors and warnings. Every error carries one of NNAPI's result codes."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from enum import IntEnum, StrEnum
from typing import ClassVar, TypeVar

Choice = TypeVar("Choice", bound=StrEnum)


class ResultCode(IntEnum):
    NO_ERROR = 0
    OUT_OF_MEMORY = 1
    INCOMPLETE = 2
    UNEXPECTED_NULL = 3
    BAD_DATA = 4
    OP_FAILED = 5
    BAD_STATE = 6
    UNMAPPABLE = 7
    OUTPUT_INSUFFICIENT_SIZE = 8
    UNAVAILABLE_DEVICE = 9
    MISSED_DEADLINE_TRANSIENT = 10
    MISSED_DEADLINE_PERSISTENT = 11
    RESOURCE_EXHAUSTED_TRANSIENT = 12
    RESOURCE_EXHAUSTED_PERSISTENT = 13
    DEAD_OBJECT = 14


class OptionFix(str):
    """A fix that names an option of the command line, and so is of no use to a C program."""


class NnapiError(Exception):
    """A failure that a user can act on: what went wrong and, where known, the fix."""

    code = ResultCode.OP_FAILED

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix
        self.places: list[str] = []  # those that begin the message, outermost first

    def __str__(self) -> str:
        return self.message

    def locate(self, place: str) -> None:
        self.message = f"{place}: {self.message}"
        self.places.insert(0, place)

    def unlocate(self, place: str) -> None:
        """Undoes the last `locate`, if it gave this place."""
        if self.places[:1] == [place]:
            self.message = self.message[len(f"{self.places.pop(0)}: ") :]


class BadData(NnapiError):
    code = ResultCode.BAD_DATA


class BadState(NnapiError):
    code = ResultCode.BAD_STATE


class OpFailed(NnapiError):
    code = ResultCode.OP_FAILED


class BrokenPromise(OpFailed):
    """A driver does not keep to the driver interface."""


class OutOfMemory(NnapiError):
    code = ResultCode.OUT_OF_MEMORY


class UnavailableDevice(NnapiError):
    code = ResultCode.UNAVAILABLE_DEVICE


class MisconfiguredDevice(UnavailableDevice):
    """The user asked for what the device cannot do, so falling back would hide the mistake."""


class Disconnected(UnavailableDevice):
    """The phone has gone. No driver is to blame, and no later case could run."""


class MissedDeadline(NnapiError):
    code = ResultCode.MISSED_DEADLINE_TRANSIENT


class DriverCrashed(OpFailed):
    """It ended the process that it ran in."""


class DriverHung(MissedDeadline):
    """It overran its time, and its process was ended."""


class NnapiWarning(UserWarning):
    """The result is right, but was not reached in the way that the caller expects."""


@dataclass(frozen=True, slots=True)
class Problem:
    """One broken rule of a model."""

    place: str
    rule: str
    message: str
    fix: str = ""
    subgraph: int = 0
    operation: int | None = None
    operand: int | None = None
    numbered: ClassVar[str] = "operation"  # what `operation` counts

    @property
    def short_place(self) -> str:
        if self.operation is not None:
            return in_subgraph(self.subgraph, f"{self.numbered} {self.operation}")
        if self.operand is not None:
            return in_subgraph(self.subgraph, f"operand {self.operand}")
        return self.place

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class NodeProblem(Problem):
    """A problem with a node of a file, and not with an operation of a model."""

    numbered = "node"


class ProblemsFound(BadData):
    """A refusal with several causes, each of which is listed."""

    SHOWN = 10

    def __init__(self, message: str, fix: str = "", problems: Sequence[Problem] = ()) -> None:
        super().__init__(message, fix)
        self.problems = tuple(problems)

    def __str__(self) -> str:
        lines = [self.message, *(f"  {problem}" for problem in self.problems[: self.SHOWN])]
        if len(self.problems) > self.SHOWN:
            lines.append(f"  and {len(self.problems) - self.SHOWN} more")
        return "\n".join(lines)


def warn(message: str) -> None:
    warnings.warn(message, NnapiWarning, stacklevel=2)


def as_nnapi_error(cause: BaseException) -> NnapiError:
    """Whatever a driver, a worker or NumPy raised, as an error with a result code."""
    if isinstance(cause, NnapiError):
        return cause
    if isinstance(cause, MemoryError):
        return OutOfMemory("the machine ran out of memory")
    return OpFailed(f"{type(cause).__name__}: {cause}")


def one_of(kind: type[Choice], name: str, given: str) -> Choice:
    """The member that a Python caller's argument names."""
    if given not in list(kind):
        raise BadData(f"{name} is {given!r}, but must be {either(kind)}")
    return kind(given)


def either(options: Iterable[object]) -> str:
    *first, last = dict.fromkeys(map(str, options))
    return f"{', '.join(first)} or {last}" if first else last


def shortened(name: str, most: int = 48) -> str:
    """Cuts a long name short.

    Converters make such names by joining those of all the nodes they fuse.
    """
    return name if len(name) <= most else f"{name[: most - 3]}..."


def in_subgraph(subgraph: int, what: str) -> str:
    return f"subgraph {subgraph}, {what}" if subgraph else what


def suggest(word: str, known: Iterable[str]) -> str:
    """The fix for a misspelt name, or "" if no known name is close."""
    by_folded = {name.casefold(): name for name in known}
    bare = word.casefold().removeprefix("aneuralnetworks_")  # as NNAPI's C header spells names
    close = get_close_matches(bare, by_folded, n=1)
    return f"did you mean {by_folded[close[0]]}?" if close else ""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turns a failed import of an optional package into its one-line remedy."""
    try:
        yield
    except ImportError as error:
        raise UnavailableDevice(
            f"{purpose} needs the {extra} extra ({error})",
            f'in the project\'s folder, run: pip install ".[{extra}]"',
        ) from error
