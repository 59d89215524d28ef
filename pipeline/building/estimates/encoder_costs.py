"""What a recipe's encoders take to download and to hold."""

import os
from dataclasses import dataclass

from ....common.limits import WORKING_BYTES
from ....recipes.embeddings import EncoderChoice, SpeakerChoice
from ....recipes.encoders import BUILTIN_ENCODERS, ENCODERS
from ....recipes.schema import Recipe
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
    # The choices that share a worker.
    pools = [{f"embeddings.{kind}": choice for kind, choice in recipe.embeddings.chosen.items()}]
    if (voices := recipe.splits.voices) and voices.encoder and "speaker" in recipe.splits.disjoint:
        pools.append({"splits.voices": SpeakerChoice(encoder=voices.encoder, model=voices.model)})
    costs = [
        EncoderCost(key, choice.encoder, choice.model, _download_bytes(choice), encoder_size(choice).weight_bytes)
        for pool in pools
        for key, choice in pool.items()
    ]
    downloads = {cost.model: cost.download_bytes for cost in costs}.values()
    return EncoderCosts(
        costs,
        None if None in downloads else sum(filter(None, downloads)),
        sum(cost.memory_bytes for cost in costs) + sum(WORKING_BYTES for pool in pools if pool),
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
