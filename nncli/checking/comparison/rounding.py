"""Extra tolerance for float sums.

Android's tolerances are relative to a result. A sum's rounding error is relative to its terms,
which are far larger than the result if they cancel. It also depends on the order of summation,
which NNAPI does not specify. So a float that misses the tolerance is checked again, allowing for
that error.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from nncli.checking.comparison.requantizing import Allowance, allowances
from nncli.checking.judge import Judge, Judgement
from nncli.checking.leeway import Excuse, Leeway
from nncli.checking.reference import Reference
from nncli.checking.tolerance import FLOAT16, android_tolerance, peak
from nncli.checking.tracing import Trace, result_in
from nncli.devices import Interpreter, Options
from nncli.errors import NnapiError
from nncli.graph.description import multiply_accumulates
from nncli.model import Array, Graph, Operand, OperandType
from nncli.ops import Clock, Trait, bind, has_trait
from nncli.ops.numerics.activation import Activation

FLOAT32_EPSILON, FLOAT16_EPSILON = 2.0**-23, 2.0**-10
FLOATS = (OperandType.TENSOR_FLOAT32, OperandType.TENSOR_FLOAT16)
WHOLE_STEPS = "from here on, float rounding can move a quantized value by a whole step"


class RoundingJudge:
    """A judge that allows for rounding in sums, and for operations that have no single answer."""

    def __init__(self, judge: Judge, reference: Reference, leeway: Leeway) -> None:
        self._reference, self._leeway, tracer = reference, leeway, reference.tracer
        self.excuses: dict[str, Excuse] = {}  # those that were needed, by cause
        self._judge, self._tracer, self._trace = judge, tracer, reference.trace
        self._main = tracer.model.main
        self._in_halves = android_tolerance(tracer.model, np.zeros(0, np.float32)) == FLOAT16

    def own(
        self,
        graph: Graph,
        index: int,
        result: int,
        actual: Array,
        trace: Trace,
        exact: bool = False,
    ) -> Judgement:
        """Measures one result's own error. The operation read the values in `trace`."""
        expected = result_in(trace, result)

        def rounding() -> Array | float:
            terms = self._terms(graph, index, trace)
            relative = self._relative_error(_term_count(graph, index, trace))
            return relative * (peak(expected) if terms is None else terms)

        found = self._measure(actual, expected, graph.operands[result], exact, rounding)
        return self._excused(found, lambda: self._leeway.own(graph, index, result, actual, trace))

    def accumulated(
        self, result: int, actual: Array, exact: bool = False, expected: Array | None = None
    ) -> Judgement:
        """Measures a result in the main graph, allowing for the rounding of all earlier sums."""
        usual = result_in(self._trace, result) if expected is None else expected

        def against(wanted: Array, more: float = 0) -> Judgement:
            def rounding() -> float:
                return self._carried[result] * peak(wanted) + more

            return self._measure(actual, wanted, self._main.operands[result], exact, rounding)

        def excuse() -> Excuse | None:
            if found := self._leeway.carried(result, lambda other: not against(other).mismatch):
                return found
            allowance = self._allowances.get(result)
            if not allowance or against(usual, allowance.error).mismatch:
                return None
            place = self._main.place(allowance.operation, 0)
            return Excuse(f"{place}: {WHOLE_STEPS}", is_checked=True)

        return self._excused(against(usual), excuse)

    def notes(self) -> list[str]:
        verdicts = {True: "another right answer passes", False: "its values are not checked"}
        return [f"{cause}; {verdicts[each.is_checked]}" for cause, each in self.excuses.items()]

    def has_checked(self, judgements: Iterable[Judgement | None]) -> bool:
        """False if each of these passes only because any value would."""
        causes = [each.no_single_answer for each in judgements if each]
        return not causes or any(c is None or self.excuses[c].is_checked for c in causes)

    def _excused(self, found: Judgement, find: Callable[[], Excuse | None]) -> Judgement:
        if found.mismatch and (excuse := find()):
            found.mismatch, found.no_single_answer = None, excuse.cause
            self.excuses[excuse.cause] = excuse
        return found

    def _measure(
        self,
        actual: Array,
        expected: Array,
        operand: Operand,
        exact: bool,
        rounding: Callable[[], Array | float],
    ) -> Judgement:
        slack = rounding if operand.type in FLOATS else None
        return self._judge.measure(actual, expected, operand, exact, slack)

    def _relative_error(self, terms: float) -> float:
        """A sum's expected relative error.

        Independent roundings grow as the square root of their number. Float16 sums are accumulated
        in float32, and so are rounded only once.
        """
        if not terms:
            return 0.0
        return FLOAT16_EPSILON if self._in_halves else FLOAT32_EPSILON * math.sqrt(terms)

    @cached_property
    def _allowances(self) -> dict[int, Allowance]:
        return allowances(self._reference)

    @cached_property
    def _carried(self) -> dict[int, float]:
        """Each result's expected error along its worst path, as a fraction of its largest value."""
        main, trace = self._main, self._trace
        carried: dict[int, float] = {}
        for index, operation in enumerate(main.operations):
            own = self._relative_error(_term_count(main, index, trace))
            terms = None if self._in_halves else self._terms(main, index, trace)
            if terms is not None and (largest := peak(result_in(trace, operation.outputs[0]))):
                own = max(own, FLOAT32_EPSILON * peak(terms) / largest)  # its terms cancel
            before = max((carried.get(i, 0.0) for i in operation.inputs), default=0.0)
            carried |= dict.fromkeys(operation.outputs, math.hypot(before, own))
        return carried

    def _terms(self, graph: Graph, index: int, trace: Trace) -> Array | None:
        """If the operation is a float sum, the sum of the magnitudes of each result's terms."""
        operation = graph.operations[index]
        if not has_trait(operation.type, Trait.SUMS) or not _computes_floats(graph, index):
            return None
        part = self._tracer.extractor(graph).extract([index])
        operands = [
            o.holding(np.abs(o.value())) if o.type in FLOATS and o.data is not None else o
            for o in part.graph.operands
        ]
        inputs = dict(zip(part.graph.inputs, (trace[i] for i in part.inputs), strict=True))
        for argument, i in bind(part.graph, part.graph.operations[0]).input_indexes:
            if argument.name == "activation" and i in inputs:
                inputs[i] = np.array(Activation.NONE, np.int32)
            elif argument.name == "activation":
                operands[i] = operands[i].holding(Activation.NONE)
        magnitudes = [a if a is None or a.dtype.kind != "f" else np.abs(a) for a in inputs.values()]
        try:
            interpreter = Interpreter(replace(part.graph, operands=tuple(operands)), Options())
            (terms,) = interpreter.run(magnitudes, Clock())
        except NnapiError:
            return None
        wide = terms.astype(np.float64)
        return wide if np.isfinite(terms).all() else np.nan_to_num(wide, posinf=0)


def _computes_floats(graph: Graph, index: int) -> bool:
    return any(o.type in FLOATS for o in graph.select(graph.operations[index].outputs))


def _term_count(graph: Graph, index: int, trace: Trace) -> float:
    """How many terms an element of the operation's float result sums; 0 if it is no sum."""
    operation = graph.operations[index]
    if not _computes_floats(graph, index):
        return 0
    inside = (member for branch in graph.branches(operation) for member in branch.family())
    products = multiply_accumulates(graph, operation) or sum(
        multiply_accumulates(member, each) or 0 for member in inside for each in member.operations
    )
    if not products and has_trait(operation.type, Trait.SUMS):
        summed = trace.get(operation.inputs[0])
        products = 1 if summed is None else summed.size
    return products and max(1, products / max(1, result_in(trace, operation.outputs[0]).size))
