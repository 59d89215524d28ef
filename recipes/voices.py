"""The keys of `splits.voices`."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from .embeddings import SpeakerChoice
from .encoders import BUILTIN_ENCODERS, encoder_names
from .fields import Section

VoiceEncoderName: Any = Literal[tuple(encoder_names(gives_frames=False))]
RECOGNISING_PEOPLE = ("campplus", "ecapa")


class VoiceKeys(Section):
    """Speakers whose voices are alike may be one person, so they are tied and share a split."""

    encoder: VoiceEncoderName | None = Field(
        default=None,
        description="The encoder that compares voices. null compares their spectra, and needs no weights. If the key "
        "is left out, the recipe's speaker encoder is used where that is `campplus` or `ecapa`.",
    )
    model: str = Field(
        default="", description="The encoder's weights, as a Hugging Face id or a folder. Each encoder has a default."
    )
    screen: bool = Field(
        default=True,
        description="Whether `campplus` or `ecapa` leaves out segments that are not their group's main voice. Turn it "
        "off for whispers and shouts, or to save time, since the encoder then hears only 16 segments of "
        "each speaker.",
    )

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        if self.encoder:
            object.__setattr__(self, "model", self.model or BUILTIN_ENCODERS[self.encoder].default_model)
        elif self.model:
            raise ValueError("model needs an encoder to load it. Add one, as in {encoder: campplus, model: ...}.")
        return self

    @property
    def states_encoder(self) -> bool:
        return "encoder" in self.model_fields_set

    def following(self, speaker: SpeakerChoice | None) -> Self:
        """With the recipe's speaker encoder as its default, which still counts as not stated."""
        if self.states_encoder:
            return self
        encoder, model = (
            (speaker.encoder, speaker.model) if speaker and speaker.encoder in RECOGNISING_PEOPLE else (None, "")
        )
        return self.model_construct(self.model_fields_set, encoder=encoder, model=model, screen=self.screen)
