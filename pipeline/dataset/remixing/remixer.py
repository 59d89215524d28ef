"""Fresh mixtures of a remixable dataset's samples, planned and rendered as its build's were."""

import io
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import model_validator

from ....common.errors import UserError
from ....common.extensions import class_names
from ....common.seeding import digest
from ....manifests.speeds import length_at
from ....manifests.splits.splitting import Split
from ....recipes.documents import load_document
from ....recipes.embeddings import Embeddings
from ....recipes.fields import Section, values_of
from ....recipes.members import ENROLMENT_FIELDS, STEMS
from ....recipes.schema import Groups, Mix, MixKeys, Shards
from ...samples.cropping import draw_start
from ...samples.draws import QuickRng
from ...samples.enrolments import Enrolment
from ...samples.metadata import describe_enrolment, describe_sample
from ...samples.mixing import FULL_SCALE
from ...samples.plan import SplitPlanner
from ...samples.planned import PlannedSample
from ...samples.render import render_enrolment, render_mixtures
from ...samples.stems import stems_of
from ..folder import Dataset
from .blas_threads import one_blas_thread
from .helper_processes import HelperProcesses
from .stored_clips import ClipTable, enrolments_path, table_path

FIELDS = ("noisy", "clean", "json")
REQUESTS_AT_ONCE = 16
# These keys of `mix` decide which samples there are.
SETTLED_KEYS = frozenset({"copies", "min_seconds", "max_seconds"})
TALKER_KEYS = {"talker_probability", "talker_db", "talker_share", "absent_probability"}


def remixer_for(
    dataset: Dataset,
    split: str,
    seed: int,
    mix: Mapping[str, Any] | None = None,
    crop_samples: int | None = None,
    threaded: bool = False,
    kept: Callable[[], np.ndarray] | None = None,
) -> "Remixer | None":
    """None for a held-out split with no `mix`, whose stored samples are to be served. `kept` gives its `rows`."""
    dataset.fields(split)
    if not dataset.description.remix_files:
        raise UserError(
            f"{dataset.folder} does not store what fresh mixtures are made of. Build it into a new folder with "
            f"`--set shards.remixable=true --reuse {dataset.folder}`, or leave remix off."
        )
    if dataset.is_held_out(split) and not mix:
        return None
    if split in dataset.test_sets:
        raise UserError(f"{split} is an official test set, and is served as it was provided. Leave mix out.")
    if split not in dataset.remixed_splits:
        raise UserError(f"{split} is frozen, and is served as it is. Leave mix out, or use the version that mixed it.")
    return Remixer(dataset, split, seed, mix or {}, crop_samples, threaded, kept() if kept else None)


class Remixer:
    """Samples are numbered by their row in the split's index. Each depends on the seed, the epoch and its key alone."""

    def __init__(
        self,
        dataset: Dataset,
        split: str,
        seed: int,
        mix: Mapping[str, Any],
        crop_samples: int | None = None,
        threaded: bool = False,
        rows: np.ndarray | None = None,
    ) -> None:
        """With `threaded`, each thread that reads mixes in a process of its own: much of mixing holds the GIL.

        With `rows`, only those may be read, and only their speech is heard in a talker, an enrolment or babble.
        """
        self._is_threaded = threaded
        self._is_local, self._helpers = isinstance(dataset.folder, Path), HelperProcesses()
        if self._is_local:
            dataset.check_files(dataset.description.remix_files)
        self._clips, self._crop_samples = ClipTable(dataset, split), crop_samples
        self._seed = None if dataset.is_held_out(split) else seed
        index = dataset.index(split, ["key", "copy"])
        self.keys, self._copies = index["key"].combine_chunks(), index["copy"].to_numpy()
        self._segments = self._clips.rows_of(self.keys)
        self._kept = np.unique(self._segments if rows is None else self._segments[rows])  # The planner's segments.
        self._places = np.searchsorted(self._kept, self._segments)
        stored = self._clips.split(self._kept)
        remix = _remix_of(dataset, stored, mix)
        # The build kept the RIRs that its own targets could use, and these targets may be others.
        is_usable = self._clips.has_direct_path if remix.mix.needs_direct_path else None
        if is_usable and not any(is_usable(rir) for room in stored.rooms for rir in room):
            raise UserError(
                f"No RIR of the {split} split of {dataset.folder} has a direct path, which mix.target: "
                f"{remix.mix.target} needs. Set mix.target to reverberant, or mix.reverb_probability to 0."
            )
        self._planner = SplitPlanner(stored, remix, is_usable)
        self._usual_fields = [*FIELDS, *dataset.further_audio(split)]
        self._enrolment_vectors = np.zeros(0)
        if "enrolment" in self._usual_fields and "speaker" in dataset.description.encoders:
            self._usual_fields.append("enrolment_speaker")
            self._enrolment_vectors = np.load(io.BytesIO(dataset.read_record(enrolments_path(split))))
        # The most samples that each row can have in any epoch.
        slowest = min(values_of(self._planner.mix.speed))
        self.longest = np.ceil(self._clips.lengths[self._segments] / slowest).astype(int).clip(max=crop_samples)
        table_checksum = dataset.description.checksums[table_path(split)]
        self.identity = digest(table_checksum, _settings(self._planner.mix), crop_samples)

    def for_this_process(self) -> Self:
        """After a fork."""
        self._clips.reopen()
        self._helpers = HelperProcesses()
        return self

    def fields(self, chosen: Collection[str] | None = None) -> list[str]:
        """Stems can be asked for whether or not the dataset stores them."""
        chosen = list(self._usual_fields if chosen is None else [chosen] if isinstance(chosen, str) else chosen)
        if others := set(chosen) - {*self._usual_fields, *STEMS}:
            if others <= set(ENROLMENT_FIELDS):
                raise UserError(
                    f"This dataset has no {min(others)}. Build it with groups.enrolment_seconds and embeddings.speaker."
                )
            raise UserError(
                f"A fresh mixture has no field {min(others)}. It has {', '.join(self._usual_fields)}: stored "
                "embeddings are of the stored mixtures. Run the encoder on the batch's audio, or leave remix off."
            )
        return chosen

    def has_enrolment(self, row: int) -> bool:
        """It is the same in every epoch."""
        return self._planner.draw_enrolment(int(self._places[row]), "") is not None

    def read(
        self, rows: Sequence[int], fields: Collection[str], epoch: int, repeats: Sequence[int] | None = None
    ) -> list[dict[str, Any]]:
        """Each one's `length` and fields, with 16-bit audio and float stems. `repeats` numbers a row's turns."""
        turns = list(zip(rows, [0] * len(rows) if repeats is None else repeats, strict=True))
        if not self._is_local:  # Nearly all of the time is spent waiting for the store.
            with one_blas_thread(), ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
                return list(pool.map(lambda turn: self._sample(turn[0], turn[1], fields, epoch), turns))
        if self._is_threaded:
            return self._helpers.run(self._samples, turns, fields, epoch)
        with one_blas_thread():
            return self._samples(turns, fields, epoch)

    def plan(self, row: int, epoch: int, repeat: int = 0) -> tuple[PlannedSample, int]:
        """With the place of its speech in the segment. A crop is cut before it is mixed.

        So it costs only its own length, and the speech before it leaves no reverberation in it.
        """
        planner, segment, key = self._planner_for(epoch, repeat), int(self._segments[row]), self.keys[row].as_py()
        speech, copy, start = self._clips.clip(segment), int(self._copies[row]), 0
        speed = planner.speed_of(key)
        num_samples = length_at(speech.num_samples, speed)
        if self._crop_samples and self._crop_samples < num_samples:
            num_samples = self._crop_samples
            dry_samples = min(math.ceil(num_samples * speed), speech.num_samples)
            frames, rng = self._clips.speech_frames(segment), QuickRng(digest(planner.seed, "crop", key))
            start = draw_start(frames, speech.num_samples, dry_samples, speech.sample_rate, rng)
            speech = replace(speech, start=speech.start + start, num_samples=dry_samples, text=None, measured=None)
        return planner.plan_sample(int(self._places[row]), copy, 0, 0, speech=speech, num_samples=num_samples), start

    def _samples(self, turns: Sequence[tuple[int, int]], fields: Collection[str], epoch: int) -> list[dict[str, Any]]:
        return [self._sample(row, repeat, fields, epoch) for row, repeat in turns]

    def _sample(self, row: int, repeat: int, fields: Collection[str], epoch: int) -> dict[str, Any]:
        plan, start = self.plan(row, epoch, repeat)
        [mixture] = render_mixtures(plan, ())
        sample: dict[str, Any] = {name: getattr(mixture, name) for name in ("noisy", "clean") if name in fields}
        sample["length"] = len(mixture.noisy)
        if any(name in fields for name in STEMS):
            sample |= {name: stem / FULL_SCALE for name, stem in stems_of(mixture).items() if name in fields}
        if "json" in fields:
            crop = {"crop": {"start": start, "num_samples": sample["length"]}} if self._crop_samples else {}
            sample["json"] = {**describe_sample(plan, mixture), **crop}
        if "enrolment" in plan.further_audio:
            self._add_enrolment(sample, plan.enrolment, fields)
        return sample

    def _add_enrolment(self, sample: dict[str, Any], enrolment: Enrolment | None, fields: Collection[str]) -> None:
        """A segment gives the clip that it gave the build, so the stored embedding is of this very audio."""
        pcm = np.zeros(0, np.int16)
        if enrolment and ("enrolment" in fields or "json" in fields):
            pcm, offset = render_enrolment(enrolment.clip, enrolment.num_samples)
            sample.get("json", {})["enrolment"] = describe_enrolment(enrolment, offset)
        if "enrolment" in fields:
            sample["enrolment"] = pcm
        if "enrolment_speaker" in fields:
            vectors = self._enrolment_vectors
            sample["enrolment_speaker"] = vectors[self._kept[enrolment.segment]] if enrolment else 0 * vectors[0]

    def _planner_for(self, epoch: int, repeat: int) -> SplitPlanner:
        """A held-out split keeps its build's draws."""
        if self._seed is None:
            return self._planner
        return self._planner.with_seed([self._planner.seed, "remix", self._seed, int(epoch), int(repeat)])


class Remix(Section):
    """What fresh mixtures are planned from."""

    seed: int
    sample_rate: int
    mix: Mix
    groups: Groups = Groups(positives=0, negatives=0)
    shards: Shards = Shards()
    embeddings: Embeddings = Embeddings(semantic=None, speaker=None)

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.mix.check_bandwidth(self.sample_rate)
        return self

    def mix_of(self, split: str) -> Mix:
        return self.mix


def _remix_of(dataset: Dataset, split: Split, changes: Mapping[str, Any]) -> Remix:
    """It mixes as the split was mixed, but for `changes`. They replace whole keys, as those of splits.mix do."""
    if not isinstance(changes, Mapping):
        raise UserError(f"mix should hold keys of a recipe's mix, such as {{'snr_db': [0, 10]}}, not {changes!r}.")
    if settled := SETTLED_KEYS & changes.keys():
        raise UserError(f"mix.{min(settled)} decides which samples a dataset has. To change it, build again.")
    recorded = dataset.description.recipe
    kept = recorded.mix_of(split.name).model_dump(mode="json", exclude=set(changes))
    if outside := set(class_names(kept)):
        raise UserError(
            f"{dataset.folder} was mixed with {min(outside)}, and no code is imported on a dataset's word. Give its "
            "distortions yourself, as mix={'distortions': ...}."
        )
    if not split.rooms and changes.get("reverb_probability"):
        raise UserError(
            f"mix.reverb_probability: the {split.name} split has no rooms. Leave it out, or build with some."
        )
    groups = {"positives": 0, "negatives": 0, "enrolment_seconds": recorded.groups.enrolment_seconds}
    return load_document(
        {"seed": recorded.seed, "sample_rate": recorded.sample_rate, "mix": {**kept, **changes}, "groups": groups},
        Remix,
    )


def _settings(mix: MixKeys) -> dict[str, Any]:
    """Those of talkers shape nothing while there are none, so they are no part of a loader's state then."""
    return mix.model_dump(mode="json", exclude=None if mix.talker_probability else TALKER_KEYS)
