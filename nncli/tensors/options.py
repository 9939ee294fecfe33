"""What a user can say about how tensor files are read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from nncli import limits
from nncli.model import Operand, OperandType
from nncli.tensors.described import TensorMetadata
from nncli.tensors.preprocessing import Preprocessing

FARTHEST_STD = 16  # the factor by which metadata may differ from an integer input's own scale


class Values(StrEnum):
    """What the numbers given for a quantized tensor mean."""

    AUTO = "auto"  # integers are stored values, floats are real ones
    STORED = "stored"
    REAL = "real"


class Resize(StrEnum):
    AUTO = "auto"  # letterbox if the model was trained so, and otherwise stretch
    STRETCH = "stretch"
    CROP = "crop"  # keeps the aspect ratio, and the middle of the image
    LETTERBOX = "letterbox"  # keeps the aspect ratio, and the whole image between grey bars
    NONE = "none"


class ImageLayout(StrEnum):
    AUTO = "auto"
    NHWC = "nhwc"
    NCHW = "nchw"


@dataclass(frozen=True)
class ReadOptions:
    values: Values = Values.AUTO
    resize: Resize = Resize.AUTO
    layout: ImageLayout = ImageLayout.AUTO
    # With either, a pixel's real value is (pixel − mean) / std. One number, or one per channel.
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False
    max_memory: int = limits.WORKING_MEMORY
    sample_rate: int | None = None  # that a sound clip is resampled to
    # A clip that is longer than its input gets a first axis of windows, `hop` samples apart.
    whole_clips: bool = False
    hop: int | None = None
    metadata: Mapping[str, TensorMetadata] = field(default_factory=dict)  # by the input's name
    recorded: Mapping[str, Preprocessing] = field(default_factory=dict)  # likewise

    def described(self, name: str) -> TensorMetadata:
        return self.metadata.get(name, TensorMetadata())

    def resizing(self, name: str) -> Resize:
        if self.resize != Resize.AUTO:
            return self.resize
        return Resize.LETTERBOX if self.described(name).is_letterboxed else Resize.STRETCH

    def preprocessing(self, name: str, operand: Operand) -> Preprocessing:
        """What is done to an image for this input: the flags, or else what the model asks for."""
        flags = Preprocessing(self.mean, self.std, self.bgr)
        own = self.recorded.get(name)
        if own and own.is_inside:  # a flag that the model already holds must not apply twice
            is_held = flags.spelled_out(operand)[:2] == own.spelled_out(operand)[:2]
            return (Preprocessing() if is_held else flags)._replace(bgr=self.bgr and not own.bgr)
        if flags.normalizes:
            return flags
        if own:
            return own._replace(bgr=own.bgr or self.bgr)
        described = self.described(name)
        wanted = flags._replace(mean=described.mean, std=described.std)
        return wanted if wanted.normalizes and _suits(wanted, operand) else flags


def _suits(wanted: Preprocessing, operand: Operand) -> bool:
    """TFLite's libraries give an integer input plain pixels, and so overlook a std that is not its.

    Such metadata is common: std 1 for an input from −1 to 1, or 127.5 for one from 0 to 255.
    """
    stds = wanted.spelled_out(operand).std
    if operand.type in (OperandType.TENSOR_FLOAT32, OperandType.TENSOR_FLOAT16):
        return all(stds)
    (usual,) = Preprocessing().spelled_out(operand).std
    return all(usual / FARTHEST_STD < abs(std) < usual * FARTHEST_STD for std in stds)


DEFAULTS = ReadOptions()
