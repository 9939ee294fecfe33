"""The boundary with C: types, handles, and Python functions exported as C functions.

Every call has its null pointers and handles checked here, and whatever it raises becomes a result
code and a line on stderr. A parameter that is annotated with a `Handle` class gets that object.
"""

import gc
import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import _cffi_backend

from nncli.capi import messages, settings
from nncli.devices.c_interface import PREFIX, SIGNATURES, CType, Signature
from nncli.errors import BadData, NnapiError, ResultCode, as_nnapi_error
from nncli.model import level_name

# cffi's Python half is slow to import, and refuses a host's backend if the versions differ.
ffi = _cffi_backend.FFI()


Pointer = Any  # one of cffi's


class UnexpectedNull(NnapiError):
    code = ResultCode.UNEXPECTED_NULL

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} is NULL")


def text(string: Any) -> str:
    return str(ffi.string(string).decode(errors="backslashreplace"))


def require_array(name: str, pointer: Any, count: int) -> None:
    """Checks that an array's pointer is null exactly when its count is 0, as NNAPI does."""
    if count and not pointer:
        raise UnexpectedNull(name)
    if pointer and not count:
        raise BadData(f"{name} is not NULL, but its length is 0")


# A handle is a number that is never reused, so using a freed one gives an error and not a crash.
_numbers = itertools.count(0x1000, 16)
live_handles: dict[int, "Handle"] = {}


class Handle:
    """An object that a C program holds. Its exported methods run under its lock."""

    noun: ClassVar[str]

    def __init__(self) -> None:
        self.lock = threading.Lock()

    def new_handle(self) -> int:
        number = next(_numbers)
        live_handles[number] = self
        return number

    @classmethod
    def of(cls, handle: int) -> Self:
        found = live_handles.get(handle)
        if isinstance(found, cls):
            return found
        if not handle:
            raise UnexpectedNull(f"the {cls.noun}")
        raise BadData(f"{handle:#x} is no live {cls.noun}: it was freed, or never was one")

    @classmethod
    def release(cls, handle: int) -> Self | None:
        """Forgets a handle, which may be null. Objects that use this one keep it alive."""
        if not handle:
            return None
        found = cls.of(handle)
        live_handles.pop(handle, None)
        return found


class LargeHandle(Handle):
    """One that holds a model, whose memory goes back as soon as nothing uses it.

    Compiling and drivers leave cycles of references, and Python schedules the collection of those
    by their number, not by their size.
    """

    COLLECTED_BYTES = 4 << 20  # a collection takes less time than building a model this large
    _dropped_bytes: ClassVar[int] = 0
    nbytes = 0

    def __del__(self) -> None:
        LargeHandle._dropped_bytes += self.nbytes
        if LargeHandle._dropped_bytes >= self.COLLECTED_BYTES:
            LargeHandle._dropped_bytes = 0
            vars(self).clear()
            gc.collect()


class CParameter(NamedTuple):
    name: str
    ctype: CType
    kind: type[Handle] | None = None


@dataclass(frozen=True)
class Export:
    name: str
    function: Callable[..., Any]
    signature: Signature
    locks: bool

    @cached_property
    def parameters(self) -> list[CParameter]:
        function = self.function
        owner = function.__globals__[function.__qualname__.partition(".")[0]]
        declared = signature(function, eval_str=True).parameters.values()
        found = []
        for parameter, ctype in zip(declared, self.signature.parameters, strict=True):
            hint = owner if parameter.name == "self" else parameter.annotation
            found.append(
                CParameter(parameter.name, ctype, hint if issubclass(hint, Handle) else None)
            )
        return found

    @property
    def result(self) -> str:
        return self.signature.result

    def entry_point(self) -> Callable[..., int | None]:
        """The function as C calls it. It never raises."""
        name, function = self.name, self.function
        numbered = list(enumerate(self.parameters))
        presets = [(i, p.ctype.on_failure) for i, p in numbered if p.ctype.on_failure is not None]
        required = [(i, p.name) for i, p in numbered if p.ctype.required]
        handles = [(i, p.kind.of) for i, p in numbered if p.kind]
        locks = self.locks and bool(handles) and handles[0][0] == 0
        has_code = self.result == "int"
        default = None if self.result == "void" else 0
        is_first_call = True

        def call(*given: Any) -> int | None:
            nonlocal is_first_call
            try:
                for position, value in presets:
                    if given[position]:
                        given[position][0] = value
                for position, label in required:
                    if not given[position]:
                        raise UnexpectedNull(label)
                if is_first_call:
                    self._warn_if_too_new()
                    is_first_call = False
                arguments = list(given)
                for position, find in handles:
                    arguments[position] = find(given[position])
                if not locks:
                    return function(*arguments) or default
                with arguments[0].lock:
                    return function(*arguments) or default
            except BaseException as cause:  # Ctrl-C in a Python host cannot cross C either
                error = as_nnapi_error(cause)
                messages.show_error(name, error)
                return error.code if has_code else default

        return call

    def _warn_if_too_new(self) -> None:
        since, level = self.signature.since, settings.current().feature_level
        # Programs call getRuntimeFeatureLevel at any level, to find out NNCLI_FEATURE_LEVEL.
        if since > level and not self.name.endswith("getRuntimeFeatureLevel"):
            messages.show_warning(
                f"{self.name} came with {level_name(since)}; "
                f"a phone at level {level} does not have this function"
            )


EXPORTS: list[Export] = []
Function = TypeVar("Function", bound=Callable[..., Any])


def export(name: str, locks: bool = True) -> Callable[[Function], Function]:
    """Exports a function as `ANeuralNetworks{name}`. One that may block gives `locks=False`."""

    def record(function: Function) -> Function:
        EXPORTS.append(Export(PREFIX + name, function, SIGNATURES[name], locks))
        return function

    return record
