"""A source that makes its own files, inside the dataset."""

import io
from abc import abstractmethod
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import soundfile

from ....common.seeding import generator
from ..base import BaseSource, Listing, SourceFile, Workspace

if TYPE_CHECKING:
    from upath import UPath


class SimulatedSource(BaseSource):
    """Each file is a group of its own, and depends only on the seed, the source's name and keys, and its number."""

    stem: ClassVar[str]
    subtype: ClassVar[str]

    @property
    @abstractmethod
    def num_files(self) -> int: ...

    @abstractmethod
    def simulate(self, sample_rate: int, rng: np.random.Generator) -> np.ndarray: ...

    def listing(self, workspace: Workspace) -> Listing:
        folder, names = workspace.folder / self.name, {n: f"{self.stem}-{n:05d}" for n in range(self.num_files)}
        if workspace.only is not None:
            names = {number: name for number, name in names.items() if f"{name}.flac" in workspace.only}
        if not workspace.is_filled:
            folder.mkdir(parents=True, exist_ok=True)
            write = partial(self._write, workspace.seed, workspace.sample_rate)
            workspace.map(write, [(n, folder / f"{name}.flac") for n, name in names.items()], f"Simulating {self.name}")
        return Listing(
            [SourceFile(str(folder / f"{name}.flac"), f"{name}.flac", f"{self.name}:{name}") for name in names.values()]
        )

    def _write(self, seed: int, sample_rate: int, numbered: "tuple[int, Path | UPath]") -> None:
        number, location = numbered
        audio = self.simulate(sample_rate, generator(seed, self.stem, self.name, number))
        # FLAC, because libsndfile writes the time into a float WAV.
        soundfile.write(
            file := io.BytesIO(), 0.9 * audio / np.abs(audio).max(), sample_rate, format="FLAC", subtype=self.subtype
        )
        location.write_bytes(file.getvalue())
