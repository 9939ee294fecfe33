"""A worker is sent each large constant once."""

import io
import os
import pickle
from functools import partial

import numpy as np
import pytest

from nncli.devices.discovery import open_device
from nncli.errors import DriverCrashed
from nncli.model import constant
from nncli.runtime.workers import constants
from nncli.runtime.workers.isolation import IsolatedDriver

SIZE = constants.LARGE_BYTES


def weights(value):
    return constant(np.full(SIZE // 4, value, np.float32), name="w")


def test_a_constant_is_sent_once_and_freed_with_its_original(monkeypatch):
    monkeypatch.setattr(constants, "_received", held := {})
    sender, kept = constants.Sender(), weights(-1)

    def sent(item):
        content, needed = constants.pickled_apart(item)
        sender.send(needed, pipe := io.BytesIO())
        constants.receive(io.BytesIO(pipe.getvalue()))
        return pickle.loads(content), (len(content) + pipe.tell()) // SIZE

    for value in range(5):  # a new constant soon has the id of a freed one
        (first, second), count = sent([kept, weights(value)])
        assert (first.name, set(first.value()), set(second.value())) == ("w", {-1}, {value})
        assert (count, len(held)) == (1 if value else 2, 2)


def crash(_):
    os._exit(1)


def total(operand, _):
    return float(operand.value().sum())


def test_a_new_worker_is_sent_them_again():
    driver, ones = IsolatedDriver(partial(open_device, "nnapi-reference"), None), weights(1)
    assert driver.request(partial(total, ones)) == SIZE // 4
    with pytest.raises(DriverCrashed):
        driver.request(crash)
    assert driver.request(partial(total, ones)) == SIZE // 4
    driver.close()
