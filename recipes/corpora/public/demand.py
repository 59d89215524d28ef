"""DEMAND: 18 environments, each recorded once by an array of 16 microphones."""

import re
from typing import Annotated, Literal

from pydantic import Field

from ....common.streams.tree import Tree
from ..base import Listing
from ..tree import walk
from .catalogue import MB, Archive, Catalogue, Subset
from .source import Located, PublicSource, add_file

# SCAFE was published at 48 kHz only.
ARCHIVES = {
    "DKITCHEN_16k": (110_501_049, "7ffbf52d7f4699f96927846103dc8788"),
    "DLIVING_16k": (80_170_627, "46741384d9e434a0bd8b3ec1830b6052"),
    "DWASHING_16k": (102_343_250, "7e5ee9437ce9409c5f9a779b6212a240"),
    "NFIELD_16k": (86_536_782, "a740046c6f4e174e16f5d568aaec5024"),
    "NPARK_16k": (86_029_332, "80f1385a34d7f1705758926b57f138ce"),
    "NRIVER_16k": (98_689_565, "54264db61d3fe073fb81f2e40e0d19b5"),
    "OHALLWAY_16k": (77_941_854, "fe918bbb0e63e73d09ba7f4843ef33f1"),
    "OMEETING_16k": (82_703_355, "62f7cfe7fe6d30b7d8a215fe37c2dfd2"),
    "OOFFICE_16k": (88_995_191, "7b61cc2d182d5a654cb9c3101ddd4041"),
    "PCAFETER_16k": (107_431_494, "99927d148128254141a9417d051510bb"),
    "PRESTO_16k": (111_292_815, "b98d2e6854eeebb397f29a8ad7457092"),
    "PSTATION_16k": (119_441_094, "d7448009f6c2aeb6ba570375df1750a3"),
    "SCAFE_48k": (326 * MB, "1a4ee387f1900f4b15ba219481c76556"),
    "SPSQUARE_16k": (110_928_528, "205d0e7b8fe74504a2f8d252fc414b9e"),
    "STRAFFIC_16k": (118_572_691, "2efa87262f272bbf9ba578088e81939c"),
    "TBUS_16k": (128_916_709, "706b11b0d8504f9f3b3f3211e91b3863"),
    "TCAR_16k": (130_045_975, "4d930012796bd298932245a26189f973"),
    "TMETRO_16k": (126_589_090, "95daf4df678e13b120e14211e6d89571"),
}
# By the first letter of an environment's name.
CATEGORIES = {"D": "domestic", "N": "nature", "O": "office", "P": "public", "S": "street", "T": "transport"}


class DemandSource(PublicSource):
    """DEMAND's 18 environments, each of which is a subset and one group, such as `demand:DKITCHEN`. Where both rates
    are there, 48 kHz is read. The column `category` is `domestic`, `nature`, `office`, `public`, `street` or
    `transport`.
    """

    catalogue = Catalogue(
        "DEMAND",
        ("DKITCHEN/ch01.wav, or DKITCHEN_16k/DKITCHEN/ch01.wav", "TCAR/ch01.wav, and so on for each environment"),
        {
            stem[:-4]: Subset(
                "noise",
                f"{stem[:-4]}(?:_16k|_48k)?",
                (Archive(f"https://zenodo.org/records/1227121/files/{stem}.zip", size, f"md5:{md5}"),),
            )
            for stem, (size, md5) in ARCHIVES.items()
        },
    )
    role: Literal["noise"]
    path: str = "demand"
    licence: str | None = "CC BY-SA 3.0"  # Its Zenodo record also says CC BY 4.0.
    channels: tuple[Annotated[int, Field(ge=1, le=16)], ...] = Field(
        default=(1,), min_length=1, description="Which of the array's 16 microphones to read, counted from 1."
    )

    def _only(self, locations: list[str], tree: Tree) -> str:
        """Where an environment is there at both rates, the larger files are the 48 kHz ones."""
        return max(locations, key=lambda folder: _largest_file_bytes(folder, tree))

    def _list(self, subset: Located, listing: Listing) -> None:
        taken = set()
        for file in subset.audio(listing, name=subset.name):
            if not (name := re.search(r"ch(\d\d)", file.stem)):
                add_file(listing, file, None)
            elif (channel := int(name[1])) in self.channels and channel not in taken:
                taken.add(channel)
                path = f"{subset.name}/{file.path.rpartition('/')[2]}"
                add_file(
                    listing, file._replace(path=path), f"demand:{subset.name}", category=CATEGORIES[subset.name[0]]
                )


def _largest_file_bytes(folder: str, tree: Tree) -> int:
    return max((tree.size(file.location) or 0 for file in walk(folder, tree=tree)), default=0)
