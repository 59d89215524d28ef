"""The recipe's `quality`: the limits that a clean target must keep."""

from pydantic import Field

from .fields import Section


class Quality(Section):
    """A limit of null is not applied."""

    min_speech_share: float | None = Field(default=0.25, ge=0, le=1, description="Below it, a segment is not speech.")
    min_bandwidth_share: float | None = Field(
        default=0.7, ge=0, le=1, description="Of half the lower of the file's sample rate and the dataset's."
    )
    max_clipped_share: float | None = Field(default=0.0005, ge=0, le=1, description="Of a segment's samples.")
    min_snr_db: float | None = Field(default=16.0, description="The least estimated_snr_db.")
    max_overlap_share: float | None = Field(
        default=0.5, ge=0, le=1, description="Of a segment's speech, the share in which two people speak."
    )
    min_c50_db: float | None = Field(default=10.0, description="The least c50_db. Reverberation lowers it.")
    keep_speech_in_noise: bool = Field(default=False, description="Mix the clear speech of noise files too.")
    dnsmos: bool = Field(default=False, description="Measure DNSMOS too, which takes far longer than the rest.")
    min_dnsmos: float | None = Field(default=None, ge=1, le=5, description="The least dnsmos_ovrl. It turns dnsmos on.")
    max_screened_share: float = Field(default=0.5, ge=0, le=1, description="Of a source. More stops the build.")

    @property
    def needs_dnsmos(self) -> bool:
        return self.dnsmos or self.min_dnsmos is not None
