"""The driver for a device of a real NNAPI."""

from collections.abc import Sequence

from nncli.devices.blame import DRIVER_LOST, despite_crashes, one_by_one
from nncli.devices.discovery import installed_extensions
from nncli.devices.driver import DeviceInfo, Options, Refusal, UnstatedPerformance
from nncli.devices.probing import Prober
from nncli.devices.remote.compilation import Compilation
from nncli.devices.remote.costs import stated_costs
from nncli.devices.remote.driver import RemoteDriver, Runners
from nncli.devices.remote.library import Device, Library
from nncli.devices.remote.models import ModelCalls, with_an_input
from nncli.devices.remote.script import Attempt, Place, Reply, Script, Stored
from nncli.errors import BadData, UnavailableDevice, warn
from nncli.model import Graph
from nncli.ops import Catalog, Extension


class NnapiDriver(RemoteDriver):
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
        self._prober = Prober(self.accepts, info)

    def supports(self, graph: Graph) -> list[Refusal | None]:
        with self.runners.lock:
            return despite_crashes(self._supports, graph)

    def _supports(self, graph: Graph) -> list[Refusal | None]:
        reply, ((attempt, answers),) = self._ask([graph])
        try:
            self._library.check(reply, attempt)
        except BadData as error:
            if len(graph.operations) > 1:
                return one_by_one(self._supports, graph)
            return [Refusal(f"NNAPI rejects it before the driver is asked: {error}")]
        taken = reply.view(answers, len(graph.operations))
        return self._prober.refusals(graph, list(map(bool, taken)))

    def accepts(self, graphs: Sequence[Graph]) -> list[list[bool]]:
        """The device's own answer for each operation of each graph, in one round trip."""
        with self.runners.lock:
            try:
                reply, questions = self._ask(graphs)
            except DRIVER_LOST as error:
                if middle := len(graphs) // 2:
                    return self.accepts(graphs[:middle]) + self.accepts(graphs[middle:])
                asked = graphs[0].operations
                warn(f"{self.info.name} was asked about a {asked[0].type_name}, and {error}")
                return [[False] * len(asked)]
        return [
            list(map(bool, reply.view(answers, len(graph.operations))))
            for graph, (_, answers) in zip(graphs, questions, strict=True)
        ]

    def _ask(self, graphs: Sequence[Graph]) -> tuple[Reply, list[tuple[Attempt, Place]]]:
        script = self._current_library().runner.script()
        devices = script.put_words([self._device.handle])
        questions = [self._add_question(script, devices, graph) for graph in graphs]
        return self._library.runner.run(script), questions

    def _add_question(self, script: Script, devices: Place, graph: Graph) -> tuple[Attempt, Place]:
        library, answers = self._library, script.returned(len(graph.operations))
        models = ModelCalls(library, script)
        with script.attempt() as attempt:
            model = models.add(with_an_input(graph, self._catalog)[0])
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
