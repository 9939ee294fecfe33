"""Drivers whose support, costs and faults a test chooses."""

from nncli.devices import Cost, DeviceInfo, Interpreter, Performance, Refusal
from nncli.devices.probing import Prober
from nncli.graph import validate
from nncli.model import FeatureLevel, Model
from nncli.ops import bind


class FakeDriver:
    def __init__(self, name, *types, cost=(0.5, 0.5), **info):
        self.info = DeviceInfo(name, **{"performance": Performance(Cost(*cost))} | info)
        self.types = types
        self.asked = []
        self.prepared = []

    def supports(self, graph):
        self.asked += [operation.type for operation in graph.operations]
        return [
            None if operation.type in self.types else Refusal(f"no {operation.type} here")
            for operation in graph.operations
        ]

    def prepare(self, graph, options):
        self.prepared.append([operation.type for operation in graph.operations])
        return Interpreter(graph, options, self.info.extensions)


class Picky:
    """Takes the operations that pass a test."""

    prepare = None

    def __init__(self, takes, level=8):
        self.info = DeviceInfo("picky", feature_level=FeatureLevel(level))
        self.takes = takes

    def supports(self, graph):
        ops = (bind(graph, operation) for operation in graph.operations)
        return [None if self.takes(op) else Refusal("hidden") for op in ops]


class SilentDriver:
    """Another driver with its reasons hidden, as a real NNAPI's are. It keeps what it is asked."""

    def __init__(self, driver):
        self.info = driver.info
        self.prepare = driver.prepare
        self.batches = []
        self.supports = Prober(self.accepts, self.info).supports
        self._driver = driver

    def accepts(self, graphs):
        self.batches.append(graphs)
        for graph in graphs:
            assert validate(Model(graph), self.info.feature_level)
        return [[refusal is None for refusal in self._driver.supports(g)] for g in graphs]
