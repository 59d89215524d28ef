"""Draws a recipe, its later versions and loaders of them, and checks noisemill's five promises at each step.

Each assertion's message starts with the promise that it holds noisemill to.
"""

import copy
import csv
import gzip
import io
import json
import tarfile
import warnings
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np
import soundfile
import soxr
from inline_ray import inline_executor

import support
from combinations import encoder
from combinations.listening import STEMS, check_sample, recorded_s, uses_of, voices_of
from combinations.world import KINDS, World
from noisemill.common.errors import Interrupted, UserError
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.building.remaking import remake_split
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.training import ShardLoader

DISTORTIONS = {
    "wind": {},
    "equalisation": {},
    "clipping": {},
    "band_limit": {"bandwidth_hz": 3000},
    "codec": {"formats": ["mulaw", "vorbis"]},
    "packet_loss": {},
}
# Each key's values beside its default.
MIX = {
    "snr_db": [[0, 10], 20],
    "snr_over": ["active_speech", "active_both"],
    "level_dbfs": [[-12, -5]],
    "reverb_probability": [0, 1],
    "target": ["direct", "early", "reverberant", "reverberant"],
    "noises": [[1, 3]],
    "babble_probability": [0.4],
    "babble_talkers": [[1, 3]],
    "talker_probability": [0.5, 1],
    "absent_probability": [0.3],
    "clean_probability": [0.2],
    "noise_only_probability": [0.25],
    "speed": [[0.8, 1.25], {"choices": [0.9, 1]}],
}
# What each filter asks of a file and of a segment's seconds, and whether it keeps a stored sample of noise alone.
FILTERS = {
    "consent": (lambda file, _: file.consent, False),
    "consent is not false": (lambda file, _: file.consent, True),
    "speaker is distinct from 'speech:p3' and path not like 'p7/%'": (
        lambda file, _: file.folder not in ("p3", "p7"),
        None,
    ),
    "duration_s > 1.6": (lambda _, seconds: seconds > 1.6, None),
}
STORED_FILTERS = ("consent", "consent is not false")
CHANGES = (
    *("speech", "person", "noise", "room", "less speech", "less noise", "keep"),
    *("seed", "seed without sources", "talkers", "storage"),
)


@dataclass
class Version:
    folder: Path
    keys: dict  # Of its recipe.
    samples: dict  # By key.
    embedded: list  # The hash of each clip that its build embedded.
    num_tasks: int
    reused: "Version | None"

    def shards(self, split="*"):
        return {path.name: path.read_bytes() for path in self.folder.glob(f"{split}/*.tar")}


class Story:
    def __init__(self, folder, seed):
        self.folder, self.rng = folder, (rng := Random(seed))
        self.world = World(folder / "sources", rng, rng.choice([8000, 16000, 16000, 24000]))
        self.versions, self.splits = [], {}  # The split of each person, noise recording and room.
        keep = rng.choice([None, None, None, "consent"])
        self.keys = {
            "seed": seed,
            "sample_rate": self.world.rate,
            "sources": [
                support.source("speech", corpus="table", path="speech/list.csv", keep=keep, max_skipped_share=0.2),
                support.source("noise", max_skipped_share=0.2),
                support.source("rir"),
            ],
            "splits": {
                "fractions": {"train": 0.6, "valid": 0.2, "test": 0.2},
                "disjoint": rng.choice([["speaker"], *[["speaker", "noise", "room"]] * 3]),
                "min_speakers": 2,
                "voices": None,  # Made-up voices are all alike.
                "mix": {rng.choice(["train", "test"]): self.draw_mix(0.15)},
            },
            "mix": {**self.draw_mix(0.5), "copies": rng.choice([1, 2]), "max_seconds": rng.choice([3, 12])},
            "groups": {
                "positives": rng.choice([0, 1]),
                "negatives": rng.choice([0, 2]),
                "enrolment_seconds": rng.choice([None, 1, 2]),
            },
            "embeddings": {
                "semantic": None,
                "speaker": rng.choice([None, {"encoder": f"{encoder.__name__}:Loudness"}]),
            },
            "shards": {"samples": rng.choice([7, 256]), "remixable": rng.random() < 0.75, "stems": rng.random() < 0.4},
        }

    def tell(self):
        rng = self.rng
        self.build()
        if rng.random() < 0.4:
            self.remake(rng.choice(["train", "test"]))
        for _ in range(rng.choice([1, 2])):
            if rng.random() < 0.4:
                self.keys["splits"]["frozen"] = ["test"]
            self.change(rng.choice(CHANGES))
        self.build_again()
        for _ in range(4):
            self.load(**self.draw_loader())

    def draw_mix(self, chance):
        rng = self.rng
        mix = {key: rng.choice(values) for key, values in MIX.items() if rng.random() < chance}
        if rng.random() < chance:
            mix["distortions"] = dict(rng.sample(sorted(DISTORTIONS.items()), 3))
        return mix

    def build(self):
        """The next version."""
        reused, folder = self.versions[-1] if self.versions else None, self.folder / f"v{len(self.versions)}"
        encoder.EMBEDDED.clear()
        num_tasks = self._build(folder, reused)
        version = Version(folder, copy.deepcopy(self.keys), read_shards(folder), [*encoder.EMBEDDED], num_tasks, reused)
        self.versions.append(version)
        for sample in version.samples.values():
            self._check_split(sample["json"])
            check_sample(self.world, sample)
            self._check_embeddings(version, sample)
        self._check_accounts(version)
        assert not (reused and set(version.embedded) & set(reused.embedded)), "cheap: embedded again"
        return version

    def change(self, change):
        """Builds the version that has the change, and checks that it reaches only the samples that it must."""
        world, keys, rng, new_name, files = self.world, self.keys, self.rng, f"new{len(self.versions)}", []
        away = self.folder / "away"
        match change.split():
            case ["speech"]:
                files = world.add_speech(f"p{rng.randrange(10)}")
            case ["person"]:
                files = world.add_speech(new_name) + world.add_speech(new_name)
            case ["noise"]:
                files = world.add_noise(rng.choice(["n2", new_name]))
            case ["room"]:
                files = world.add_room(new_name)
            case ["less", source]:
                files = world.remove(source)
            case ["keep"]:
                keys["sources"][0]["keep"] = None if keys["sources"][0]["keep"] else "consent"
                files = [file.name for file in world.of("speech") if not file.consent]
            case ["seed", *without]:
                keys["seed"] += 1
                # Such a version can stand in for its sources, and `build_again` then holds the result against them.
                if without and keys["shards"]["remixable"] and not keys["sources"][0]["keep"]:
                    world.root.rename(away)
            case ["talkers"]:
                keys["mix"]["talker_probability"] = 0 if keys["mix"].get("talker_probability") else 0.4
            case ["storage"]:
                keys["shards"] = {"samples": 11, "remixable": True, "stems": not keys["shards"]["stems"]}
                keys["groups"]["enrolment_seconds"] = keys["groups"]["enrolment_seconds"] or 1
        old, new = self.versions[-1], self.build()
        if away.exists():
            away.rename(world.root)

        def is_touched(uses):
            return any(world.file(use).name in files for use in uses if use)

        for split in keys["splits"].get("frozen", ()):
            assert new.shards(split) == old.shards(split), "cheap: frozen shards"
        for key in old.samples.keys() ^ new.samples.keys():
            assert is_touched([(old.samples.get(key) or new.samples[key])["json"]["speech"]]), "cheap: keys"
        for key in old.samples.keys() & new.samples.keys() if "seed" not in change else ():
            before, after = both = old.samples[key], new.samples[key]
            if not all(np.array_equal(before[name], after[name]) for name in ("noisy", "clean")):
                is_talkers = change == "talkers" and any("talker" in sample["json"] for sample in both)
                assert is_talkers or any(is_touched(uses_of(sample["json"])) for sample in both), "cheap: audio"
            if "enrolment" in before and not np.array_equal(before["enrolment"], after["enrolment"]):
                assert is_touched(sample["json"].get("enrolment") for sample in both), "cheap: enrolment"

    def build_again(self):
        """The last version, with other workers, another order of its table and of its tasks, and a crash."""
        last, folder = self.versions[-1], self.folder / "again"
        with suppress(Interrupted, KeyboardInterrupt):
            self._build(folder, last.reused, crash_at=self.rng.randint(1, last.num_tasks))
        self._build(folder, last.reused)
        for pattern in ("*/*.tar", "_remix/*", "manifests/*", "index.parquet", "splits.csv"):
            ours, theirs = ({p.name: p.read_bytes() for p in root.glob(pattern)} for root in (folder, last.folder))
            assert [name for name in ours | theirs if ours.get(name) != theirs.get(name)] == [], "repeatable: build"

    def remake(self, split):
        """One split of the last version, from its records."""
        last, recipe = self.versions[-1], support.recipe_for(self.folder, self.world.root, **self.keys)
        with inline_executor() as executor:
            remake_split(recipe, folder := self.folder / "remade", executor, Dataset(last.folder), split)
        assert replace(last, folder=folder).shards() == last.shards(split), "repeatable: from the records"

    def draw_loader(self):
        rng = self.rng
        versions = rng.sample(self.versions, 2) if rng.random() < 0.25 else [rng.choice(self.versions)]
        split, remix = rng.choice(["train"] * 4 + ["valid"]), rng.random() < 0.7
        options = {"versions": versions, "split": split, "crop_seconds": rng.choice([None, 0.7, 1.7])}
        if remix and all(version.keys["shards"]["remixable"] for version in versions):
            options |= {"remix": True, "mix": self.draw_mix(0.3) | {"target": rng.choice(MIX["target"])}}
        if rng.random() < 0.6:
            options["where"] = rng.choice([*FILTERS] if "remix" in options else STORED_FILTERS)
        return options | {"ranks": rng.choice([1, 2, 3]), "workers": rng.choice([0] * 6 + [2])}

    def load(self, versions, split="train", ranks=1, workers=0, **options):
        """One epoch in one process, and the same on several ranks after a restart."""
        fields, is_remixed = ["noisy", "clean", "json"], options.get("remix")
        fields += STEMS * (is_remixed or all(version.keys["shards"]["stems"] for version in versions))
        if all(version.keys["groups"]["enrolment_seconds"] for version in versions) and self.rng.random() < 0.7:
            fields.append("enrolment")
        by_folder, seed = {str(version.folder): version for version in versions}, self.rng.randrange(100)
        data = {folder: self.rng.choice([1, 2]) for folder in by_folder}

        def loader(**more):
            with warnings.catch_warnings(action="ignore"):  # Of a blend, that it is unproved who the speakers are.
                return ShardLoader(data, split, 5, seed, fields=fields, **options, **more)

        try:
            served = list(unpack(loader(), str(versions[0].folder)))
        except UserError as error:
            wanted = (any(self._is_wanted(of, key, split, fields, {}) for key in of.samples) for of in versions)
            is_too_few = "where" in options or not all(wanted)
            assert is_too_few and "widen" in str(error).lower(), f"accounted for: {error}"
            return
        for folder, sample in served:
            self._check_served(by_folder[folder], sample, split, options)
        if len(versions) == 1 and not (is_remixed and "enrolment" in fields and "where" in options):
            wanted = [key for key in versions[0].samples if self._is_wanted(versions[0], key, split, fields, options)]
            assert sorted(sample["json"]["key"] for _, sample in served) == sorted(wanted), "accounted for: epoch"
        stopped = loader(num_workers=workers)
        batches = list(islice(stopped, self.rng.randrange(len(stopped))))
        if len(served) - sum(len(batch.keys) for batch in batches) < ranks:
            ranks = 1
        state = json.loads(json.dumps(stopped.state_dict()))
        for rank in range(ranks):
            (resumed := loader(rank=rank, world_size=ranks)).load_state_dict(state)
            batches += resumed
        assert contents(unpack(batches, str(versions[0].folder))) == contents(served), "repeatable: epoch"

    def _build(self, folder, reused, crash_at=None):
        if self.world.root.exists():
            self.world.write_table()
        recipe = support.recipe_for(self.folder, self.world.root, **self.keys)
        with inline_executor(self.rng.random(), self.rng.choice([1, 2, 5]), crash_at) as executor:
            build_dataset(recipe, folder, executor, reused and Dataset(reused.folder))
        return executor.ray.num_tasks

    def _check_split(self, labels):
        """Over all versions and epochs, by who and what is really in each file."""
        uses = [use for mixture in (labels, *labels["positives"]) for use in uses_of(mixture)]
        for file in map(self.world.file, filter(None, [labels["speech"], labels.get("enrolment"), *uses])):
            if (kind := KINDS[file.source]) in self.keys["splits"]["disjoint"]:
                assert self.splits.setdefault((kind, file.owner), labels["split"]) == labels["split"], (
                    f"disjoint: {kind}"
                )

    def _check_embeddings(self, version, sample):
        def is_of(vector, audio):
            return np.allclose(vector, encoder.loudness(soxr.resample(audio, self.world.rate, 16000)), 0.01, 1e-5)

        if "speaker" not in sample:
            return
        labels = sample["json"]
        assert is_of(sample["speaker"], sample["noisy"]), "true: embedding"
        assert "enrolment" not in labels or is_of(sample["enrolment_speaker"], sample["enrolment"]), "true: embedding"
        for vector, negative in zip(sample["negatives"], labels["negatives"], strict=True):
            other = version.samples[negative["key"]]
            owners = {self.world.file(of["speech"]).owner for of in (labels, other["json"])}
            assert len(owners) == 2 and other["json"]["split"] == labels["split"], "true: negative's speaker"
            assert "talker" in other["json"] or is_of(vector, other["clean"]), "true: negative"

    def _check_accounts(self, version):
        description = json.loads((version.folder / "dataset.json").read_bytes())
        reasons = {name: reason for reason, entry in description["skipped"].items() for name in entry["files"]}
        groups = {row["group"] for row in csv.DictReader((version.folder / "splits.csv").read_text().splitlines())}
        listed = {
            json.loads(line)["id"]
            for path in version.folder.glob("**/manifests/*_recordings.jsonl.gz")
            for line in gzip.decompress(path.read_bytes()).splitlines()
        }
        seconds, missing_s = defaultdict(list), 0
        for labels in (sample["json"] for sample in version.samples.values()):
            seconds[self.world.file(labels["speech"]).name].append(recorded_s(labels))
        for name, file in self.world.files.items():
            is_used = name in listed and f"{file.source}:{file.folder}" in groups
            is_used &= file.source != "speech" or name in seconds
            assert is_used or name in reasons, f"accounted for: {name}"
            if not file.consent and version.keys["sources"][0]["keep"] and "frozen" not in version.keys["splits"]:
                assert not is_used, "true: filtered speech"
            if file.audio is None:
                assert not is_used, f"true: {name} is unusable"
            elif name in reasons:
                is_fair = reasons[name] == "leaks_into_frozen" and "frozen" in version.keys["splits"]
                is_fair |= reasons[name] == "not_kept" and not file.consent
                assert is_fair or not file.has_direct_path, f"accounted for: {name} as {reasons[name]}"
            elif file.source == "speech":
                missing_s += len(file.audio) / self.world.rate - sum(seconds[name]) / version.keys["mix"]["copies"]
        assert abs(missing_s - description["trimmed_seconds"]) < 0.01, "accounted for: seconds"

    def _check_served(self, version, sample, split, options):
        labels = sample["json"]
        stored = version.samples[labels["key"]]
        assert labels["split"] == split, "disjoint: served"
        self._check_split(labels)
        if where := options.get("where"):
            meets, others = (
                FILTERS[where][0],
                [*voices_of(labels), labels.get("enrolment") if "enrolment" in sample else None],
            )
            heard = [(use, use["segment_s"][1] - use["segment_s"][0]) for use in others if use]
            heard += [(labels["speech"], recorded_s(stored["json"]))] * bool(sample["clean"].any())
            assert all(meets(self.world.file(use), seconds) for use, seconds in heard), "true: filtered speech"
        if options.get("remix"):
            check_sample(self.world, sample)
            return
        crop = labels.get("crop", {"start": 0, "num_samples": labels["num_samples"]})
        assert {key: value for key, value in labels.items() if key != "crop"} == stored["json"], "true: served JSON"
        for name in sample.keys() - {"json"}:
            expected = stored[name] if name == "enrolment" else stored[name][crop["start"] :][: crop["num_samples"]]
            assert len(sample[name]) == len(expected), "true: served length"
            assert np.allclose(sample[name], expected, atol=1e-6), "true: served audio"

    def _is_wanted(self, version, key, split, fields, options):
        labels = version.samples[key]["json"]
        if labels["split"] != split or ("enrolment" in fields and "enrolment" not in labels):
            return False
        if "where" not in options:
            return True
        meets, keeps_noise = FILTERS[options["where"]]
        is_met = meets(self.world.file(labels["speech"]), recorded_s(labels))
        if options.get("remix"):
            return is_met
        others = [*voices_of(labels), *([labels["enrolment"]] if "enrolment" in fields else [])]
        return (is_met if labels["speaker"] else keeps_noise) and all(meets(self.world.file(use), 0) for use in others)


def read_shards(folder):
    samples = defaultdict(dict)
    for path in sorted(folder.glob("*/*.tar")):
        with tarfile.open(path) as shard:
            for member in shard:
                key, _, name = member.name.partition(".")
                data, field = io.BytesIO(shard.extractfile(member).read()), support.field_of(name)
                assert field not in samples[key], "accounted for: a sample twice"
                decode = {"flac": lambda file: soundfile.read(file)[0], "npy": np.load, "json": json.load}
                samples[key][field] = decode[name.rpartition(".")[2]](data)
                assert field != "json" or samples[key][field]["split"] == path.parent.name, "true: split"
    for sample in samples.values():
        sample |= {name: sample[name] / sample["json"]["stems_gain"] for name in STEMS if name in sample}
    return dict(samples)


def unpack(batches, only_folder):
    """Each sample, with its dataset's folder."""
    for batch in batches:
        for row, labels in enumerate(batch.metadata):
            sample = {"json": json.loads(json.dumps(labels))}
            for name in ("noisy", "clean", *STEMS, "enrolment"):
                if (audio := getattr(batch, name)) is not None:
                    length = (batch.enrolment_lengths if name == "enrolment" else batch.lengths)[row]
                    assert not audio[row, length:].any(), "true: padding"
                    sample[name] = audio[row, :length].double().numpy()
            yield batch.datasets[row] if batch.datasets else only_folder, sample


def contents(served):
    return Counter(
        (folder, json.dumps(sample["json"]), *(sample[name].tobytes() for name in sorted(sample.keys() - {"json"})))
        for folder, sample in served
    )
