import numpy as np
import pytest

from nncli.checking.tolerance import EXACT, ONE_STEP, errors, mismatch, peak


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.int64, np.uint64])
def test_integers_are_compared_exactly_up_to_their_limits(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    actual, expected = np.array([[high, low, low], [high - 1, low + 1, high]], dtype)
    assert errors(actual, expected).tolist() == [1, 1, float(high - low)]
    assert mismatch(actual[:2], expected[:2], EXACT).count == 2
    assert mismatch(actual[:2], expected[:2], ONE_STEP) is None


def test_nan_and_infinity_equal_only_themselves():
    actual, expected = np.array([[np.nan, np.inf, np.nan, np.inf], [np.nan, np.inf, 1, -np.inf]])
    assert errors(actual, expected).tolist() == [0, 0, np.inf, np.inf]


def test_the_peak_is_the_largest_finite_magnitude():
    assert peak(np.float16([1, -np.inf, np.nan, -3])) == 3
    assert (peak(np.int8([-128, 5])), peak(np.float32([np.nan])), peak(np.zeros(0))) == (128, 0, 0)
