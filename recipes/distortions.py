"""The keys under `mix.distortions`. The default ranges are the URGENT challenge's, where it has one."""

from statistics import fmean
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, SerializerFunctionWrapHandler, field_validator, model_serializer
from pydantic.json_schema import SkipJsonSchema

from .fields import Choices, Distribution, Section, values_of, whole_numbers, within

Resampler = Literal["soxr_hq", "soxr_lq", "polyphase", "fft"]
CodecFormat = Literal["mp3", "vorbis", "opus", "gsm", "mulaw"]
RECORD_BYTES, BAND_BYTES, BURST_BYTES = 85, 65, 16


class DistortionKeys(Section):
    probability: float = Field(default=0.3, ge=0, le=1, description="The share of inputs that get it.")

    def record_bytes(self, seconds: float) -> float:
        """About how much JSON it adds to an input of this length, for the size estimate."""
        return RECORD_BYTES


class EqualisationKeys(DistortionKeys):
    """Bell curves over log frequency, at zero phase and unchanged power."""

    bands: Annotated[Distribution, within(1, 32), AfterValidator(whole_numbers)] = (1, 5)
    gain_db: Annotated[Distribution, within(-40, 40)] = (-12.0, 12.0)
    width_octaves: Annotated[Distribution, within(0.1, 10)] = (0.5, 2.0)

    def record_bytes(self, seconds: float) -> float:
        return RECORD_BYTES + fmean(values_of(self.bands)) * BAND_BYTES


class ClippingKeys(DistortionKeys):
    """Hard limits at two quantiles of the input's samples."""

    lower_quantile: Annotated[Distribution, within(0, 0.45)] = (0.0, 0.1)
    upper_quantile: Annotated[Distribution, within(0.55, 1)] = (0.9, 1.0)


class BandLimitKeys(DistortionKeys):
    """Resampling to twice the bandwidth and back. Only bandwidths under half the sample rate are drawn."""

    bandwidth_hz: Annotated[Distribution, within(500, 96_000)] = Choices(
        choices=(4000, 8000, 11_025, 12_000, 16_000, 22_050)
    )
    resamplers: tuple[Resampler, ...] = Field(default=("soxr_hq", "soxr_lq", "polyphase", "fft"), min_length=1)


class CodecKeys(DistortionKeys):
    """Encoding and decoding."""

    formats: tuple[CodecFormat, ...] = Field(default=("mp3", "vorbis", "opus"), min_length=1)
    quality: Annotated[Distribution, within(0, 1)] = Field(default=(0.0, 1.0), description="0 is the worst.")


class PacketLossKeys(DistortionKeys):
    """Bursts of packets that are set to zero."""

    rate: Annotated[Distribution, within(0.001, 0.5)] = Field(default=(0.05, 0.25), description="The share lost.")
    packet_ms: Annotated[Distribution, within(1, 50)] = (20.0, 20.0)
    max_burst: int = Field(default=10, ge=1, le=1000, description="In packets.")

    def record_bytes(self, seconds: float) -> float:
        lost_packets = seconds * 1000 / fmean(values_of(self.packet_ms)) * fmean(values_of(self.rate))
        return RECORD_BYTES + lost_packets / fmean((1, self.max_burst)) * BURST_BYTES


class Distortions(Section):
    """What is done to the input after mixing. A kind is off unless it is named; `{}` gives it its defaults."""

    equalisation: EqualisationKeys | SkipJsonSchema[None] = None
    clipping: ClippingKeys | SkipJsonSchema[None] = None
    band_limit: BandLimitKeys | SkipJsonSchema[None] = None
    codec: CodecKeys | SkipJsonSchema[None] = None
    packet_loss: PacketLossKeys | SkipJsonSchema[None] = None
    order: Literal["random", "chain"] = Field(
        default="random", description="chain is equalisation, clipping, band_limit, codec, packet_loss."
    )
    at_most: int | None = Field(default=None, ge=0, description="Of those drawn for an input, so many are kept.")

    @field_validator("equalisation", "clipping", "band_limit", "codec", "packet_loss", mode="before")
    @classmethod
    def _refuse_bare_kind(cls, value: Any) -> Any:
        if value is None:  # A key with nothing after it could mean on as well as off.
            raise ValueError("is empty. For its defaults, write {}. To turn it off, write {probability: 0}.")
        return value

    @model_serializer(mode="wrap")
    def _without_absent_keys(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialise(self).items() if value is not None}

    @property
    def chosen(self) -> dict[str, DistortionKeys]:
        """In the order of a signal chain."""
        return {kind: keys for kind, keys in self if isinstance(keys, DistortionKeys) and keys.probability}

    def record_bytes(self, seconds: float) -> float:
        """The mean for an input of this length."""
        return sum(keys.probability * keys.record_bytes(seconds) for keys in self.chosen.values())
