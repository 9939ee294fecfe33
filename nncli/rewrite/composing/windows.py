"""A window over any number of axes. One over a single axis is one over an image of one row."""

from typing import Any, NamedTuple

from nncli.model.extents import is_fixed

Pads = list[tuple[int, int]]  # before and after, for each spatial axis


def named_pads(pads: Pads) -> dict[str, int]:
    (top, bottom), (left, right) = [(0, 0), *pads][-2:]
    return {"pad_left": left, "pad_right": right, "pad_top": top, "pad_bottom": bottom}


def named_pair(name: str, values: list[int]) -> dict[str, Any]:
    height, width = [1, *values][-2:]
    return {f"{name}_h": height, f"{name}_w": width}


class Window(NamedTuple):
    spans: list[int]
    strides: list[int]
    dilations: list[int]
    pads: Pads  # formulas, if they depend on open extents
    is_same: bool = False  # the pads are those of NNAPI's SAME, which puts the odd one at the end

    @property
    def has_fixed_pads(self) -> bool:
        return all(is_fixed(*pair) for pair in self.pads)

    @property
    def can_pad(self) -> bool:
        """Whether a convolution can add the pads itself."""
        if not self.has_fixed_pads:
            return self.is_same
        return all(max(pads) < span for pads, span in zip(self.pads, self.spans, strict=True))

    def unpadded(self) -> "Window":
        return self._replace(pads=[(0, 0)] * len(self.spans), is_same=False)

    def arguments(self) -> dict[str, Any]:
        """Open pads become NNAPI's SAME."""
        padding = named_pads(self.pads) if self.has_fixed_pads else {"padding": "SAME"}
        return {**padding, **named_pair("stride", self.strides)}

    def convolution(self, units: int, inputs: int, groups: int) -> tuple[str, dict[str, Any]]:
        """The operation and its arguments, for groups that each read `inputs` channels."""
        dilated = self.arguments() | named_pair("dilation", self.dilations)
        if groups == 1:
            return "CONV_2D", dilated
        if groups > 1 and inputs == 1:
            return "DEPTHWISE_CONV_2D", dilated | {"depth_multiplier": units // groups}
        return "GROUPED_CONV_2D", self.arguments() | {"groups": groups}
