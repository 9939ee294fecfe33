"""Making an input take plain pixels, and recording that in the model."""

from nncli.errors import BadData
from nncli.model import Model
from nncli.rewrite.edges import Normalization, PixelModel, with_pixel_input
from nncli.tensors import ImageLayout, ReadOptions
from nncli.tensors.images import refuse_fractions
from nncli.tensors.metadata import without_normalization
from nncli.tensors.preprocessing import Preprocessing, recorded, with_record


class NoNormalization(BadData):
    """Neither the user nor the model says which values an image input takes."""


def with_pixels(model: Model, name: str, reading: ReadOptions) -> PixelModel:
    """Without a mean and a std, those in the model's metadata are used."""
    known = model.main.input_aliases.get(name, name)
    if recorded(model).get(known, Preprocessing()).is_inside:
        raise BadData(f'input "{name}" already takes pixels')
    is_input = known in model.inputs
    given = reading.preprocessing(known, model.inputs[known]) if is_input else Preprocessing()
    if is_input and not given.normalizes:
        raise NoNormalization(
            f'input "{name}" needs a mean or a std', "if the model takes 0 to 1, give std=255"
        )
    layout = None if reading.layout is ImageLayout.AUTO else reading.layout is ImageLayout.NCHW
    normalization = Normalization(given.mean or [0], given.std or [1], layout, given.bgr)
    made = with_pixel_input(model, name, normalization)
    refuse_fractions(made.mean, made.std)
    model = made.model if made.is_built_in else without_normalization(made.model, made.position)
    return made._replace(model=with_record(model, {known: given._replace(is_inside=True)}))
