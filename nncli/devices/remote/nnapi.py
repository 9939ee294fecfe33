"""The driver for a device of a real NNAPI."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

from nncli.devices.blame import DRIVER_LOST, despite_crashes, one_by_one
from nncli.devices.discovery import installed_extensions
from nncli.devices.driver import (
    ONLY_RELAXED,
    Capability,
    DeviceInfo,
    Options,
    Refusal,
    UnstatedPerformance,
    has_float32,
)
from nncli.devices.probing import Prober
from nncli.devices.probing.asking import key_of
from nncli.devices.probing.prober import INFERRED
from nncli.devices.remote.compilation import Compilation
from nncli.devices.remote.costs import stated_costs
from nncli.devices.remote.driver import RemoteDriver, Runners
from nncli.devices.remote.library import Device, Library
from nncli.devices.remote.models import ModelCalls, with_an_input
from nncli.devices.remote.script import Attempt, Place, Reply, Script, Stored
from nncli.errors import BadData, UnavailableDevice, warn
from nncli.model import Graph
from nncli.ops import Catalog, Extension

_Question = tuple[Attempt, Place]  # and where its answers will be


class NnapiDriver(RemoteDriver):
    capabilities = Capability.REMOTE | Capability.RELAXING

    def __init__(self, name: str, runners: Runners, library: Library, device: Device) -> None:
        self._library, self._device = library, device
        is_costed = library.is_support_library
        info = DeviceInfo(
            name,
            device.type,
            device.version,
            device.feature_level,
            _offered_extensions(library, device),
            stated_costs(library, device.handle) if is_costed else UnstatedPerformance(),
            description=f"on {runners.host.name or 'this machine'}",
        )
        super().__init__(info, runners)
        self._catalog = Catalog(info.extensions)
        self._answers: dict[tuple[bytes, bool], list[Refusal | None]] = {}
        self._probers = {
            relaxed: Prober(partial(self.accepts, relaxed=relaxed), info)
            for relaxed in (False, True)
        }

    def supports(self, graph: Graph, relaxed: bool = False) -> list[Refusal | None]:
        with self.runners.lock:
            return despite_crashes(partial(self._supports, relaxed), graph)

    def _supports(self, relaxed: bool, graph: Graph) -> list[Refusal | None]:
        """A question carries the graph's constants, so none is sent twice."""
        if (key := (key_of(graph), relaxed)) not in self._answers:
            self._answers[key] = self._answer(relaxed, graph)
        return list(self._answers[key])

    def _answer(self, relaxed: bool, graph: Graph) -> list[Refusal | None]:
        reply, ((attempt, answers),) = self._ask([graph], relaxed)
        try:
            self._library.check(reply, attempt)
        except BadData as error:
            if len(graph.operations) > 1:
                return one_by_one(partial(self._supports, relaxed), graph)
            return [Refusal(f"NNAPI rejects it before the driver is asked: {error}")]
        taken = list(map(bool, reply.view(answers, len(graph.operations))))
        refused = list(compress(graph.operations, map(operator.not_, taken)))
        if not refused:
            return [None] * len(graph.operations)
        if relaxed or not any(has_float32(graph, operation) for operation in refused):
            return self._probers[relaxed].refusals(graph, taken)
        # Many accelerators have only float16, so what else they object to shows best when relaxed.
        only_relaxed = replace(ONLY_RELAXED, reason=ONLY_RELAXED.reason + INFERRED)
        reasons = zip(taken, self._probers[True].supports(graph), strict=True)
        return [None if is_taken else reason or only_relaxed for is_taken, reason in reasons]

    def accepts(self, graphs: Sequence[Graph], relaxed: bool = False) -> list[list[bool]]:
        """The device's own answer for each operation of each graph, in one round trip."""
        with self.runners.lock:
            try:
                reply, questions = self._ask(graphs, relaxed)
            except DRIVER_LOST as error:
                if len(graphs) > 1:  # bisecting would wait out a hang at every step
                    return [self.accepts([graph], relaxed)[0] for graph in graphs]
                asked = graphs[0].operations
                warn(f"{self.info.name} was asked about a {asked[0].type_name}, and {error}")
                return [[False] * len(asked)]
        return [
            list(map(bool, reply.view(answers, len(graph.operations))))
            for graph, (_, answers) in zip(graphs, questions, strict=True)
        ]

    def _ask(self, graphs: Sequence[Graph], relaxed: bool) -> tuple[Reply, list[_Question]]:
        script = self._current_library().runner.script()
        questions = [self._add_question(script, graph, relaxed) for graph in graphs]
        return self._library.runner.run(script), questions

    def _add_question(self, script: Script, graph: Graph, relaxed: bool) -> _Question:
        library, answers = self._library, script.returned(len(graph.operations))
        models, devices = ModelCalls(library, script), script.put_words([self._device.handle])
        with script.attempt() as attempt:
            model = models.add(with_an_input(graph, self._catalog)[0], relaxed)
            library.call(
                script, "Model_getSupportedOperationsForDevices", model, devices, 1, answers
            )
        for handle in reversed(models.handles.values()):
            library.call(script, "Model_free", Stored(handle))
        return attempt, answers

    def load(self, graph: Graph, options: Options) -> Compilation:
        library = self._current_library()
        return Compilation(library, self._device.handle, graph, options, self._catalog)

    def _current_library(self) -> Library:
        if (runner := self.runners.current()) is not self._library.runner:
            library = Library(runner, self._library.path)
            found = [each for each in library.devices if each.name == self._device.name]
            if not found:
                raise UnavailableDevice(f"{self.info.name} has not come back since it was lost")
            self._library, self._device = library, found[0]
        return self._library


def _offered_extensions(library: Library, device: Device) -> tuple[Extension, ...]:
    """NNAPI lists none and describes none, so it is asked about those that are declared here."""
    if "Device_getExtensionSupport" not in library.functions:
        return ()
    script, extensions = library.runner.script(), installed_extensions()
    answers = [script.returned() for _ in extensions]
    with script.attempt() as attempt:
        for extension, answer in zip(extensions, answers, strict=True):
            name = script.put_text(extension.name)
            library.call(script, "Device_getExtensionSupport", device.handle, name, answer)
    reply = library.run(script, attempt)
    return tuple(each for each, at in zip(extensions, answers, strict=True) if reply.word(at))
