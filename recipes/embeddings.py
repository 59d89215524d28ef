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
    """A further embedding of each noisy input, stored as `KEY.NAME.npy` and served as `batch.NAME`. Its name has up to
    24 lower-case letters, digits and underscores.
    """

    needs_frames: ClassVar[bool | None] = None

    encoder: AnyEncoder = Field(description="One of the shipped encoders, or your own as `module:Class`.")
    model: str = Field(
        default="", description="The weights, as a Hugging Face id or a folder. Each shipped encoder has a default."
    )
    layer: int | None = Field(
        default=None,
        ge=0,
        strict=True,
        description="For `transformers`, the layer whose output is stored, where 0 is the first layer's input. null "
        "is the model's output.",
    )
    settings: dict[str, JsonValue] = Field(
        default={}, description="For an encoder of your own, the keyword arguments of its `load`."
    )
    storage: Literal["float32", "float16", "uint8"] = Field(
        default="float16",
        description="The type in which it is stored. `uint8` is for frames, and takes about half the bytes of "
        "`float16`.",
    )
    precision: Literal["native", "fp8"] = Field(
        default="native",
        description="`fp8` makes `qwen2-audio` multiply in FP8, which needs a GPU of compute capability 8.9. It gives "
        "other embeddings, so a model that trains on them needs such a GPU to enhance.",
    )
    speedups: tuple[Speedup, ...] | None = Field(
        default=None,
        description="Faster ways to run `qwen2-audio` on a GPU, which change only its rounding. null takes those that "
        "the machine can run, and `[]` takes none. `whisper` can take `compile` too.",
    )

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
    """The embedding of what is said. Its encoder must give frames."""

    needs_frames = True

    encoder: FrameEncoder = "qwen2-audio"
    storage: Literal["float16", "uint8"] = "float16"


class SpeakerChoice(EncoderChoice):
    """The embedding of who speaks. Its encoder must give one vector for a clip."""

    needs_frames = False

    encoder: VectorEncoder = "campplus"
    storage: Literal["float32"] = Field(default="float32", description="The type in which it is stored.")


class Embeddings(Section):
    """The embeddings of each noisy input, by name. Any name beside these two adds one more."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, EncoderChoice] = Field(init=False)

    semantic: SemanticChoice | None = Field(
        default=SemanticChoice(), description="What is said, frame by frame. null stores none."
    )
    speaker: SpeakerChoice | None = Field(
        default=SpeakerChoice(), description="Who speaks, as one vector. null stores none."
    )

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
