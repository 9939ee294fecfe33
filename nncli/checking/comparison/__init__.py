"""Finding where a device, or tensors captured on one, first differ from the reference."""

from nncli.checking.comparison.captures import Capture
from nncli.checking.comparison.flags import Flag
from nncli.checking.comparison.live import compare_devices
from nncli.checking.comparison.offline import compare_capture
from nncli.checking.comparison.results import Cause, Comparison, Divergence, Row
from nncli.checking.judge import Judge, Judgement
from nncli.checking.reference import Reference, reference_devices

__all__ = [
    "Capture",
    "Cause",
    "Comparison",
    "Divergence",
    "Flag",
    "Judge",
    "Judgement",
    "Reference",
    "Row",
    "compare_capture",
    "compare_devices",
    "reference_devices",
]
