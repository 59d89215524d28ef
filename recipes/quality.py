"""The recipe's `quality`: the limits that a clean target must keep."""

from pydantic import Field

from .fields import Section


class Quality(Section):
    """The limits that each segment of speech must keep, and so must the clean side of a training pair. A limit of null
    is not applied. A long recording loses only its bad segments.
    """

    min_speech_share: float | None = Field(
        default=0.25, ge=0, le=1, description="The least share of a segment's audible time that must be speech."
    )
    min_bandwidth_share: float | None = Field(
        default=0.7,
        ge=0,
        le=1,
        description="The least `bandwidth_hz`, as a share of half the file's sample rate or the dataset's, whichever "
        "is lower. So a telephone call passes if it is stored at 8 kHz, and not at 16 kHz.",
    )
    max_clipped_share: float | None = Field(
        default=0.0005,
        ge=0,
        le=1,
        description="The greatest share of a segment's samples that may pile up at its extremes.",
    )
    min_snr_db: float | None = Field(
        default=15.0,
        description="The least `estimated_snr_db`, which runs from -20 to 40. A second talker and echoes count as "
        "speech.",
    )
    max_overlap_share: float | None = Field(
        default=0.5,
        ge=0,
        le=1,
        description="The greatest share of a segment's speech in which two people may speak at once.",
    )
    min_c50_db: float | None = Field(
        default=10.0,
        description="The least `c50_db`, the room's clarity, which runs from -5 to 30. A hall gives under 5.",
    )
    keep_speech_in_noise: bool = Field(
        default=False,
        description="Whether to keep the stretches of noise files that hold clear speech. By default they are cut out.",
    )
    dnsmos: bool = Field(
        default=False,
        description="Whether to measure `dnsmos_sig`, `dnsmos_bak` and `dnsmos_ovrl` too. That needs the extra "
        "`evaluate`, and is far slower than the rest of the screen.",
    )
    min_dnsmos: float | None = Field(
        default=None, ge=1, le=5, description="The least `dnsmos_ovrl`. A value turns `dnsmos` on."
    )
    max_screened_share: float = Field(
        default=0.5,
        ge=0,
        le=1,
        description="The build stops if the screen would take more than this share of a source's duration.",
    )

    @property
    def needs_dnsmos(self) -> bool:
        return self.dnsmos or self.min_dnsmos is not None
