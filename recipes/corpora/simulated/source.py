"""A source that makes its own files, inside the dataset."""

import io
from abc import abstractmethod
from collections.abc import Iterable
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
    """Each number is a group of its own, and depends only on the seed, the source's name and keys, and its number."""

    stem: ClassVar[str]
    subtype: ClassVar[str]

    @property
    @abstractmethod
    def num_files(self) -> int: ...

    @abstractmethod
    def simulate(self, sample_rate: int, rng: np.random.Generator) -> np.ndarray: ...

    @property
    def endings(self) -> list[str]:
        """Of the names of each group's files."""
        return [".flac"]

    def simulate_group(self, sample_rate: int, rng: np.random.Generator) -> Iterable[np.ndarray]:
        return [self.simulate(sample_rate, rng)]

    def listing(self, workspace: Workspace) -> Listing:
        folder, names = workspace.folder / self.name, {n: f"{self.stem}-{n:05d}" for n in range(self.num_files)}
        if workspace.only is not None:
            names = {
                number: name
                for number, name in names.items()
                if any(name + ending in workspace.only for ending in self.endings)
            }
        if not workspace.is_filled:
            folder.mkdir(parents=True, exist_ok=True)
            write = partial(self._write, workspace.seed, workspace.sample_rate)
            workspace.map(write, [(n, folder / name) for n, name in names.items()], f"Simulating {self.name}")
        paths = [(name + ending, name) for name in names.values() for ending in self.endings]
        return Listing([SourceFile(str(folder / path), path, f"{self.name}:{name}") for path, name in paths])

    def _write(self, seed: int, sample_rate: int, numbered: "tuple[int, Path | UPath]") -> None:
        number, location = numbered
        group = self.simulate_group(sample_rate, generator(seed, self.stem, self.name, number))
        for ending, audio in zip(self.endings, group, strict=True):
            # FLAC, because libsndfile writes the time into a float WAV.
            audio = 0.9 * audio / np.abs(audio).max()
            soundfile.write(file := io.BytesIO(), audio, sample_rate, format="FLAC", subtype=self.subtype)
            location.with_name(location.name + ending).write_bytes(file.getvalue())
