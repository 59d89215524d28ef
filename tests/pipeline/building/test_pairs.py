import lhotse
import numpy as np
import pytest
import soundfile

from noisemill.common.errors import UserError
from noisemill.pipeline.building.builder import build_dataset
from noisemill.pipeline.samples.mixing import pass_through
from noisemill.recipes.loading import load_recipe
from noisemill.training import ShardLoader
from support import RATE, description_of, hiss, read_samples, voice, write, write_corpus

ROWS = [
    # Name, speaker, noise, SNR, test set, and whether it has a reference.
    *((f"train{n}", f"p{n % 3}", f"street{n % 2}", 5, "", True) for n in range(6)),
    ("tested", "p8", "bus", 2.5, "official", True),
    ("blind", "p9", "", "", "real", False),
]


def write_pairs(root, rows=ROWS):
    lines = ["path,clean,speaker,noise,snr_db,test_set"]
    for seed, (name, speaker, noise, snr_db, test_set, has_reference) in enumerate(rows, start=500):
        clean = voice(13 if name == "tested" else 1.2, seed)
        write(root / f"clean/{name}.wav", clean)
        write(root / f"noisy/{name}.wav", clean + 0.3 * hiss(len(clean) / RATE, seed))
        lines.append(f"noisy/{name}.wav,{f'clean/{name}.wav' * has_reference},{speaker},{noise},{snr_db},{test_set}")
    (root / "pairs.csv").write_text("\n".join(lines))
    return {"name": "given", "role": "pairs", "corpus": "table", "path": "pairs.csv", "licence": "CC0"}


def test_pairs_pass_through_and_training_ones_get_groupings(build, tmp_path, monkeypatch):
    root = tmp_path / "audio"
    embeddings = {"semantic": None, "speaker": {"encoder": "whisper-stats"}}
    dataset = build(root, sources=[write_pairs(root)], embeddings=embeddings, mix={"copies": 3})
    assert dataset.splits == ["train", "official", "real"] and dataset.test_sets == ["official", "real"]
    assert description_of(dataset)["sources"]["given"]["licence"] == "CC0"
    samples = {sample["json"]["speech"]["path"]: sample for sample in read_samples(dataset.folder)}
    assert len(samples) == len(dataset.index()) == len(ROWS)
    for name, speaker, noise, snr_db, test_set, has_reference in ROWS:
        meta = (sample := samples[f"noisy/{name}.wav"])["json"]
        assert ("clean" in sample) == has_reference
        for side in {"noisy", "clean"} & sample.keys():
            np.testing.assert_array_equal(sample[side], soundfile.read(root / f"{side}/{name}.wav")[0])
        assert (meta["split"], meta["speaker"], meta["snr_db"]) == (
            test_set or "train",
            f"given:{speaker}",
            snr_db or None,
        )
        assert [entry["group"] for entry in meta["noises"]] == [f"given:{noise}"] * bool(noise)
        assert (len(sample["positives"]), len(sample["negatives"])) == ((0, 0) if test_set else (2, 8))
        assert all(positive["noises"][0]["path"].startswith("noisy/train") for positive in meta["positives"])
    [batch] = ShardLoader(dataset.folder, "real")
    assert batch.clean is None and batch.noisy.shape == (1, 1.2 * RATE)
    cut = lhotse.load_manifest(dataset.folder / "manifests/given_cuts.jsonl.gz")[1]
    np.testing.assert_array_equal(cut.load_clean()[0], samples["noisy/tested.wav"]["clean"])


def test_a_copy_of_a_tested_speaker_stays_out_of_training(build, tmp_path):
    root = write_corpus(tmp_path / "audio")
    pairs = write_pairs(root, ROWS[-2:])
    write(root / "speech/s5/resampled.flac", -0.5 * soundfile.read(root / "clean/tested.wav")[0][2 * RATE : 7 * RATE])
    sources = [pairs, *({"name": role, "role": role, "corpus": "folder", "path": role} for role in ("speech", "noise"))]
    dataset = build(root, sources=sources)
    assert description_of(dataset)["skipped"]["in_test_set"]["files"] == [
        f"speech/s5/{name}.flac" for name in (0, 1, "resampled")
    ]
    assert "speech:s5" not in dataset.index()["speaker"].to_pylist()
    with pytest.raises(UserError, match=r"speech/s5/resampled\.flac.* hold the same recording"):
        build(root, tmp_path / "pinned", sources=sources, splits={"pin": {"train": ["speech:s5"]}})


def test_a_pair_of_two_lengths_is_not_used(build, tmp_path):
    pairs = write_pairs(root := tmp_path / "audio")
    write(root / "clean/train2.wav", voice(1.3))
    with pytest.raises(UserError, match=r"1 unequal_lengths, such as noisy/train2\.wav"):
        build(root, sources=[pairs])


def test_only_a_pair_that_would_clip_is_turned_down():
    full = np.array([-1, 32767 / 32768, 0.25])
    assert pass_through(full, full / 2, None).noisy.tolist() == [-32768, 32767, 8192]
    stored = pass_through(np.array([0.5, 0.25]), np.array([2.0, 1.0]), None)
    assert stored.clean.tolist() == [32767, 16384] and stored.noisy.tolist() == [8192, 4096]


def test_pairs_are_copied_with_and_without_a_reference(build, executor, tmp_path):
    old = build(root := tmp_path / "audio", sources=[write_pairs(root)])
    new, _ = build_dataset(load_recipe(tmp_path / "recipe.yaml"), tmp_path / "v2", executor, old)
    assert new.description.shards == old.description.shards
