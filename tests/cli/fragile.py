"""A plug-in driver that crashes or hangs on certain inputs."""

import ctypes
import time

from nncli.devices import DeviceInfo, Interpreter, discovery

CRASH, HANG = 101, 102  # as the first element of the first input


class Fragile(Interpreter):
    def run(self, inputs, clock):
        if inputs[0].flat[0] == CRASH:
            ctypes.string_at(0)
        if inputs[0].flat[0] == HANG:
            time.sleep(60)
        return super().run(inputs, clock)


class FragileDriver:
    info = DeviceInfo("fragile")

    def supports(self, graph):
        return [None] * len(graph.operations)

    def prepare(self, graph, options):
        return Fragile(graph, options)


def install(folder, monkeypatch):
    """Makes it a device for worker processes, which inherit the import path."""
    metadata = folder / "site" / "fragile-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: fragile\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[nncli.drivers]\nfragile={__name__}:FragileDriver")
    monkeypatch.syspath_prepend(metadata.parent)
    monkeypatch.setattr(discovery, "plug_ins", discovery.plug_ins.__wrapped__)  # without its cache
