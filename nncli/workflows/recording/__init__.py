"""Recording what a device takes, as a profile."""

from nncli.workflows.recording.agreement import Agreement
from nncli.workflows.recording.pipeline import STAGES, Recording, record

__all__ = ["STAGES", "Agreement", "Recording", "record"]
