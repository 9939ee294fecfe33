"""Filing generators under the operations that they serve."""

from collections.abc import Callable

from nncli.checking.fuzzing.draft import OperationDraft

Generator = Callable[[OperationDraft], None]


class Generates:
    """A decorator that keeps what it decorates in `table`."""

    def __init__(self) -> None:
        self.table: dict[str, Generator] = {}

    def __call__(self, *operations: str) -> Callable[[Generator], Generator]:
        def file(generator: Generator) -> Generator:
            self.table |= dict.fromkeys(operations, generator)
            return generator

        return file
