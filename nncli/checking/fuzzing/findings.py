"""A shrunk failure, and the files from which it can be run again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nncli.checking.criteria import STRICT
from nncli.checking.export import CASE_FILES, write_case
from nncli.checking.fuzzing.recipe import (
    BuiltStep,
    Recipe,
    TypedOperation,
    every_step,
    recipe_of,
    uses_in,
)
from nncli.checking.fuzzing.trial import Fault, as_case, cases_of, criteria_for
from nncli.checking.specs.writing import write_spec
from nncli.checking.tolerance import Mismatch
from nncli.folders import replacing_own
from nncli.model import Dims


@dataclass(frozen=True)
class OperationSummary:
    """An operation of a shrunk graph."""

    operation: str
    types: tuple[str, ...]
    shapes: Mapping[str, Dims]  # by argument
    parameters: Mapping[str, object]  # those that are not at their defaults


@dataclass(frozen=True)
class Finding:
    kind: str  # the kind of fault, such as "mismatch" or "crash"
    message: str
    mismatch: Mismatch | None
    seeds: list[int]  # of each graph that failed in this way; the first is the one that is saved
    operations: Sequence[OperationSummary]
    original_operations: int
    folder: Path
    spec: Path

    @property
    def uses(self) -> list[TypedOperation]:
        return [TypedOperation(sketch.operation, sketch.types) for sketch in self.operations]


def record(
    seed: int,
    original: Recipe,
    nodes: Sequence[BuiltStep],
    fault: Fault,
    exact: bool,
    parent: Path,
    open_shapes: bool,
) -> Finding:
    recipe = recipe_of(nodes)
    steps = every_step(recipe)
    name = f"seed_{seed}_{steps[-1].kind.operation.lower()}".replace(":", "_")  # for Windows
    # A spec lets integers be off by one, and so would miss a copy whose only fault is a mean error.
    is_statistical = fault.mismatch is not None and fault.mismatch.index is None
    cases = cases_of(nodes, exact, open_shapes)  # a driver may die before its graph is opened
    case = cases[fault.run] if cases else as_case(nodes, exact)
    is_exact = exact or (is_statistical and criteria_for(recipe) is STRICT)
    case = replace(case, name=name, exact=is_exact, criteria=None)
    folder = parent / name
    spec = folder / f"{name}.mod.py"
    with replacing_own(folder, [*CASE_FILES, spec.name]):
        write_case(case, folder)
        write_spec(case, spec, f"Found by `nncli fuzz` with seed {seed}: {fault.message}")
    sketches = [
        OperationSummary(
            *use, {name: s.value.shape for name, s in step.samples.items()}, step.parameters
        )
        for use, step in zip(uses_in(recipe), steps, strict=True)
    ]
    size = len(every_step(original))
    return Finding(fault.kind, fault.message, fault.mismatch, [seed], sketches, size, folder, spec)
