"""What a recipe's encoders take to download and to hold."""

import os
from dataclasses import dataclass

from ....common.limits import WORKING_BYTES
from ....recipes.embeddings import EncoderChoice
from ....recipes.encoders import BUILTIN_ENCODERS, ENCODERS
from ....recipes.schema import Recipe
from ..sources.embedded_voices import VOICES_KIND, voice_choices
from .size import encoder_size


@dataclass(frozen=True)
class EncoderCost:
    key: str  # In the recipe.
    encoder: str
    model: str
    download_bytes: int | None  # Into an empty cache. None if the hub does not say.
    memory_bytes: int  # Of its weights.


@dataclass(frozen=True)
class EncoderCosts:
    encoders: list[EncoderCost]
    download_bytes: int | None  # A model that two encoders share counts once.
    memory_bytes: int  # For one copy of each, with room to work.


def estimate_encoders(recipe: Recipe) -> EncoderCosts:
    choices = recipe.embeddings.chosen | voice_choices(recipe)
    costs = [
        EncoderCost(
            kind if kind == VOICES_KIND else f"embeddings.{kind}",
            choice.encoder,
            choice.model,
            _download_bytes(choice),
            encoder_size(choice).weight_bytes,
        )
        for kind, choice in choices.items()
    ]
    downloads = {cost.model: cost.download_bytes for cost in costs}.values()
    return EncoderCosts(
        costs,
        None if None in downloads else sum(filter(None, downloads)),
        sum(cost.memory_bytes for cost in costs) + WORKING_BYTES * bool(costs),
    )


def _download_bytes(choice: EncoderChoice) -> int | None:
    if not choice.model or os.path.isabs(choice.model):
        return 0
    if (shipped := BUILTIN_ENCODERS.get(choice.encoder)) and choice.model == shipped.default_model:
        return shipped.default_download_bytes
    encoder = ENCODERS.find(choice.encoder)
    try:
        return encoder.download_bytes(choice.model)
    except Exception:  # The hub's client has many kinds. A model that is cached builds without the hub.
        return None
