"""NNAPI's limits on dynamic temporaries: values of unknown shape that pass between steps."""

from collections.abc import Sequence

from nncli.devices import DeviceInfo
from nncli.errors import OpFailed
from nncli.graph.extraction import Part
from nncli.model import Array, FeatureLevel, Graph, Lifetime, format_shape, level_name
from nncli.ops import Clock
from nncli.ops.families.control_flow import Runner


def within_crossing_limits(run: Runner, device: DeviceInfo, graph: Graph, part: Part) -> Runner:
    """Wraps a driver's step of `graph`, so that it fails wherever it would on Android."""
    received = _dynamic_temporaries(graph, part.inputs)
    produced = _dynamic_temporaries(graph, part.outputs)
    if produced and device.feature_level < FeatureLevel.FL3:
        raise OpFailed(
            f"{device.name} would pass on {next(iter(produced.values()))}, whose shape is unknown "
            f"until run time; that needs {level_name(3)}, but the device has "
            f"{level_name(device.feature_level)}",
            "fix the sizes of the model's inputs",
        )
    if not (received or produced):
        return run

    def refuse_empty(arrays: Sequence[Array | None], names: dict[int, str], way: str) -> None:
        for position, name in names.items():
            if (array := arrays[position]) is not None and not array.size:
                raise OpFailed(
                    f"{name} is {format_shape(array.shape)}, "
                    f"but an empty tensor cannot pass {way} {device.name}",
                    "run the operations that write and read it on one device",
                )

    def checked(inputs: Sequence[Array | None], clock: Clock) -> Sequence[Array]:
        refuse_empty(inputs, received, "to")
        outputs = run(inputs, clock)
        refuse_empty(outputs, produced, "from")
        return outputs

    return checked


def _dynamic_temporaries(graph: Graph, indexes: Sequence[int]) -> dict[int, str]:
    """Finds the temporaries of unknown shape. Maps each one's position in `indexes` to its name."""
    return {
        position: f'"{operand.name}"' if operand.name else "a temporary"
        for position, operand in enumerate(graph.select(indexes))
        if operand.lifetime is Lifetime.TEMPORARY_VARIABLE and operand.dims is None
    }
