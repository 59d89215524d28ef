"""The keys of `splits.voices`."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from .encoders import BUILTIN_ENCODERS, encoder_names
from .fields import Section

VoiceEncoder: Any = Literal[tuple(encoder_names(gives_frames=False))]


class VoiceKeys(Section):
    encoder: VoiceEncoder | None = Field(default=None, description="By default, a measure that needs no weights.")
    model: str = Field(default="", description="A Hugging Face id or a folder. Each encoder has a default.")

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        if self.encoder:
            object.__setattr__(self, "model", self.model or BUILTIN_ENCODERS[self.encoder].default_model)
        elif self.model:
            raise ValueError("model needs an encoder to load it. Add one, as in {encoder: campplus, model: ...}.")
        return self
