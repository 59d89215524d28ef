"""WHAM! noise, grouped by where it was recorded. Its file names are those of speech mixtures, and say nothing."""

from pathlib import PurePosixPath
from typing import Literal

from ....common.errors import UserError
from ..base import Listing, Skip
from ..rows import read_rows
from .catalogue import MB, Archive, Catalogue, Subset
from .source import Located, PublicSource, add_file

URL = "https://my-bucket-a8b4b49c25c811ee9a7e8bba05fa24c7.s3.amazonaws.com"
WIDEBAND = Archive(f"{URL}/wham_noise.zip", 18_190 * MB)
# The only known sum is of another upload, in 74 pieces.
HIGH_RES = Archive(f"{URL}/high_res_wham.zip", 68_100 * MB)


class WhamSource(PublicSource):
    """WHAM!'s noise at 16 kHz or, as `high_res`, at 48 kHz. A group is a place of recording, such as `wham:loc24`, so
    the corpus's CSV files must be there. Use only one of the two releases, since they may not number the places alike.
    """

    catalogue = Catalogue(
        "WHAM!",
        (
            "wham_noise/tr/40pc020b_0.52421_409c021e_-0.52421.wav and wham_noise/metadata/noise_meta_tr.csv",
            "cv and tt likewise",
            "high_res_wham/audio/*.wav and high_res_wham/high_res_metadata.csv, for the subset high_res",
        ),
        {name: Subset("noise", name, (WIDEBAND,), (rf"noise_meta_{name}\.csv",)) for name in ("tr", "cv", "tt")}
        | {"high_res": Subset("noise", "high_res_wham/audio", (HIGH_RES,), (r"high_res_metadata\.csv",), False)},
        notice="WHAM! may be used for non-commercial purposes only.",
    )
    role: Literal["noise"]
    path: str = "wham"
    licence: str | None = "CC BY-NC 4.0 (non-commercial)"

    def _list(self, subset: Located, listing: Listing) -> None:
        if (metadata := subset.companions[0]) is None:
            raise self._wrong_folder(
                f"{self.path} lacks the CSV file that says where {subset.location} was recorded, "
                "and without it one location would be in several splits"
            )
        key, locations = "filename" if subset.name == "high_res" else "utterance_id", dict[str, str]()
        for line, row in read_rows(metadata, {key}, {key, "location_id"}, subset.tree):
            if "location_id" not in row:
                raise UserError(f"{metadata} has no column `Location ID`. Restore the file from WHAM!'s archive.")
            stem, location = PurePosixPath(row[key]).name.removesuffix(".wav"), row["location_id"].lower()
            if locations.setdefault(stem, location) != location:
                raise UserError(f"{metadata}, line {line}: {stem} has two locations. Restore it from WHAM!'s archive.")
        for file in subset.audio(listing):
            if location := locations.get(file.stem, ""):
                add_file(listing, file, f"wham:loc{location.removeprefix('loc')}")
            else:
                listing.skipped.append(Skip(file.path, "no_location"))
