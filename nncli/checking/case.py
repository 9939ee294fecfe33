"""A test case: a model, its inputs and the expected outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial

import numpy as np

from nncli.checking.contract import audit, require_answers
from nncli.checking.criteria import Criteria
from nncli.checking.judge import Judge
from nncli.checking.leeway import Leeway, leeway_of
from nncli.checking.tolerance import Mismatch, Tolerance, mismatch
from nncli.devices import Driver
from nncli.devices.blame import DRIVER_LOST
from nncli.devices.reference import REFERENCE
from nncli.errors import BrokenPromise, Disconnected, DriverHung, NnapiError, either
from nncli.model import Array, Model
from nncli.runtime import Compiler, Planner
from nncli.runtime.assignment import assign, work
from nncli.runtime.execution.inputs import InputBinder

# Android's tests give a loop that must time out this long.
EXPECTED_TIMEOUT_SECONDS = 0.005


@dataclass(frozen=True)
class Case:
    name: str
    model: Model
    inputs: Sequence[Array | None]  # None for an omitted input
    expected: Sequence[Array | None]  # None for an output that is not compared
    expect_failure: bool = False
    multinomial_tolerance: float = 0.0  # if set, class frequencies are compared instead
    exact: bool = False  # integer outputs may not be off by the one step that Android allows
    criteria: Criteria | None = None  # for a random graph, in place of the usual tolerances

    def tolerance(self, expected: Array) -> Tolerance:
        return Judge(self.model).tolerance(expected, self.exact)

    def with_unknown_output_shapes(self) -> "Case | None":
        """The same case with its output shapes left unknown.

        Android also runs this version of each passing case that has no scalar output.
        """
        main = self.model.main
        if self.expect_failure or any(o.shape == () for o in main.select(main.outputs)):
            return None
        operands = list(main.operands)
        for index in main.outputs:
            if shape := operands[index].shape:
                operands[index] = replace(operands[index], shape=(None,) * len(shape))
        model = replace(self.model, main=replace(main, operands=tuple(operands)))
        return replace(self, model=model)


class Status(Enum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Outcome:
    status: Status
    message: str = ""
    output: str = ""  # the name of the output that differs
    mismatch: Mismatch | None = None
    fault: str = ""  # of a failed case: "mismatch", "error", "contract", "crash" or "hang"
    reason: str = ""  # why a case was skipped, without its details, so that reports can group cases


def run_case(
    case: Case, devices: Sequence[str | Driver], threads: int = 1, audited: bool = True
) -> Outcome:
    """Runs on exactly these devices. A case that does not reach the target device is skipped.

    With `audited`, a driver that `open_checked` gave is audited after its run.
    """
    compiler = Compiler(threads, targets_first=True)
    try:
        planner = compiler.plan(case.model, devices)
        inputs = InputBinder(planner.model.main, planner.selection.catalog).bind(list(case.inputs))
    except NnapiError as error:
        return _rejected(case, devices, error)
    leeway = leeway_of(compiler, planner, inputs)
    try:
        require_answers(planner)
        if skipped := _skip_unless_placed(planner):
            return skipped
        compiled = compiler.prepare(planner)
        loop_timeout = EXPECTED_TIMEOUT_SECONDS if case.expect_failure else None
        outputs = compiled.run(inputs, loop_timeout=loop_timeout)
        if case.expect_failure:
            return Outcome(Status.FAILED, "it ran, but was expected to fail", fault="mismatch")
        # A broken promise may be the cause of a wrong result, so it comes first.
        if audited and leeway.is_repeatable:
            audit(compiled)
    except NnapiError as error:
        return judge_error(case, error, leeway)
    return judge_outputs(case, outputs, leeway)


def judge_error(case: Case, error: NnapiError, leeway: Leeway) -> Outcome:
    """The outcome if a driver raised this error."""
    if isinstance(error, BrokenPromise):
        return Outcome(Status.FAILED, str(error), fault="contract")
    outcome = _after_error(case, error)
    known = outcome.fault in ("error", "crash") and leeway.known_failure
    return _without_an_answer(known) if known else outcome


def _without_an_answer(cause: str) -> Outcome:
    return _skipped(f"it has no single answer: {cause}", "it has no single answer on Android")


def _after_error(case: Case, error: NnapiError) -> Outcome:
    if isinstance(error, Disconnected):
        raise error
    if isinstance(error, DRIVER_LOST):  # even a case that must fail may not fail so
        kind = "hang" if isinstance(error, DriverHung) else "crash"
        return Outcome(Status.FAILED, str(error), fault=kind)
    message = f"{error.code.name}: {error}"
    if case.expect_failure:
        return Outcome(Status.PASSED, message)
    return Outcome(Status.FAILED, message, fault="error")


def _rejected(case: Case, devices: Sequence[str | Driver], error: NnapiError) -> Outcome:
    """The outcome if the runtime refused the model or its inputs before any driver saw them."""
    names = [device if isinstance(device, str) else device.info.name for device in devices]
    if case.expect_failure and names != [REFERENCE] and not isinstance(error, Disconnected):
        return _skipped("it must fail, and the runtime rejects it before any driver sees it")
    return _after_error(case, error)


def _skipped(message: str, reason: str = "") -> Outcome:
    return Outcome(Status.SKIPPED, message, reason=reason or message)


def _skip_unless_placed(planner: Planner) -> Outcome | None:
    for problem in planner.unplaced():
        operation = planner.model.graphs[problem.subgraph].operations[problem.operation or 0]
        return _skipped(str(problem), f"{operation.type_name}: {problem.message}")
    targets = planner.selection.targets
    if all(device not in targets for device, _, _ in work(assign(planner, None))):
        return _skipped(f"every operation falls back: none runs on {either(targets)}")
    return None


def judge_outputs(
    case: Case, outputs: Mapping[str, Array], leeway: Leeway | None = None
) -> Outcome:
    judge, operands = Judge(case.model, criteria=case.criteria), case.model.outputs
    outcome = Outcome(Status.PASSED)

    def measure(name: str, expected: Array) -> Mismatch | None:
        return judge.measure(outputs[name], expected, operands[name], case.exact).mismatch

    def passes(name: str, expected: Array) -> bool:
        return measure(name, expected) is None

    for position, (name, expected) in enumerate(zip(outputs, case.expected, strict=True)):
        actual = outputs[name]
        if case.multinomial_tolerance:
            found = _frequency_mismatch(case, actual)
        elif expected is None:
            continue
        else:
            found = measure(name, expected)
            if found and leeway and (excuse := leeway.of_output(position, partial(passes, name))):
                outcome = outcome if excuse.is_checked else _without_an_answer(excuse.cause)
                continue
        if found:
            message = f'output "{name}": {found.message}'
            if case.criteria:
                is_exact = case.exact and actual.dtype.kind != "f"
                message += " (exact results)" if is_exact else f" ({case.criteria.name} criteria)"
            return Outcome(Status.FAILED, message, name, found, "mismatch")
    return outcome


def _frequency_mismatch(case: Case, samples: Array) -> Mismatch | None:
    assert case.inputs[0] is not None
    logits = case.inputs[0].astype(np.float64)
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    frequencies = (samples[:, :, None] == np.arange(logits.shape[-1])).mean(axis=1)
    probabilities = weights / weights.sum(axis=-1, keepdims=True)
    return mismatch(frequencies, probabilities, Tolerance(case.multinomial_tolerance, 0))
