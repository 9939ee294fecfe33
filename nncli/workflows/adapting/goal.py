"""What a model is adapted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from nncli.convert import save
from nncli.devices import Driver
from nncli.devices.discovery import LEVEL_PROFILES
from nncli.errors import BadData, needs_extra, warn
from nncli.files import PathLike
from nncli.model import Model, level_name
from nncli.rewrite.adapting import Adaptation
from nncli.runtime.planning.selection import Devices, Opener, select
from nncli.workflows.adapting.support import adapt_for, added_by_tflite

if TYPE_CHECKING:  # it needs LiteRT's schema
    from nncli.workflows.delegate.prediction import Phone


@dataclass(frozen=True)
class Goal:
    """What must take the model, and the ending of the file in which it gets it."""

    drivers: Sequence[Driver]
    level: int | None
    client: str | None
    ending: str
    opener: Opener | None = None

    @property
    def name(self) -> str:
        names = " or ".join(driver.info.name for driver in self.drivers)
        devices = " at ".join(filter(None, [names, level_name(self.level) if self.level else ""]))
        return " for ".join(filter(None, [self.client and "TFLite's delegate", devices]))

    def adapt(self, model: Model, approximate: bool) -> Adaptation:
        if not self.client:
            return adapt_for(model, self.drivers, self.level, approximate, self.ending)
        phone = self._phone
        from nncli.workflows.delegate.adapting import adapt_for_delegate

        return adapt_for_delegate(model, phone, approximate)

    def save(self, model: Model, target: PathLike) -> None:
        is_tflite = Path(target).suffix.lower() == ".tflite"
        if self.client and not is_tflite:
            raise BadData(f"{target}: a model for TFLite's delegate must be saved as .tflite")
        save(model, target)
        if is_tflite and self.ending != ".tflite" and self.name:
            self._warn_of_tflite_forms(model)

    def ends_before_failure(self, model: Model, adapted: Model) -> list[str]:
        """Where to cut a model, so that the client no longer fails on it."""
        if not self.client:
            return []
        from nncli.workflows.delegate.adapting import ends_before_failure

        ends = ends_before_failure(adapted, self._phone)
        return ends if {operand.name for operand in model.main.operands} >= set(ends) else []

    def _warn_of_tflite_forms(self, model: Model) -> None:
        if added := added_by_tflite(model, self.drivers, self.level):
            warn(
                f"in a .tflite file, {self.name} refuses {added:,} more of the operations; "
                'adapt the model with ending=".tflite"'
            )

    @cached_property
    def _phone(self) -> "Phone":
        with needs_extra("litert", "--client tflite"):
            from nncli.workflows.delegate.devices import phone_with

        devices = [LEVEL_PROFILES[self.level - 1].name] if self.level else self.drivers
        return phone_with(devices or None, self.opener)[0]


def target_drivers(model: Model, devices: Devices, opener: Opener | None) -> list[Driver]:
    """The named devices, without those that are only their fallback."""
    if devices is None:
        return []
    selection = select(model, devices, opener)
    return [driver for driver in selection.drivers if driver.info.name in selection.targets]
