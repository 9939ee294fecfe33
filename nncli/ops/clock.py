"""The time limits of one execution."""

import math
from dataclasses import dataclass
from time import monotonic

from nncli import limits
from nncli.errors import BadData, MissedDeadline, OptionFix

GRACE_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Clock:
    deadline: float = math.inf  # on the scale of time.monotonic
    loop_timeout: float = limits.DEFAULT_LOOP_SECONDS  # each entry into a WHILE has this long

    @classmethod
    def starting_now(cls, timeout: float | None, loop_timeout: float | None) -> "Clock":
        for name, seconds in (("timeout", timeout), ("loop_timeout", loop_timeout)):
            if seconds is not None and not seconds >= 0:  # NaN would never expire
                raise BadData(f"{name} is {seconds}, but must be at least 0")
        if loop_timeout is None:
            loop_timeout = limits.DEFAULT_LOOP_SECONDS
        deadline = math.inf if timeout is None else monotonic() + timeout
        return cls(deadline, min(loop_timeout, limits.MAX_LOOP_SECONDS))

    def check(self) -> None:
        if monotonic() > self.deadline:
            raise MissedDeadline("the execution ran past its timeout", OptionFix("raise --timeout"))

    def remaining(self, with_grace: bool = False) -> float | None:
        """None if there is no timeout. The grace is for a driver that checks the clock itself."""
        if self.deadline == math.inf:
            return None
        seconds = max(self.deadline - monotonic(), 0)
        return round(seconds + GRACE_SECONDS, 1) if with_grace else seconds

    def loop_deadline(self) -> float:
        """When a loop that is entered now must stop."""
        return min(self.deadline, monotonic() + self.loop_timeout)

    def loop_expired(self) -> MissedDeadline:
        """The error for a loop that has passed its `loop_deadline`."""
        self.check()
        allowed = f"NNAPI allows up to {limits.MAX_LOOP_SECONDS:g} s"
        return MissedDeadline(
            f"the loop did not end within {self.loop_timeout:g} s",
            OptionFix(f"if it is meant to run longer, raise --loop-timeout ({allowed})"),
        )
