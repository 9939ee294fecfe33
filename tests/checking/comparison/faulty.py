"""Devices with a known fault, and a way to compare them."""

import nncli
from nncli.checking.comparison import Judge, Reference, compare_devices, reference_devices
from nncli.checking.tracing import Tracer
from nncli.devices import Cost, DeviceInfo, Interpreter, Performance
from nncli.runtime import Planner
from nncli.runtime.execution.inputs import InputBinder
from nncli.tensors import random_inputs


class Faulty:
    """Takes everything, and passes the results of some types of operation through `faults`."""

    info = DeviceInfo("faulty", performance=Performance(Cost(0.1, 0.1)))

    def __init__(self, **faults):
        self.faults = faults

    def supports(self, graph):
        return [None] * len(graph.operations)

    def faults_in(self, graph):
        return self.faults

    def prepare(self, graph, options):
        faults = self.faults_in(graph)

        class Spoiled(Interpreter):
            def wrap(self, op, kernel):
                fault = faults.get(op.name)
                return (lambda *arrays: fault(kernel(*arrays))) if fault else kernel

        return Spoiled(graph, options, self.info.extensions)


class Fusing(Faulty):
    """Faulty only where it may keep a faulty operation's input to itself."""

    def faults_in(self, graph):
        edges = graph.inputs + graph.outputs
        fused = {o.type for o in graph.operations if o.inputs[0] not in edges}
        return {type: fault for type, fault in self.faults.items() if type in fused}


def compare(model, *devices, inputs=None, **tolerances):
    planner = Planner(model, list(devices) or None, targets_first=True)
    main, catalog = planner.model.main, planner.selection.catalog
    inputs = InputBinder(main, catalog).bind(inputs or random_inputs(main, catalog))
    baseline = reference_devices(model, planner.selection.drivers)
    reference = Reference(Tracer(planner.model, nncli.compile), baseline, inputs)
    return compare_devices(planner, reference, Judge(planner.model, **tolerances))
