"""Learning from a device that answers only yes or no, as a real NNAPI does."""

from nncli.devices.probing.asking import Accepts
from nncli.devices.probing.prober import Prober

__all__ = ["Accepts", "Prober"]
