"""The fullband training data of the fifth DNS Challenge (ICASSP 2023), headset track."""

from string import ascii_lowercase
from typing import Literal

from ..base import Listing
from .catalogue import GB, Archive, Catalogue, Subset
from .dns2020 import TEST_NOISES
from .dns_training import LICENCE, LISTERS, NOTICE
from .source import Located, PublicSource
from .vctk import VOICEBANK_TEST_SPEAKERS, list_vctk

URL = "https://dnschallengepublic.blob.core.windows.net/dns5archive/V5_training_dataset"
# 62 GB in all. How that is shared out is not published.
NOISE = tuple(
    Archive(f"{URL}/noise_fullband/datasets_fullband.noise_fullband.{name}.tar.bz2", 62 * GB // 9)
    for name in (*(f"audioset_00{number}" for number in range(7)), "freesound_000", "freesound_001")
)
RIRS = Archive(f"{URL}/datasets_fullband.impulse_responses_000.tar.bz2", 6 * GB)


def _speech(
    folder: str, size_gb: float, num_pieces: int = 0, is_default: bool = False, may_end_early: bool = False
) -> Subset:
    pieces = tuple(f".parta{letter}" for letter in ascii_lowercase[:num_pieces]) or ("",)
    archive = Archive(
        f"{URL}/Track1_Headset/{folder}.tgz", round(size_gb * GB), pieces=pieces, may_end_early=may_end_early
    )
    return Subset("speech", folder, (archive,), is_default=is_default)


class Dns5Source(PublicSource):
    """The 48 kHz training data of the fifth DNS Challenge, grouped and held out as that of `dns2021` is. Its `vctk` has
    VCTK's groups, of which p232 and p257 are never mixed. Its French and German cannot be downloaded whole. Its speech
    is published in pieces, which `noisemill download` joins.
    """

    catalogue = Catalogue(
        "DNS5",
        (
            "mnt/dnsv5/clean/read_speech/book_00000_chp_0009_reader_06709_3_seg_2.wav",
            "datasets_fullband/noise_fullband/door_Freesound_validated_204489_49.wav",
            "datasets_fullband/impulse_responses/SLR26/*/smallroom/Room001/Room001-00001.wav",
        ),
        {
            "read_speech": _speech("read_speech", 131, 21, is_default=True, may_end_early=True),
            "vctk": _speech("vctk_wav48_silence_trimmed", 29, 3),
            "emotional_speech": _speech("emotional_speech", 2.6),
            "singing_voice": _speech("VocalSet_48kHz_mono", 1),
            "french_speech": Subset("speech", "french_speech|french_data", is_default=False),
            "german_speech": Subset("speech", "german_speech", is_default=False),
            "italian_speech": _speech("italian_speech", 45, 4),
            "russian_speech": _speech("russian_speech", 13),
            "spanish_speech": _speech("spanish_speech", 70, 7),
            "noise": Subset("noise", "noise_fullband", NOISE),
            "impulse_responses": Subset("rir", "impulse_responses", (RIRS,)),
        },
        notice=NOTICE,
        manual_steps=(
            "Pieces of the French and German archives are missing from Microsoft's server, so neither can be had "
            "whole. DNS 2021 has both languages at 16 kHz: `noisemill download dns2021:french_data,german_speech`. "
            "If you have DNS5's from elsewhere, put them in {folder}."
        ),
    )
    role: Literal["speech", "noise", "rir"]
    path: str = "dns5"
    licence: str | None = LICENCE

    def _reserved(self) -> set[str]:
        if self.role == "noise":
            return set(TEST_NOISES)
        return set(VOICEBANK_TEST_SPEAKERS) if "vctk" in self.chosen else set()

    def _list(self, subset: Located, listing: Listing) -> None:
        if subset.name == "vctk":
            list_vctk(subset, listing)
        else:
            LISTERS[self.role](subset, listing)
