"""OpenSLR 26 and 28: simulated and real RIRs, and noise. SLR28 repeats all of SLR26, so they share room names."""

import re
from typing import Literal

from ..base import Listing
from .catalogue import MB, Archive, Catalogue, Subset
from .source import Located, PublicSource, add_file, group_in

SLR26 = Archive("https://www.openslr.org/resources/26/sim_rir_16k.zip", 178 * MB)
SLR28 = Archive(
    "https://www.openslr.org/resources/28/rirs_noises.zip",
    1_311_166_223,
    "sha256:3b50cfde915b3984738169b4beb341e9f6b8062ae4c2076146c5db71c2c05dc7",
)
# SLR28's own room ids split a room by position. These merge whatever may be one room.
ROOMS = {
    re.compile(r"(small|medium|large)room/(Room\d+)/[^/]+$"): "slr26:{}-{}",
    re.compile(r"/RVB2014_type\d_(?:rir|noise)_([a-z]+\d)_[^/]+$"): "slr28:rvb-{}",
    re.compile(r"/RWCP_(type4)_[^/]+$"): "slr28:rwcp-{}",
    re.compile(r"/RWCP_type\d_(?:rir|noise)_cir(?:cle|line)_(e\d|[a-z]+)[^/]+$"): "slr28:rwcp-{}",
    re.compile(r"/air_(?:type\d_air_)?(?:binaural|phone)_(?:bt_|BT_)?([a-z]+)[^/]+$"): "slr28:air-{}",
}


def list_by_room(subset: Located, listing: Listing, wants_noise: bool = False) -> None:
    """Either the RIRs or the rooms' noise, which lie in one folder. AIR's RIRs lack `rir` in their names."""
    for file in subset.audio(listing):
        if ("_noise_" in file.stem) == wants_noise and not file.stem.startswith("noise-"):
            add_file(listing, file, group_in(file.path, ROOMS))


class Slr26Source(PublicSource):
    """OpenSLR 26's simulated RIRs at 16 kHz. A group is a room, such as `slr26:small-Room001`."""

    catalogue = Catalogue(
        "OpenSLR 26",
        ("simulated_rirs_16k/smallroom/Room001/Room001-00001.wav", "mediumroom and largeroom likewise"),
        {name: Subset("rir", name, (SLR26,)) for name in ("smallroom", "mediumroom", "largeroom")},
    )
    role: Literal["rir"]
    path: str = "slr26"
    licence: str | None = "Apache-2.0"

    def _list(self, subset: Located, listing: Listing) -> None:
        list_by_room(subset, listing)


class Slr28Source(PublicSource):
    """OpenSLR 28's RIRs (`simulated` and `real`) and noises (`isotropic` and `pointsource`) at 16 kHz. `simulated` is
    SLR26 again, with the same groups. A real room is one group with all its positions and its isotropic noise, such as
    `slr28:air-office`, and a point noise is `musan:NAME`.
    """

    catalogue = Catalogue(
        "OpenSLR 28",
        (
            "RIRS_NOISES/simulated_rirs/smallroom/Room001/Room001-00001.wav",
            "RIRS_NOISES/real_rirs_isotropic_noises/RVB2014_type1_rir_largeroom1_far_angla.wav",
            "RIRS_NOISES/pointsource_noises/noise-free-sound-0000.wav",
        ),
        {
            "simulated": Subset("rir", "simulated_rirs", (SLR28,)),
            "real": Subset("rir", "real_rirs_isotropic_noises", (SLR28,)),
            "isotropic": Subset("noise", "real_rirs_isotropic_noises", (SLR28,)),
            "pointsource": Subset("noise", "pointsource_noises", (SLR28,)),
        },
    )
    role: Literal["rir", "noise"]
    path: str = "slr28"
    licence: str | None = "Apache-2.0"

    def _list(self, subset: Located, listing: Listing) -> None:
        if subset.name == "pointsource":
            for file in subset.audio(listing):
                add_file(listing, file, f"musan:{file.stem}")  # Freesound's, but MUSAN has dropped their ids.
        else:
            list_by_room(subset, listing, wants_noise=self.role == "noise")
