"""Going through the delegate's steps for one file: what it offers, takes, and fails on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from nncli.convert.tflite.exporter.marks import Marks
from nncli.convert.tflite.format import ordering
from nncli.convert.tflite.format.parsing import called_subgraphs
from nncli.convert.tflite.format.schema import text
from nncli.convert.tflite.importer.reader import Reader
from nncli.devices import Driver
from nncli.errors import Problem
from nncli.model import Model
from nncli.runtime.admission import Admission, admit
from nncli.workflows.delegate import rules
from nncli.workflows.delegate.distortions import distortions
from nncli.workflows.delegate.nodes import DelegateFails, Finding, Node, nodes_of
from nncli.workflows.delegate.operations import send
from nncli.workflows.delegate.partitioning import partitions, side_effect_edges
from nncli.workflows.delegate.sending import PartitionSender, is_skipped
from nncli.workflows.delegate.sizing import Sizing

MOST_PARTITIONS = 3


@dataclass(frozen=True)
class Phone:
    """It runs the Android release of its feature level."""

    feature_level: int
    # Those that the delegate asks and compiles for. With none, NNAPI chooses, and may use its CPU.
    accelerators: Sequence[Driver]


@dataclass
class Prediction:
    """What becomes of the nodes of all subgraphs. After a `failure`, every node is left."""

    partitions: list[list[Node]] = field(default_factory=list)
    left: dict[Node, str] = field(default_factory=dict)  # to TFLite's kernels, with the reason
    distortions: list[Finding] = field(default_factory=list)  # taken, with other results
    failure: Finding | None = None
    fails_when_run: bool = False  # the delegate is applied without an error, and each run fails

    def troubles(self) -> list[str]:
        """A sentence for the failure, or for each way in which results change."""
        if self.failure:
            runs = "every run through that subgraph" if self.failure.node.subgraph else "every run"
            effect = f"{runs} fails" if self.fails_when_run else "nothing reaches the device"
            return [f"TFLite's delegate fails on this model, so {effect}. {self.failure}"]
        by_cause = defaultdict(list)
        for node, cause in self.distortions:
            by_cause[cause].append(node)
        return [
            f"TFLite's delegate changes the result of {first}"
            + f" and {len(others):,} more" * bool(others)
            + f": {cause}"
            for cause, (first, *others) in by_cause.items()
        ]


def predict(reader: Reader, phone: Phone, marks: Marks | None = None) -> Prediction:
    """With `marks`, the file is taken as if it had been written with them."""
    file = reader.file
    subgraphs = [
        nodes_of(file, number, reader.results.get(number, {}), marks or {})
        for number in range(len(file.subgraphs))
    ]
    sizing, prediction = Sizing(file, subgraphs), Prediction()
    stated = ordering.stated_dependencies(file)
    called = {
        number
        for nodes in subgraphs
        for node in nodes
        if node.builtin in ("IF", "STABLEHLO_COMPOSITE")
        for number in called_subgraphs(node.table)
    }
    at_a_run: list[DelegateFails] = []
    try:
        for number, nodes in enumerate(subgraphs):
            table = file.subgraphs[number]
            if text(table.name).startswith("VALIDATION:"):
                continue
            if dynamic := sizing.first_dynamic(number):
                raise DelegateFails(*dynamic)
            control = stated[number] if number < len(stated) else side_effect_edges(nodes)
            lent = table.inputs if number in called else ()
            subgraph = _Subgraph(nodes, lent, table.outputs, control, phone, prediction)
            subgraph.delegate()
            at_a_run += subgraph.at_a_run
        if at_a_run:
            raise at_a_run[0]
    except DelegateFails as fails:
        reason = f"the delegate fails on the whole model, at {fails.finding}"
        left = dict.fromkeys((node for nodes in subgraphs for node in nodes), reason)
        return Prediction([], left, [], fails.finding, fails.when_run)
    return prediction


def largest_first(found: list[list[Node]]) -> list[list[Node]]:
    """Equal ones keep their order. In the delegate, the C++ library decides that."""
    return sorted(found, key=len, reverse=True)


class _Subgraph:
    def __init__(
        self,
        nodes: list[Node],
        lent_inputs: Sequence[int],  # which have no memory until its caller runs
        outputs: Sequence[int],
        control: Sequence[tuple[int, int]],
        phone: Phone,
        prediction: Prediction,
    ) -> None:
        self.at_a_run: list[DelegateFails] = []  # failures that come once all is compiled
        self._nodes = nodes
        self._lent_inputs = set(lent_inputs)
        self._outputs = set(outputs)
        self._control = control
        self._phone = phone
        self._prediction = prediction
        self._left = prediction.left
        self._widening = [node for node in nodes if node.widens_weights]
        self._readers: dict[int, list[Node]] = {}
        for node in nodes:
            for tensor in filter(None, node.inputs):
                self._readers.setdefault(tensor.index, []).append(node)

    def delegate(self) -> None:
        self._offer()
        if self._phone.accelerators:
            self._ask_devices()
        self._keep_largest()
        for partition in self._partitions():
            self._compile(partition)
            self._prediction.partitions.append(partition)
            self._prediction.distortions += distortions(
                partition, self._readers, self._outputs, self._phone.feature_level
            )

    def _partitions(self) -> list[list[Node]]:
        taken = {node for node in self._nodes if node not in self._left}
        return partitions(self._nodes, taken, self._control)

    def _leave(self, nodes: Sequence[Node], reason: str) -> None:
        self._left |= {node: reason for node in nodes if node not in self._left}

    def _offer(self) -> None:
        level, names_accelerator = self._phone.feature_level, bool(self._phone.accelerators)
        for node in self._nodes:
            if not node.widens_weights and (
                reason := rules.refusal(node, level, names_accelerator)
            ):
                self._left[node] = reason
        if any(node in self._left for node in self._nodes):
            self._leave(self._widening, "the delegate widens float16 weights itself")

    def _ask_devices(self) -> None:
        refused: dict[Node, str] = {}
        for partition in self._partitions():
            admission, _ = self._build(partition)
            for problem in reversed(admission.refusals(self._phone.accelerators)):
                node = self._node_at(admission, problem)
                refused[node] = f"the delegate offers it, but it is refused ({problem.message})"
            is_sparse = any(is_skipped(node) and not node.widens_weights for node in partition)
            if is_sparse and not refused.keys().isdisjoint(partition):
                reason = (
                    "with sparse weights, the delegate drops a partition that is not taken whole"
                )
                refused = dict.fromkeys(partition, reason) | refused
        self._left |= refused
        if refused and self._widening:
            reason = (
                "with float16 weights, the delegate takes nothing once a device refuses anything"
            )
            self._leave(self._nodes, reason)

    def _keep_largest(self) -> None:
        found = self._partitions()
        reason = (
            f"the delegate keeps only its {MOST_PARTITIONS} largest partitions, of {len(found)}"
        )
        halves = {node.inputs[0] for node in self._widening}
        for partition in largest_first(found)[MOST_PARTITIONS:]:
            self._leave(partition, reason)
            for node in partition:
                if not halves.isdisjoint(node.inputs):
                    cause = f"{reason}, and gives this node back to TFLite with float16 weights"
                    raise DelegateFails(node, f"{cause}, which its kernel does not take")

    def _build(self, partition: list[Node]) -> tuple[Admission, PartitionSender]:
        level, inside = self._phone.feature_level, set(partition)
        sender = PartitionSender(partition, level)
        for node in partition:
            if not is_skipped(node):
                send(sender, node)
        read_elsewhere = {
            y
            for node in partition
            for y in node.outputs
            if y.index in self._outputs or not inside.issuperset(self._readers.get(y.index, ()))
        }
        admission = admit(Model(sender.finish(read_elsewhere)), level)
        for problem in admission.validation.problems:
            node = self._node_at(admission, problem, partition[0])
            raise DelegateFails(node, f"NNAPI rejects it: {problem.message}")
        return admission, sender

    def _compile(self, partition: list[Node]) -> None:
        admission, sender = self._build(partition)
        chooses = bool(self._phone.accelerators)
        for fault in admission.faults if chooses or not admission.on_the_cpu else ():
            node = self._node_at(admission, fault, partition[0])
            fails = DelegateFails(node, f"NNAPI cannot compute it: {fault.message}", not chooses)
            if chooses:
                raise fails
            self.at_a_run.append(fails)
        for tensor, node in sender.first_readers.items():
            if sender.refs[tensor].operand.dims is None:
                what = "empty" if tensor.shape else "a scalar"
                cause = f'its input "{tensor.name}" is {what}, so NNAPI is not told its shape'
            elif tensor.index in self._lent_inputs:
                cause = f'the delegate sets aside no memory for "{tensor.name}", a branch\'s input'
            else:
                continue
            self.at_a_run.append(DelegateFails(node, cause, when_run=True))

    def _node_at(self, admission: Admission, problem: Problem, default: Node | None = None) -> Node:
        if problem.operation is None and default:
            return default
        operation = admission.model.main.operations[problem.operation or 0]
        return self._nodes[operation.source_node or 0]
