"""Models that quantize as they run, on devices whose floats differ in their last bits."""

from dataclasses import replace

import numpy as np
import pytest

from nncli.checking.comparison.results import Cause
from nncli.graph import Builder
from nncli.ops import EXTRA, extra
from nncli.ops.arguments import F32
from tests.checking.comparison.faulty import Faulty, Fusing, compare


def layers(count=6, width=64):
    b, rng = Builder(), np.random.default_rng(0)
    x = b.input("x", F32, (512, width))
    for _ in range(count):
        weights = (rng.standard_normal((width, width)) / width**0.5).astype(np.float32)
        x = b.add("FULLY_CONNECTED", x, weights, np.zeros(width, np.float32))
        x = b.add(extra.FAKE_QUANTIZE, x, axis=1, rounding="SYMMETRIC")
    return b.model(x)


def in_last_bits(y):
    return y * np.random.default_rng(1).uniform(1 - 1e-6, 1 + 1e-6, y.shape).astype(np.float32)


class WhenWhole(Faulty):
    """Faulty only among other operations."""

    def faults_in(self, graph):
        return self.faults if len(graph.operations) > 1 else {}


def compared(kind, fault, **tolerances):
    device = kind(FULLY_CONNECTED=fault)
    device.info = replace(device.info, extensions=(EXTRA,))
    return compare(layers(), device, **tolerances)


def test_steps_that_follow_from_rounding_pass():
    found = compared(Faulty, in_last_bits)
    (output,) = found.outputs.values()
    assert found.passed and output.largest_error > 1e-3
    assert "FAKE_QUANTIZE" in output.no_single_answer
    assert not compared(Faulty, in_last_bits, rtol=1e-5).passed


@pytest.mark.parametrize(
    ("device", "factor", "cause"),
    [(Faulty, 1.001, Cause.OWN), (WhenWhole, 1.001, Cause.CONTEXT), (Fusing, 1.2, Cause.FUSION)],
)
def test_a_faulty_product_is_still_found(device, factor, cause):
    found = compared(device, lambda y: y * np.float32(factor)).first_divergence
    assert (found.cause, found.operation.type) == (cause, "FULLY_CONNECTED")
