"""The exceptions that an operation's rules and shapes can raise."""


class Violation(Exception):
    """A broken rule. The message names the actual value and the one required."""

    def __init__(self, message: str, fix: str = "", rule: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix
        self.rule = rule


class WrongResults(Violation):
    """A valid use that Android's own CPU runs and gets wrong, but for the results in `sound`."""

    def __init__(self, message: str, rule: str, sound: tuple[str, ...] = ()) -> None:
        super().__init__(message, rule=rule)
        self.sound = sound


class Unknown(Exception):
    """A shape or parameter is not known until run time, so whatever needs it must wait."""
