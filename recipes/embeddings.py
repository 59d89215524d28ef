"""A recipe's `embeddings`: the encoder of each, and how it is run and stored."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    JsonValue,
    WithJsonSchema,
    model_validator,
)

from ..common.extensions import OUTSIDE_NAME, is_outside
from .encoders import BUILTIN_ENCODERS, ENCODERS, encoder_names
from .fields import Section

Speedup = Literal["compile", "packed_attention"]
# An embedding's name goes into those of tar members, which WebDataset lowers and cuts at dots.
EMBEDDING_NAME = r"[a-z][a-z0-9_]{0,23}"
TAKEN_NAMES = (
    r"noisy|clean|json|positives|negatives|keys?|lengths|metadata|further|to|first|pin_memory|.*_(range|lengths)"
    r"|datasets|loader_state"
)


def _encoder_among(names: Collection[str]) -> Any:
    registry = replace(ENCODERS, ours={name: ENCODERS.ours[name] for name in names})
    either = [{"enum": list(names)}, {"type": "string", "pattern": f"^{OUTSIDE_NAME}$"}]
    return Annotated[str, AfterValidator(registry.check), WithJsonSchema({"anyOf": either})]


AnyEncoder: Any = _encoder_among(BUILTIN_ENCODERS)
FrameEncoder: Any = _encoder_among(encoder_names(gives_frames=True))
VectorEncoder: Any = _encoder_among(encoder_names(gives_frames=False))


class EncoderChoice(Section):
    """Checking one imports nothing."""

    needs_frames: ClassVar[bool | None] = None

    encoder: AnyEncoder
    model: str = Field(default="", description="A Hugging Face id or a folder. Each of our encoders has a default.")
    layer: int | None = Field(default=None, ge=0, strict=True, description="For transformers. By default, its output.")
    settings: dict[str, JsonValue] = Field(default={}, description="For your own encoder: keywords of its `load`.")
    storage: Literal["float32", "float16", "uint8"] = Field(default="float16", description="uint8 is for frames.")
    precision: Literal["native", "fp8"] = Field(default="native", description="fp8 is faster, and changes embeddings.")
    speedups: tuple[Speedup, ...] | None = Field(default=None, description="By default, those that pay on the device.")

    @classmethod
    def recorded(
        cls,
        identity: Mapping[str, Any],
        model: str | None = None,
        trusted: Collection[str] = (),
        how: str = "name it with --trust",
    ) -> "EncoderChoice":
        """What gives again the embeddings of a dataset's or a run's encoder, whose files may have moved to `model`.

        Someone else's class is refused unless it is among `trusted`.
        """
        ENCODERS.find_trusted(name := identity["encoder"], trusted, how)
        settings = identity.get("settings", {})
        arguments, precision = settings.get("arguments", {}), settings.get("precision", "native")
        keys = {"settings": arguments} if is_outside(name) else {"precision": precision, **arguments}
        return EncoderChoice.model_validate(
            {"encoder": name, "model": model or identity["model"], "storage": identity["storage"]} | keys
        )

    @property
    def arguments(self) -> dict[str, Any]:
        return self.settings if self.layer is None else {"layer": self.layer}

    def fault_of_output(self, gives_frames: bool) -> str | None:
        gives = f"{self.encoder} gives {'frames' if gives_frames else 'one vector a clip'}"
        if self.needs_frames not in (None, gives_frames):
            return f"{gives}, which this cannot be. Put it under a name of its own."
        if self.storage == "uint8" and not gives_frames:
            return f"{gives}, and storage: uint8 is for frames. Leave it out."
        return None

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        builtin = BUILTIN_ENCODERS.get(self.encoder)
        asked = {speedup: f"speedups: {speedup}" for speedup in map(str, self.speedups or ())}
        asked |= {"fp8": "precision: fp8"} if self.precision == "fp8" else {}
        asked |= {"layer": "layer"} if self.layer is not None else {}
        for option, key in asked.items():
            if builtin is None or option not in builtin.offers:
                others = " and ".join(name for name, other in BUILTIN_ENCODERS.items() if option in other.offers)
                raise ValueError(f"{key} is for {others}, not {self.encoder}. Leave it out.")
        if builtin:
            if self.settings:
                raise ValueError(f"settings is for an encoder of your own, not {self.encoder}. Leave it out.")
            if fault := self.fault_of_output(builtin.gives_frames):
                raise ValueError(fault)
            object.__setattr__(self, "model", self.model or builtin.default_model)
        return self


class SemanticChoice(EncoderChoice):
    needs_frames = True

    encoder: FrameEncoder = "qwen2-audio"
    storage: Literal["float16", "uint8"] = Field(default="float16", description="uint8 takes about half the bytes.")


class SpeakerChoice(EncoderChoice):
    needs_frames = False

    encoder: VectorEncoder = "campplus"
    storage: Literal["float32"] = "float32"


class Embeddings(Section):
    """Any further name is one more embedding of the noisy input."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, EncoderChoice] = Field(init=False)

    semantic: SemanticChoice | None = SemanticChoice()
    speaker: SpeakerChoice | None = SpeakerChoice()

    @model_validator(mode="before")
    @classmethod
    def _check_names(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for name in (str(name) for name in given if name not in cls.model_fields):
            if meant := get_close_matches(name.lower(), cls.model_fields.keys() - given.keys(), 1, 0.8):
                raise ValueError(f"did you mean {meant[0]}, not {name}? If you want both, give {meant[0]} too.")
            if not re.fullmatch(EMBEDDING_NAME, name):
                raise ValueError(f"{name!r} cannot be a name. Use 1 to 24 of a-z, 0-9 and _, led by a letter.")
            if re.fullmatch(TAKEN_NAMES, name):
                raise ValueError(f"samples have their own use for the name {name}. Choose another.")
        return {name: choice for name, choice in given.items() if choice is not None or name in cls.model_fields}

    @property
    def chosen(self) -> dict[str, EncoderChoice]:
        every = {"semantic": self.semantic, "speaker": self.speaker, **dict(sorted(self.__pydantic_extra__.items()))}
        return {kind: choice for kind, choice in every.items() if choice is not None}
