"""VoiceBank+DEMAND: VCTK speech and DEMAND noise, mixed by its authors."""

import math
from typing import Literal

from ....common.errors import UserError
from ....common.streams.tree import Tree
from ..base import Listing, Pair, Skip, SourceFile
from ..tree import read_text
from .catalogue import Archive, Catalogue, Subset
from .source import Located, PublicSource, add_file
from .vctk import NAME, VOICEBANK_TEST_SPEAKERS, datashare_archive, read_transcript

# The logs' labels. Babble and speech-shaped noise are not DEMAND's, and keep theirs.
TEST_NOISES = {"bus": "TBUS", "cafe": "SCAFE", "living": "DLIVING", "office": "OOFFICE", "psquare": "SPSQUARE"}
TRAINING_NOISES = {
    "cafeteria": "PCAFETER",
    "car": "TCAR",
    "kitchen": "DKITCHEN",
    "meeting": "OMEETING",
    "metro": "TMETRO",
    "restaurant": "PRESTO",
    "station": "PSTATION",
    "traffic": "STRAFFIC",
}
# Some read the test set's `cafe` as PCAFETER, so that is not mixed either. Training pairs with it are still used.
TEST_ENVIRONMENTS = frozenset(f"demand:{name}" for name in (*TEST_NOISES.values(), "PCAFETER"))
TRAINING_ENVIRONMENTS = frozenset(f"demand:{name}" for name in TRAINING_NOISES.values())
TRAINING_GROUPS = TRAINING_ENVIRONMENTS | {"voicebank:babble", "voicebank:ssn"}
# DataShare's id, the size and the MD5 sum.
ARCHIVES = {
    "clean_testset_wav": ("dec213d3-bf57-4777-9663-c24bdce92d5e", 154_332_064, "34eb1c0ba7ef667e9b966866c542fc16"),
    "noisy_testset_wav": ("13c1bfbf-14a6-41db-9b41-8f7310f01ad5", 170_578_854, "fb1b86caa31e8ba5b506c0c64da9aab5"),
    "testset_txt": ("09e12592-879e-4749-bf6d-e34cf0d1ddf6", 440_000, None),
    "clean_trainset_28spk_wav": (
        "245452b6-6235-44b6-a6f9-e7eb19797769",
        2_486_057_279,
        "d2d5a45ec32f8fcbf201bde0447e20ba",
    ),
    "noisy_trainset_28spk_wav": (
        "ecb5a102-bb00-46d3-8af5-40c79823b837",
        2_830_205_201,
        "1fca9e8bafb8cd069f6653c6d92f9e9c",
    ),
    "trainset_28spk_txt": ("fb55b5de-c2db-4451-ac0a-134e98011ffa", 6_490_000, None),
    "clean_trainset_56spk_wav": (
        "386ac199-5d34-402f-8112-2a123577dd57",
        4_770_619_279,
        "c351cbc9db30e41686c988c19f0e1475",
    ),
    "noisy_trainset_56spk_wav": (
        "60506429-e89f-4ae5-a28f-da63238d11cb",
        5_626_000_000,
        "b26382542716642b8f2845880af69cf0",
    ),
    "trainset_56spk_txt": ("5dd7f013-dfde-45b0-a9ee-3818ca00951b", 12_918_133, "8aa183b7cfbf148b9558302a0c0c3771"),
    "logfiles": ("11185dc8-9cf1-405b-b858-35bd6a04aedd", 115_932, "0d16f5b6afe12d64238d1e4a0e6ff6e8"),
}


def _archive(stem: str) -> Archive:
    uuid, size, md5 = ARCHIVES[stem]
    return datashare_archive(f"{stem}.zip", uuid, size, md5 and f"md5:{md5}")


def _subset(name: str, is_default: bool = True) -> Subset:
    archives = tuple(map(_archive, (f"clean_{name}_wav", f"noisy_{name}_wav", f"{name}_txt", "logfiles")))
    companions = (f"clean_{name}_wav", f"{name}_txt", rf"log_{name}\.txt")
    return Subset("pairs", f"noisy_{name}_wav", archives, companions, is_default)


class VoicebankSource(PublicSource):
    """VoiceBank+DEMAND's pairs and transcripts, with groups such as `vctk:p232` and `demand:TBUS`. The subset `test`
    becomes the split `voicebank-test`. `snr_db` is the corpus's own label, which is of the active speech level.

    p232, p257 and DEMAND's TBUS, SCAFE, PCAFETER, DLIVING, OOFFICE and SPSQUARE are kept out of mixing, even without
    the test files. If the log of a training set is missing, so are that set's eight environments.
    """

    catalogue = Catalogue(
        "VoiceBank+DEMAND",
        (
            "noisy_testset_wav/p232_001.wav and clean_testset_wav/p232_001.wav",
            "noisy_trainset_28spk_wav/p226_001.wav and clean_trainset_28spk_wav/p226_001.wav; 56spk likewise",
            "log_testset.txt, testset_txt/p232_001.txt and so on, which are optional",
        ),
        {
            "train-28spk": _subset("trainset_28spk"),
            "train-56spk": _subset("trainset_56spk", is_default=False),
            "test": _subset("testset"),
        },
    )
    role: Literal["pairs"]
    path: str = "voicebank"
    licence: str | None = "CC BY 4.0"

    def _reserved(self) -> set[str]:
        return {*VOICEBANK_TEST_SPEAKERS, *TEST_ENVIRONMENTS}

    def _list(self, subset: Located, listing: Listing) -> None:
        clean_folder, texts, log = subset.companions
        if clean_folder is None:
            raise self._wrong_folder(f"{self.path} has no clean folder to go with {subset.location}")
        is_test = subset.name == "test"
        references = {file.stem: file.location for file in subset.audio(listing, clean_folder)}
        conditions = _read_log(log, TEST_NOISES if is_test else TRAINING_NOISES, subset.tree) if log else {}
        subset.tree.fetch_ahead(f"{texts}/{stem}.txt" for stem in references if texts)
        for file in subset.audio(listing):
            if not (name := NAME.fullmatch(file.stem)):
                add_file(listing, file, None)
            elif (speaker := f"vctk:{name['speaker']}") in VOICEBANK_TEST_SPEAKERS and not is_test:
                listing.skipped.append(Skip(file.path, "not_selected"))
            elif file.stem not in references:
                listing.skipped.append(Skip(file.path, "no_reference"))
            else:
                noises, snr_db = conditions.get(file.stem, ((), None))
                if not is_test and not (noises and noises[0] in TRAINING_GROUPS):
                    # It may hold any of the training noises, so no held-out mixture can use them.
                    listing.reserved |= TRAINING_ENVIRONMENTS
                text = read_transcript(texts, file.stem, subset.tree)
                pair = Pair(references[file.stem], "voicebank-test" if is_test else None, noises, snr_db)
                listing.files.append(SourceFile(file.location, file.path, speaker, "en", text, pair=pair))


def _read_log(path: str, environments: dict[str, str], tree: Tree) -> dict[str, tuple[tuple[str, ...], float | None]]:
    """Each utterance's noise and SNR."""
    conditions: dict[str, tuple[tuple[str, ...], float | None]] = {}
    for number, line in enumerate(read_text(path, tree).lower().splitlines(), 1):
        fields = line.split()
        if not fields or not NAME.fullmatch(utterance := fields[0].removesuffix(".wav")):
            continue
        try:
            label, snr_db = fields[1], float(fields[2])
        except (IndexError, ValueError):
            snr_db = math.nan
        if not math.isfinite(snr_db):
            raise UserError(
                f"{path}, line {number}: expected an utterance, a noise and an SNR, such as `p232_001 bus 17.5`. "
                "Restore the file from logfiles.zip."
            )
        group = f"demand:{environments[label]}" if label in environments else f"voicebank:{label}"
        if conditions.setdefault(utterance, ((group,), snr_db)) != ((group,), snr_db):
            raise UserError(f"{path}, line {number}: {utterance} has two conditions. Restore it from logfiles.zip.")
    return conditions
