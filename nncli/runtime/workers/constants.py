"""Sending each large constant to a worker only once, however many graphs hold it.

A constant's key is its `id` in the parent. The worker keeps it for as long as the parent does.
"""

import copyreg
import io
import pickle
import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, BinaryIO

from nncli.model import Operand

Constants = Mapping[int, memoryview]  # by key

LARGE_BYTES = 2**16

_received: dict[int, bytes] = {}  # in a worker


def pickled_apart(item: object) -> tuple[bytes, Constants]:
    """A pickle that only a worker can load, and the constants that the worker must have first."""
    constants = {}

    def reduce(operand: Operand) -> tuple[Any, ...]:
        if not isinstance(operand.data, memoryview) or len(operand.data) < LARGE_BYTES:
            return operand.__reduce__()
        constants[key := id(operand.data)] = operand.data
        return _holding, (replace(operand, data=None), key)

    pickler = pickle.Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = copyreg.dispatch_table | {Operand: reduce}
    pickler.dump(item)
    return file.getvalue(), constants


def _holding(operand: Operand, key: int) -> Operand:
    return replace(operand, data=_received[key])


class Sender:
    """Knows what one worker has."""

    def __init__(self) -> None:
        self._sent: set[int] = set()
        self._freed: list[int] = []

    def send(self, constants: Constants, file: BinaryIO) -> None:
        freed = [self._freed.pop() for _ in range(len(self._freed))]
        self._sent.difference_update(freed)  # first, as a new constant may have an old one's id
        new = {key: data for key, data in constants.items() if key not in self._sent}
        for key, data in new.items():
            self._sent.add(key)
            weakref.finalize(data, self._freed.append, key)
        buffers = {key: pickle.PickleBuffer(data.toreadonly()) for key, data in new.items()}
        pickle.dump((freed, buffers), file, pickle.HIGHEST_PROTOCOL)


def receive(file: BinaryIO) -> None:
    freed, new = pickle.load(file)
    for key in freed:
        del _received[key]
    _received.update(new)
