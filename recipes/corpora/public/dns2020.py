"""The test sets of the first DNS Challenge (Interspeech 2020)."""

from typing import Literal

from ..base import Listing
from .catalogue import Catalogue, Subset
from .dns_test_sets import list_test_set
from .source import Located, PublicSource

# What the 150 synthetic clips' noise was cut from. DNS's training noise holds 22 of these, though its README denies it.
FREESOUND_IDS = """
19980 21983 25887 51165 56236 56903 62635 69005 73622 74675 83867 83878 83885 84241 97396 105003 109303 110381 112296
119791 121947 125964 128120 130501 130975 138283 147808 151977 154380 154783 159347 166453 166489 181130 188218 194994
195835 196127 208030 213280 213909 235366 237324 246507 248091 262591 264157 273194 320289 324086 336530 344887 353640
361414 371242 379760 388017 389769 400385 400403 407022 407027 413745 416648 416649 416650 416655 416657 416664 416669
416671 416672 416680 423299 426874 431472 445523 460549
"""
YOUTUBE_IDS = """
-ozcHS8vKhU 0kuIP7fLNpM 11vO87xkSo8 3Wjw0nadnM4 4AGxmFdExYc 8TQfuL-u2rA 9wJqCdp5PKw BVu4HrPCEXM CnLQFM08y1U DMTAv9mw_x8
G3hs6PFniM0 GvaTLOWuCK8 LU2DK53Oud4 SjEWn2DhLDs TgjQN698XU8 UhNx_8XfBZU Unt_WsHPhfA V8eEFcWaqoI Vi5bENnLJPs XrrtrRz1A2Q
amMeH4u6AO4 atRfc2R9SdU bhxP0WJ17ko d11XSGiWtd0 ilTSWXPYT2U lJoaywrZPsU oDyn0_Ti63Q pa_kcBIPQJM s8-7-XXSGvQ uOZZEV1IcDI
yrucOeXHbs0
"""
TEST_NOISES = frozenset(
    [f"freesound:{sound}" for sound in FREESOUND_IDS.split()] + [f"youtube:{video}" for video in YOUTUBE_IDS.split()]
)
TEST_SETS = {
    "no_reverb": "dns2020-no-reverb",
    "with_reverb": "dns2020-with-reverb",
    "real_recordings": "dns2020-real",
    "blind_test_set": "dns2020-blind",
}
LICENCE = "By origin: PTDB-TUG ODbL, AudioSet CC BY 4.0 (labels only), Freesound CC0, Microsoft's recordings"


class Dns2020Source(PublicSource):
    """The test sets of the first DNS Challenge, which must be fetched by hand. They become the splits
    `dns2020-no-reverb` and `dns2020-with-reverb`, whose references are dry and reverberant, and `dns2020-real` and
    `dns2020-blind`, which have none. The recordings that their noise was cut from are kept out of mixing.
    """

    catalogue = Catalogue(
        "The DNS 2020 test set",
        (
            "test_set/synthetic/no_reverb/noisy/clnsp17_birds_413745_3_snr2_tl-23_fileid_44.wav",
            "test_set/synthetic/no_reverb/clean/clean_fileid_44.wav, and with_reverb likewise",
            "test_set/real_recordings/ms_realrec_headset_cafe_spk3_2.wav",
        ),
        {name: Subset("pairs", name, is_default=name != "blind_test_set") for name in TEST_SETS},
        manual_steps=(
            "Its archive holds stubs; the audio is in Git LFS. With git-lfs installed, run:\n"
            "  GIT_LFS_SKIP_SMUDGE=1 git clone --depth 1 --branch interspeech2020/master "
            "https://github.com/microsoft/DNS-Challenge {folder}\n"
            "  git -C {folder} lfs pull --include datasets/test_set,datasets/blind_test_set"
        ),
    )
    role: Literal["pairs"]
    path: str = "dns2020"
    licence: str | None = LICENCE

    def _reserved(self) -> set[str]:
        return set(TEST_NOISES)

    def _list(self, subset: Located, listing: Listing) -> None:
        list_test_set(subset, listing, TEST_SETS[subset.name], "en")
