"""IF and WHILE."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from time import monotonic

from nncli.model import Array, Graph, Operand, Shape, agree, common, format_shape
from nncli.ops.arguments import B8, FL4, Many, Subgraph, Tensor
from nncli.ops.checks import settle_shape
from nncli.ops.clock import Clock
from nncli.ops.declaration import Kernel, Op, operation, rule
from nncli.ops.value import Value
from nncli.ops.violation import Violation

Runner = Callable[[Sequence[Array | None], Clock], Sequence[Array]]


class ControlFlow(Op):
    """Its kernel takes the clock first. Whoever runs it sets `prepare`, to run the subgraphs."""

    outputs = (Many("ys", None),)
    types = {FL4: [()]}
    accepts_empty = True

    prepare: Callable[[Graph], Runner]
    xs: list[Value]
    ys: list[Value]

    @property
    @abstractmethod
    def graphs(self) -> tuple[Graph, Graph]: ...

    @property
    def has_known_shapes(self) -> bool:
        """Whether a driver may take it: no feature level allows unknown shapes here."""
        edges = [o for graph in self.graphs for o in graph.select(graph.inputs + graph.outputs)]
        edges += _operands(self.xs + self.ys)
        return all(operand.dims is not None for operand in edges)

    def checked(self, results: Sequence[Array]) -> Sequence[Array]:
        for y, result in zip(self.ys, results, strict=True):
            settle_shape(y, result.shape)
        return results


def _operands(values: Sequence[Value]) -> list[Operand]:
    return [value.operand for value in values]


def _facts(operand: Operand) -> dict[str, object]:
    return {
        "type": operand.type,
        "scale": operand.scale,
        "zero point": operand.zero_point,
        "per-channel scales": operand.channels,
        "extension parameters": operand.extension_params,
    }


def _require_pairs(what: str, actual: list[Operand], other: str, wanted: list[Operand]) -> None:
    if len(actual) != len(wanted):
        raise Violation(f"there are {len(actual)} {what}s, but {len(wanted)} {other}s")
    for i, (one, two) in enumerate(zip(actual, wanted, strict=True)):
        for (fact, found), needed in zip(_facts(one).items(), _facts(two).values(), strict=True):
            if found != needed:
                raise Violation(f"{what} {i} has {fact} {found}, but {other} {i} has {needed}")
        if not agree(one.shape, two.shape):
            shapes = format_shape(one.shape), format_shape(two.shape)
            raise Violation(f"{what} {i} is {shapes[0]}, but {other} {i} is {shapes[1]}")


def _require_condition(what: str, operand: Operand) -> None:
    if operand.type is not B8 or operand.shape != (1,):
        raise Violation(f"{what} is {operand.describe()}, but must be {B8} [1]")


@operation("IF", code=96)
class If(ControlFlow):
    """Runs one of two subgraphs on xs."""

    inputs = (
        Tensor("condition", B8),
        Subgraph("then_graph"),
        Subgraph("else_graph"),
        Many("xs", None, at_least=0),
    )

    @property
    def graphs(self) -> tuple[Graph, Graph]:
        return self.then_graph, self.else_graph

    @rule
    def condition_is_one_boolean(self) -> None:
        """condition is declared with shape [1]."""
        _require_condition("condition", self.condition.operand)

    @rule
    def branches_match(self) -> None:
        """Each branch's inputs match xs, and its outputs ys, in type, quantization and shape."""
        for name, graph in zip(("then", "else"), self.graphs, strict=True):
            inputs, outputs = graph.select(graph.inputs), graph.select(graph.outputs)
            _require_pairs(f"{name}_graph input", inputs, "argument", _operands(self.xs))
            _require_pairs(f"{name}_graph output", outputs, "result", _operands(self.ys))

    def shape(self) -> list[Shape]:
        first, second = (graph.select(graph.outputs) for graph in self.graphs)
        return [common(a.shape, b.shape) for a, b in zip(first, second, strict=True)]

    def kernel(self) -> Kernel:
        run_then, run_else = map(self.prepare, self.graphs)
        static = self.has_known_shapes

        def branch(clock: Clock, condition: Array, *xs: Array) -> Sequence[Array]:
            clock.check()
            results = (run_then if condition[0] else run_else)(xs, clock)
            return results if static else self.checked(results)

        return branch


@operation("WHILE", code=97)
class While(ControlFlow):
    """Runs body for as long as cond is true.

    xs are the values that are carried and returned, then those that are only carried, then those
    that never change. Both subgraphs take all of them; body returns the carried ones.
    """

    inputs = (Subgraph("cond"), Subgraph("body"), Many("xs", None))

    cond: Graph
    body: Graph

    @property
    def graphs(self) -> tuple[Graph, Graph]:
        return self.cond, self.body

    @rule
    def cond_gives_one_boolean(self) -> None:
        """cond has one output, a TENSOR_BOOL8 of shape [1]."""
        if len(self.cond.outputs) != 1:
            raise Violation(f"cond has {len(self.cond.outputs)} outputs, but must have 1")
        _require_condition("cond's output", self.cond.operands[self.cond.outputs[0]])

    @rule
    def loop_values_match(self) -> None:
        """Each value keeps its type, quantization and declared shape all round the loop."""
        xs, ys = _operands(self.xs), _operands(self.ys)
        inputs, carried = self.body.select(self.body.inputs), self.body.select(self.body.outputs)
        _require_pairs("cond input", self.cond.select(self.cond.inputs), "argument", xs)
        _require_pairs("body input", inputs, "argument", xs)
        if not len(ys) <= len(carried) <= len(xs):
            raise Violation(
                f"body has {len(carried)} outputs, but must have {len(ys)} to {len(xs)}"
            )
        _require_pairs("body output", carried, "body input", inputs[: len(carried)])
        _require_pairs("result", ys, "body output", carried[: len(ys)])

    def shape(self) -> list[Shape]:
        carried = self.body.select(self.body.outputs[: len(self.ys)])
        return [common(x.shape, last.shape) for x, last in zip(self.xs, carried, strict=False)]

    def kernel(self) -> Kernel:
        run_cond, run_body = map(self.prepare, self.graphs)
        carried, returned, static = len(self.body.outputs), len(self.ys), self.has_known_shapes

        def loop(clock: Clock, *xs: Array) -> Sequence[Array]:
            deadline = clock.loop_deadline()
            values = list(xs)
            while run_cond(values, clock)[0][0]:
                if monotonic() > deadline:
                    raise clock.loop_expired()
                values[:carried] = run_body(values, clock)
                if not static:
                    self._require_declared_shapes(values)
            return values[:returned] if static else self.checked(values[:returned])

        return loop

    def _require_declared_shapes(self, values: list[Array]) -> None:
        for name, graph in (("cond", self.cond), ("body", self.body)):
            pairs = zip(graph.select(graph.inputs), values, strict=True)
            for i, (operand, value) in enumerate(pairs):
                if not agree(operand.shape, value.shape):
                    raise Violation(
                        f"loop value {i} became {format_shape(value.shape)}, "
                        f"but {name} declares it {format_shape(operand.shape)}"
                    )
