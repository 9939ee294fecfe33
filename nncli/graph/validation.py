"""Validating a model: every problem in one pass, the lowest feature level, and inferred shapes."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from nncli import limits
from nncli.errors import BadData, Problem, ProblemsFound, warn
from nncli.graph.operand_rules import check_operand, operand_level
from nncli.model import FeatureLevel, Graph, Lifetime, Model, Operand, Operation, Place, level_name
from nncli.ops import STANDARD, Need, Op, Unknown, Violation, bind, check, lowest_level
from nncli.ops.admission import admission_violations, bind_for_admission
from nncli.ops.checks import check_as_declared, essential_input_count

WRITABLE = (Lifetime.TEMPORARY_VARIABLE, Lifetime.SUBGRAPH_OUTPUT)
MAX_PREFIX = 0x7FFF


@dataclass(frozen=True)
class Validation:
    problems: tuple[Problem, ...]
    feature_level: FeatureLevel | None  # None if the model breaks a rule
    level_set_by: str  # which operation or operand needs that level, and why
    model: Model  # with every shape filled in that can be known before a run
    needs: Mapping[Graph, tuple[Need, ...]]  # of each operation in the graphs of `model`
    warnings: tuple[Problem, ...] = ()  # valid operations that Android's own CPU gets wrong

    @property
    def valid(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.valid

    @property
    def not_nnapi(self) -> list[Place]:
        """The operations that an importer could not express in NNAPI."""
        return [
            graph.place(index, number)
            for graph, number in self.model.numbers.items()
            for index, operation in enumerate(graph.operations)
            if operation.is_imported_extension
        ]

    def issue_warnings(self) -> None:
        """Warns once of each kind of `warnings`, at the first operation that has it."""
        kinds: dict[str, list[Problem]] = {}
        for warning in self.warnings:
            kinds.setdefault(warning.rule, []).append(warning)
        for first, *others in kinds.values():
            also = f" (and {len(others):,} more)" if others else ""
            warn(f"{first.place}{also}: {first.message}" + (first.fix and f"; {first.fix}"))

    def require_valid(self) -> None:
        if self.problems:
            raise ProblemsFound("the model is not valid NNAPI", problems=self.problems)


def require_model(given: object) -> None:
    if not isinstance(given, Model):
        raise TypeError(f"{given!r:.60} is not a Model; nncli.load reads one from a file")


def require_level(feature_level: int) -> None:
    if feature_level not in list(FeatureLevel):
        message = f"feature_level is {feature_level}, but must be from 1 to 8"
        raise BadData(message, FeatureLevel.hint_for(feature_level))


def validate(model: Model, feature_level: int | None = None) -> Validation:
    """Finds every problem in a model, its lowest feature level and its shapes.

    With `feature_level`, anything that a phone of that level cannot run is a problem too.
    """
    require_model(model)
    if feature_level is not None:
        require_level(feature_level)
    return _validate(model, feature_level, _GraphCheck)


def validate_as_android(model: Model, feature_level: int) -> Validation:
    """Only what Android's runtime checks as a model is finished. No shapes are inferred."""
    return _validate(model, feature_level, _AdmissionCheck)


def _validate(model: Model, feature_level: int | None, kind: type["_GraphCheck"]) -> Validation:
    problems = [Problem("model", v.rule, v.message) for v in _check_model(model)]
    checks: dict[Graph, _GraphCheck] = {}
    for graph in model.children_first():
        checks[graph] = kind(graph, model.numbers[graph], checks)
    in_order = [checks[graph] for graph in model.graphs]
    problems += [problem for result in in_order for problem in result.problems]
    if problems:
        return Validation(tuple(problems), None, "", model, {})

    # Finishing prunes a subgraph that nothing runs, so it sets no level.
    reached = _reached(model.main) if model.subgraphs else {model.main}
    running = [result for result in in_order if result.graph in reached]
    highest = max(running, key=lambda result: result.level).highest_need()
    if feature_level is not None:
        problems = [problem for result in running for problem in result.above(feature_level)]
    main, *subgraphs = (result.inferred for result in in_order)
    return Validation(
        tuple(problems),
        *highest,
        replace(model, main=main, subgraphs=tuple(subgraphs)),
        {result.inferred: tuple(result.needs) for result in in_order},
        tuple(warning for result in running for warning in result.warnings),
    )


def _reached(main: Graph) -> set[Graph]:
    """The graphs that a run can enter."""
    reached, pending = {main}, [main]
    while pending:
        graph = pending.pop()
        entered = {branch for operation in graph.operations for branch in graph.branches(operation)}
        pending += entered - reached
        reached |= entered
    return reached


def _check_model(model: Model) -> Iterator[Violation]:
    operands = sum(len(graph.operands) for graph in model.graphs)
    if operands > limits.OPERANDS:
        yield Violation(
            f"has {operands:,} operands; the limit is {limits.OPERANDS:,}", rule="limit"
        )
    depths: dict[Graph, int] = {}
    for graph in model.children_first():
        depths[graph] = max((depths[child] + 1 for child in graph.children), default=0)
    if (depth := max(depths.values())) > limits.NESTING:
        yield Violation(
            f"nests subgraphs {depth} deep; the limit is {limits.NESTING}", rule="limit"
        )

    for name, prefix in model.extensions:
        if not re.fullmatch(r"[a-z0-9._]+", name) or "." not in name:
            message = f'extension name "{name}" must have only a-z, 0-9, _ and at least one dot'
            yield Violation(message, rule="extension_name")
        if not 1 <= prefix <= MAX_PREFIX:
            message = f"prefix of {name} is {prefix}, but must be from 1 to {MAX_PREFIX}"
            yield Violation(message, rule="extension_prefix")
    for entry, uses in Counter(part for pair in model.extensions for part in pair).items():
        if uses > 1:
            message = f"the extension table lists {entry} {uses} times, but must list it once"
            yield Violation(message, rule="extension_table")


# A command may validate one graph many times. These are a valid one's inferred operands, the needs
# of those and of its operations, and its warnings.
_Findings = tuple[list[Operand], list[Need], list[Need], list[Problem]]
_VALID: WeakKeyDictionary[Graph, _Findings] = WeakKeyDictionary()


class _GraphCheck:
    inferred: Graph
    level: FeatureLevel
    has_sound_edges: bool

    def __init__(self, graph: Graph, number: int, done: Mapping[Graph, "_GraphCheck"]) -> None:
        self.graph = graph
        self.number = number
        self.problems: list[Problem] = []
        self.warnings: list[Problem] = []
        self.needs: list[Need] = []
        self._operands = list(graph.operands)
        # Invalid operands, on which no operation's rules are checked.
        self._unsound: set[int] = set()
        self._writers: dict[int, int] = {}

        may_remember = type(self) is _GraphCheck and not (number or graph.children)
        if may_remember and (known := _VALID.get(graph)):
            self._operands, self.operand_needs, self.needs, self.warnings = known
            self.has_sound_edges = True
        else:
            self._check(done)
        self.inferred = replace(graph, operands=tuple(self._operands))
        self.level = max((need.level for need, _, _ in self._all_needs()), default=FeatureLevel.FL1)
        if may_remember and not self.problems:
            _VALID[graph] = self._operands, self.operand_needs, self.needs, self.warnings
            if self.inferred.operands == graph.operands:
                _VALID[self.inferred] = _VALID[graph]

    def _check(self, done: Mapping[Graph, "_GraphCheck"]) -> None:
        graph = self.graph
        self.operand_needs = [operand_level(operand) for operand in graph.operands]
        for index, operand in enumerate(graph.operands):
            for violation in check_operand(operand):
                self._report(violation, operand=index)
                self._unsound.add(index)
            if operand.subgraph is not None:
                child = done[operand.subgraph]
                self._operands[index] = replace(operand, subgraph=child.inferred)
                if child.level > FeatureLevel.FL4:
                    self.operand_needs[index] = Need(child.level, "an operation in its subgraph")
                if not child.has_sound_edges:
                    self._unsound.add(index)
        self.has_sound_edges = self._check_edges()
        self._check_writers()
        for index, operation in enumerate(graph.operations):
            self.needs.append(self._check_operation(index, operation))

    def _all_needs(self) -> Iterator[tuple[Need, int | None, int | None]]:
        """The level that each operation needs, and each unused input.

        NNAPI prunes unused constants.
        """
        yield from ((need, index, None) for index, need in enumerate(self.needs))
        read = {index for operation in self.graph.operations for index in operation.inputs}
        for index, operand in enumerate(self.graph.operands):
            if operand.lifetime is Lifetime.SUBGRAPH_INPUT and index not in read:
                yield self.operand_needs[index], None, index

    def highest_need(self) -> tuple[FeatureLevel, str]:
        need, operation, operand = max(self._all_needs(), key=lambda item: item[0].level)
        return need.level, f"{self._place(operation, operand)}: {need.cause}"

    def above(self, level: int) -> Iterator[Problem]:
        for need, operation, operand in self._all_needs():
            if operation is not None and self.graph.operations[operation].is_imported_extension:
                reason = self.graph.operations[operation].reason or "NNAPI has no such operation"
                message = f"no feature level of NNAPI has it: {reason}"
                yield self._problem(Violation(message, rule="not_nnapi"), operation, None)
            elif need.level > level:
                needed, limit = level_name(need.level), level_name(level)
                message = f"{need.cause} needs {needed}, but the limit is {limit}"
                yield self._problem(Violation(message, rule="feature_level"), operation, operand)

    def _place(self, operation: int | None, operand: int | None) -> str:
        parts = []
        if self.number:
            parts.append(f"subgraph {self.number}" + _quoted(self.graph.name))
        if operation is not None:
            parts.append(self.graph.describe_operation(operation))
        if operand is not None:
            parts.append(self._operand(operand))
        return ", ".join(parts) or "main graph"

    def _operand(self, index: int) -> str:
        return f"operand {index}" + _quoted(self.graph.operands[index].name)

    def _problem(self, v: Violation, operation: int | None, operand: int | None) -> Problem:
        place = self._place(operation, operand)
        return Problem(place, v.rule, v.message, v.fix, self.number, operation, operand)

    def _report(
        self, v: Violation, operation: int | None = None, operand: int | None = None
    ) -> None:
        self.problems.append(self._problem(v, operation, operand))

    def _in_range(self, indexes: tuple[int, ...], role: str, operation: int | None = None) -> bool:
        count = len(self._operands)
        outside = [index for index in indexes if not 0 <= index < count]
        for index in outside:
            message = f"{role} is operand {index}, but the graph has {count} operands"
            self._report(Violation(message, rule="operand_index"), operation)
        return not outside

    def _check_edges(self) -> bool:
        graph, earlier = self.graph, len(self.problems)
        if not graph.operations:
            self._report(Violation("has no operations, but must have one", rule="not_empty"))
        if not graph.outputs and not self.number:
            self._report(Violation("has no outputs, but must have one", rule="not_empty"))
        for role, listed, lifetime in (
            ("input", graph.inputs, Lifetime.SUBGRAPH_INPUT),
            ("output", graph.outputs, Lifetime.SUBGRAPH_OUTPUT),
        ):
            self._in_range(listed, f"an {role}")
            uses = Counter(listed)
            for index, operand in enumerate(graph.operands):
                wanted = int(operand.lifetime is lifetime)
                if uses.get(index, 0) != wanted:
                    message = (
                        f"is listed {uses[index]} times as an {role}, but with lifetime "
                        f"{operand.lifetime.name} must be listed {wanted} times"
                    )
                    self._report(Violation(message, rule=f"{role}_list"), operand=index)
        return len(self.problems) == earlier

    def _check_writers(self) -> None:
        operands = self.graph.operands
        for index, operation in enumerate(self.graph.operations):
            for output in operation.outputs:
                if not 0 <= output < len(operands):
                    continue
                if operands[output].lifetime not in WRITABLE:
                    fault = f"whose lifetime is {operands[output].lifetime.name}"
                    self._unsound.add(output)
                elif output in self._writers:
                    fault = f"which operation {self._writers[output]} writes already"
                else:
                    self._writers[output] = index
                    continue
                message = f"writes {self._operand(output)}, {fault}"
                self._report(Violation(message, rule="one_writer"), index)
        for index, operand in enumerate(operands):
            if operand.lifetime in WRITABLE and index not in self._writers:
                message = f"has lifetime {operand.lifetime.name}, but no operation writes it"
                self._report(Violation(message, rule="one_writer"), operand=index)

    def _check_operation(self, index: int, operation: Operation) -> Need:
        need = Need(FeatureLevel.FL3, "an extension operation")
        inputs_exist = self._in_range(operation.inputs, "an input", index)
        if not (self._in_range(operation.outputs, "an output", index) and inputs_exist):
            return need
        for operand in operation.inputs:
            if self._writers.get(operand, -1) >= index:
                message = (
                    f"reads {self._operand(operand)} before "
                    f"operation {self._writers[operand]} writes it"
                )
                fix = "sort the operations, and break any cycle"
                self._report(Violation(message, fix, "execution_order"), index)

        touched = operation.inputs + operation.outputs
        checkable = operation.is_declared and self._unsound.isdisjoint(touched)
        if checkable and (op := self._check_rules(index, operation)):
            need = lowest_level(op) if isinstance(operation.type, str) else need
            touched = operation.inputs[: essential_input_count(op)] + operation.outputs
        return max([need, *(self.operand_needs[i] for i in touched)], key=lambda n: n.level)

    def _check_rules(self, index: int, operation: Operation) -> Op | None:
        operands = self._operands
        try:
            op = self._bind_inferred(operation)
            violations = check(op)
            if not violations and self.graph.branches(operation):
                # A condition must be declared with shape [1]; it is not enough that inference finds
                # that shape.
                violations = check(bind(self.graph, operation))
            has_declared_rules = any(rule.as_declared for rule in op.all_rules)
            if not violations and has_declared_rules:
                violations = check_as_declared(bind(self.graph, operation))
        except Violation as mismatch:
            violations = [mismatch]
        for violation in violations:
            self._report(violation, index)
        if violations:
            return None
        for output, result in zip(operation.outputs, op.results, strict=True):
            shape = result.stored_shape
            # A model cannot declare an empty tensor, so that shape is found again at run time.
            if shape is not None and shape != operands[output].shape and 0 not in shape:
                operands[output] = replace(operands[output], shape=shape)
        if has_declared_rules and check_as_declared(self._bind_inferred(operation)):
            # The inferred model must be valid too, so it says less about these results.
            for output in operation.outputs:
                operands[output] = replace(operands[output], shape=None)
        with suppress(Unknown):
            for fault in op.android_faults():
                self.warnings.append(self._problem(fault, index, None))
        return op

    def _bind_inferred(self, operation: Operation) -> Op:
        inputs, outputs = (
            [self._operands[index] for index in indexes]
            for indexes in (operation.inputs, operation.outputs)
        )
        return STANDARD.declaration(operation.type)(inputs, outputs)


class _AdmissionCheck(_GraphCheck):
    def _check_rules(self, index: int, operation: Operation) -> Op | None:
        inputs, outputs = map(self.graph.select, (operation.inputs, operation.outputs))
        try:
            op = bind_for_admission(operation.type, inputs, outputs)
        except Violation as mismatch:
            self._report(mismatch, index)
            return None
        for violation in admission_violations(op):
            self._report(violation, index)
        return op


def _quoted(name: str) -> str:
    return f' "{name}"' if name else ""
