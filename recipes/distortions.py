"""The keys under `mix.distortions`. Each kind's class says which keys it takes."""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    SerializerFunctionWrapHandler,
    create_model,
    model_serializer,
    model_validator,
)

from ..common.errors import UserError
from ..common.extensions import OUTSIDE_NAME, Registry, is_outside
from .fields import Section

DISTORTIONS = Registry(
    "distortion",
    "noisemill.pipeline.samples.distorting:Distortion",
    {  # In the order of a signal chain.
        "wind": "noisemill.pipeline.samples.wind:Wind",
        "equalisation": "noisemill.pipeline.samples.distortions:Equalisation",
        "clipping": "noisemill.pipeline.samples.distortions:Clipping",
        "audiomentations": "noisemill.pipeline.samples.transforms:Transform",
        "band_limit": "noisemill.pipeline.samples.distortions:BandLimit",
        "codec": "noisemill.pipeline.samples.distortions:Codec",
        "packet_loss": "noisemill.pipeline.samples.distortions:PacketLoss",
    },
)
RECORD_BYTES = 85
MOST_LISTED = 64


class DistortionKeys(Section):
    probability: float = Field(default=0.3, ge=0, le=1, description="The share of inputs that get this distortion.")

    @property
    def variant(self) -> str:
        """What tells it from the other entries, for a kind that takes a list."""
        return ""

    def record_bytes(self, seconds: float) -> float:
        """About how much JSON it adds to an input of this length, for the size estimate."""
        return RECORD_BYTES


class Selection(Section):
    order: Literal["random", "chain"] = Field(
        default="random",
        description="The order in which an input's distortions are applied. `chain` is your own by name, and then "
        f"{', '.join(DISTORTIONS.ours)}.",
    )
    at_most: int | None = Field(
        default=None,
        ge=0,
        description="The most distortions for one input. If more are drawn, so many are kept at random. null is no "
        "limit.",
    )


class Distortions(Selection):
    """What is done to the input after mixing. A kind is off unless it is named, and `{}` gives it its defaults. Name a
    kind of your own as `module:Class`. Targets, clean samples and provided pairs are never distorted.
    """

    model_config = ConfigDict(extra="allow")  # The kinds, once checked.

    @model_validator(mode="before")
    @classmethod
    def _check_kinds(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        outside = sorted(name for name in given if isinstance(name, str) and is_outside(name))
        try:
            checked = _section_of((*outside, *DISTORTIONS.ours)).model_validate(given)
        except UserError as error:
            raise ValueError(str(error)) from error
        return {name: value for name, value in checked if name in given}

    @model_serializer(mode="wrap")
    def _kinds_first(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        given = sorted(serialise(self).items(), key=lambda item: item[0] in Selection.model_fields)
        return {key: value for key, value in given if value is not None}

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        ours = handler(_section_of(tuple(DISTORTIONS.ours)).__pydantic_core_schema__)
        handler.resolve_ref_schema(ours)["patternProperties"] = {f"^{OUTSIDE_NAME}$": {"type": ["object", "array"]}}
        return ours

    @property
    def kinds(self) -> dict[str, Any]:
        """The keys of each kind that is named, in the order of a signal chain."""
        return self.model_extra or {}

    @property
    def chosen(self) -> dict[str, tuple[DistortionKeys, ...]]:
        """The entries of each kind that is on."""
        listed = {kind: keys if isinstance(keys, tuple) else (keys,) for kind, keys in self.kinds.items()}
        return {kind: entries for kind, entries in listed.items() if any(keys.probability for keys in entries)}

    def record_bytes(self, seconds: float) -> float:
        """The mean for an input of this length."""
        return sum(
            keys.probability * keys.record_bytes(seconds) for entries in self.chosen.values() for keys in entries
        )


@cache
def _section_of(kinds: tuple[str, ...]) -> type[BaseModel]:
    fields: dict[str, Any] = {
        # A factory, so that the JSON Schema does not offer null as the default.
        kind: (_keys_of(kind), Field(default_factory=lambda: None, description=_summary_of(kind)))
        for kind in kinds
    }
    return create_model("DistortionKinds", __base__=Selection, __doc__=Distortions.__doc__, **fields)


def _summary_of(kind: str) -> str:
    """The first sentence of the docstring of its keys."""
    return "".join(" ".join((DISTORTIONS.find(kind).Keys.__doc__ or "").split()).partition(".")[:2])


def _keys_of(kind: str) -> Any:
    distortion = DISTORTIONS.find(kind)
    if not (isinstance(keys := distortion.Keys, type) and issubclass(keys, DistortionKeys)):
        raise UserError(f"The Keys of the distortion {kind} must be a subclass of {__name__}.DistortionKeys.")
    if distortion.takes_list:
        return Annotated[tuple[keys, ...], Field(max_length=MOST_LISTED)]  # type: ignore[valid-type]
    return Annotated[keys, BeforeValidator(_refuse_bare_kind)]


def _refuse_bare_kind(value: Any) -> Any:
    if value is None:  # A key with nothing after it could mean on as well as off.
        raise ValueError("is empty. For its defaults, write {}. To turn it off, write {probability: 0}.")
    return value
