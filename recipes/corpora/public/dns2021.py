"""The wideband data of the two DNS Challenges of 2021 (ICASSP and Interspeech), and their test sets."""

from ..base import Listing, Role
from .catalogue import GB, Archive, Catalogue, Subset
from .dns2020 import TEST_NOISES
from .dns_test_sets import list_test_set
from .dns_training import LICENCE, LISTERS, NOTICE
from .source import Located, PublicSource

# About 1,900 clips of 10 s.
BLIND = Archive(
    "https://dnschallengepublic.blob.core.windows.net/dns3archive/V2_V3_Challenge_Combined_Blindset.zip", 700_000_000
)
TEST_SETS = {
    "dev_testset": "dns2021-dev",
    "blind_testset": "dns2021-blind",
    "icassp_blind_testset": "dns2021-icassp-blind",
    "icassp_dev_track_1": "dns2021-icassp-track-1",
    "icassp_dev_track_2": "dns2021-icassp-track-2",
}


def _subset(role: Role, folder: str, size_gb: float, is_default: bool = False) -> tuple[str, Subset]:
    name = f"datasets.{'clean.' if role == 'speech' else ''}{folder}.tar.bz2"
    archive = Archive(f"https://dns3public.blob.core.windows.net/dns3archive/datasets/{name}", round(size_gb * GB))
    # The later git branches add `_wideband` to some folders' names.
    return folder, Subset(role, f"{folder}(?:_wideband)?", (archive,), is_default=is_default)


class Dns2021Source(PublicSource):
    """The 16 kHz data of the DNS Challenges of 2021, without transcripts. Groups follow each file's origin, as in
    `dns-reader:06709`, `aishell:S0002`, `youtube:ID`, `freesound:ID` and SLR26's and SLR28's rooms. A subset with any
    unknown speaker goes to training whole, and the noise of DNS 2020's test set is never mixed.

    The subsets of pairs become the splits `dns2021-dev`, `dns2021-blind`, `dns2021-icassp-blind`,
    `dns2021-icassp-track-1` and `dns2021-icassp-track-2`. Only the last two have references, and their real recordings
    go to splits that end in `-real`. Track 2's speakers are VCTK's, so it keeps nearly all of VCTK out of mixing.
    """

    catalogue = Catalogue(
        "DNS 2021",
        (
            "datasets/clean/read_speech/book_00000_chp_0009_reader_06709_0.wav",
            "datasets/clean/mandarin_speech/slr33_aishell/S0002/BAC009S0002W0122.wav",
            "datasets/noise/door_Freesound_validated_204489_49.wav",
            "datasets/impulse_responses/SLR26/simulated_rirs_16k/smallroom/Room001/Room001-00001.wav",
            "datasets/dev_testset/ms_realrec_english_headset_A72LC42LU78IP_typing_near_fileid_7.wav",
            "noisy_blind_testset_v3_challenge_withSNR_16k/*.wav, for the subset blind_testset",
        ),
        dict(
            [
                _subset("speech", "read_speech", 65, is_default=True),
                _subset("speech", "mandarin_speech", 22, is_default=True),
                _subset("speech", "emotional_speech", 0.42),
                _subset("speech", "singing_voice", 1),
                _subset("speech", "french_data", 22),
                _subset("speech", "german_speech", 71),
                _subset("speech", "italian_speech", 15),
                _subset("speech", "russian_speech", 5.5),
                _subset("speech", "spanish_speech", 18),
                _subset("noise", "noise", 21, is_default=True),
                _subset("rir", "impulse_responses", 4.6, is_default=True),
                _subset("pairs", "dev_testset", 0.22, is_default=True),
            ],
            blind_testset=Subset("pairs", "noisy_blind_testset_v3_challenge_withSNR_16k", (BLIND,)),
            icassp_blind_testset=Subset("pairs", "noisy_blind_testset_v2_challenge_withSNR_16k", (BLIND,), (), False),
            icassp_dev_track_1=Subset("pairs", "ICASSP_dev_test_set/track_1", is_default=False),
            icassp_dev_track_2=Subset("pairs", "ICASSP_dev_test_set/track_2", is_default=False),
        ),
        notice=NOTICE,
        manual_steps=(
            "The ICASSP development sets are only in Git LFS, and only in their repository's history: commit "
            "ecb953665ad removed them. With git-lfs installed, run somewhere else:\n"
            "  GIT_LFS_SKIP_SMUDGE=1 git clone https://github.com/microsoft/DNS-Challenge\n"
            "  GIT_LFS_SKIP_SMUDGE=1 git -C DNS-Challenge checkout ecb953665ad~1\n"
            "  git -C DNS-Challenge lfs pull --include datasets/ICASSP_dev_test_set\n"
            "  mkdir -p {folder} && mv DNS-Challenge/datasets/ICASSP_dev_test_set {folder}"
        ),
        # The challenge's own script puts the 48 kHz edition beside this one, with the same names inside.
        ignored_folders=".*fullband.*",
    )
    path: str = "dns2021"
    licence: str | None = LICENCE

    def _reserved(self) -> set[str]:
        return set(TEST_NOISES) if self.role == "noise" else set()

    def _list(self, subset: Located, listing: Listing) -> None:
        if self.role == "pairs":
            list_test_set(subset, listing, TEST_SETS[subset.name])
        else:
            LISTERS[self.role](subset, listing)
