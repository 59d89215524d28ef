"""Fresh mixtures of a dataset whose sources are gone."""

import gc
import io
import json
import pickle
import re
import shutil
import uuid

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from rewriting import rewrite_records
from threadpoolctl import threadpool_info, threadpool_limits

import support
from noisemill.common.errors import UserError
from noisemill.common.files import locate
from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.building import dataset_writer
from noisemill.pipeline.building.writing import clip_writer
from noisemill.pipeline.building.writing.clip_writer import stored_bytes
from noisemill.pipeline.dataset.folder import Dataset
from noisemill.pipeline.dataset.remixing import blas_threads, pcm_blocks, stored_clips
from noisemill.pipeline.dataset.remixing.remixer import FIELDS, Remixer, remixer_for
from noisemill.pipeline.dataset.remixing.stored_clips import ClipTable
from support import RATE, decibels, map_here

DRY = {"reverb_probability": 0}


@pytest.fixture
def folder(remixable, tmp_path):
    return shutil.copytree(remixable.folder, tmp_path / "copy")


def read(remixer, *arguments, **keys):
    samples = remixer.read(*arguments, **keys)
    return [sample | {name: sample[name] / 32768 for name in sample.keys() & {"noisy", "clean"}} for sample in samples]


def epoch_of(dataset, epoch=0, split="train", seed=0, mix=None, crop=None):
    remixer = Remixer(dataset, split, seed, mix or {}, crop)
    return read(remixer, range(len(remixer.keys)), FIELDS, epoch)


def same_audio(samples, others):
    return [np.array_equal(ours["noisy"], theirs["noisy"]) for ours, theirs in zip(samples, others, strict=True)]


def problems_of(folder):
    return "\n".join(map(str, audit_datasets([Dataset(folder)], map_here).problems))


def stored_again(audio, **options):
    pcm_blocks.write_blocks(audio, (file := io.BytesIO()).write, **options)
    return pcm_blocks.decode_blocks(file.getvalue())[: len(audio)]


@pytest.mark.parametrize("length", [1, 2044, 2045, 9000])
def test_16_bit_audio_is_stored_exactly(length):
    pcm = np.random.default_rng(length).integers(-32768, 32768, length)
    pcm[0], pcm[-1], pcm[3000:8000] = -32768, 32767, 0
    assert np.array_equal(stored_again(audio := (pcm / 32768).astype(np.float32)), audio)


@pytest.mark.parametrize("seed", range(4))
def test_stored_audio_and_any_stretch_of_stored_speech_are_stored_again_without_a_change(seed):
    audio = (support.hiss(2, seed) * np.geomspace(3, 1e-4, 2 * RATE)).astype(np.float32)
    assert np.array_equal(stored_again(noise := stored_again(audio)), noise)
    stretch = stored_again(audio, has_one_scale=True)[np.random.default_rng(seed).integers(RATE) :]
    assert np.array_equal(stored_again(stretch), stretch)


def test_long_audio_is_stored_piece_by_piece_as_short_audio_is(monkeypatch):
    audio, whole, pieces = support.hiss(40).astype(np.float32), [], []
    name = pcm_blocks.write_blocks(audio, whole.append)
    monkeypatch.setattr(pcm_blocks, "MOST_SAMPLES_HELD", 1)
    assert pcm_blocks.write_blocks(audio, pieces.append) == name and pieces == whole and len(pieces) > 2


def test_a_quiet_stretch_is_stored_as_finely_as_a_loud_one():
    audio = (support.hiss(1) * np.geomspace(30, 1e-7, RATE)).astype(np.float32)
    error = stored_again(audio) - audio
    assert decibels(error[:2000], audio[:2000]) < -70 and decibels(error[-1500:], audio[-1500:]) < -70


def test_epochs_have_the_same_keys_and_other_audio(remixable):
    first, second = epoch_of(remixable, 0), epoch_of(remixable, 1)
    keys = remixable.index("train")["key"].to_pylist()
    assert [sample["json"]["key"] for sample in first] == [sample["json"]["key"] for sample in second] == keys
    assert not any(same_audio(first, second)) and not any(same_audio(first, epoch_of(remixable, seed=1)))
    assert not any(same_audio(first, [remixable.sample(key) for key in keys]))
    remixer = pickle.loads(pickle.dumps(remixer_for(remixable, "train", 0)))
    assert all(same_audio(first[::-1], read(remixer, range(len(keys))[::-1], ["noisy"], 0)))
    assert same_audio(first[:1] * 2, read(remixer, [0, 0], ["noisy"], 0, repeats=[0, 1])) == [True, False]


def test_the_builds_own_draws_give_its_samples_again(remixable):
    """So the stored clips lack nothing that the sources had."""
    for split in ("valid", "test"):
        assert remixer_for(remixable, split, 0) is None
        for fresh in epoch_of(remixable, epoch=3, split=split, seed=5):
            stored = remixable.sample(fresh["json"]["key"])
            assert json.loads(json.dumps(fresh["json"])) == stored["json"]
            for name in ("noisy", "clean"):
                np.testing.assert_allclose(fresh[name], stored[name], atol=2.01 / 32768)


@pytest.mark.parametrize("crop", [None, RATE])
@pytest.mark.parametrize("mix", [DRY, {"target": "reverberant", "reverb_probability": 1, "noises": [2, 3]}])
def test_labels_are_true_and_of_the_split(remixable, mix, crop):
    groups = {group for _, group, split in remixable.groups() if split == "train"}
    for sample in epoch_of(remixable, 2, mix={**mix, "snr_db": [0, 10]}, crop=crop):
        labels, noisy, clean = sample["json"], sample["noisy"], sample["clean"]
        assert 0 <= labels["snr_db"] <= 10 and abs(decibels(clean, noisy - clean) - labels["snr_db"]) < 0.1
        assert abs(decibels(noisy, 1) - labels["level_dbfs"]) < 0.02
        assert sample["length"] == labels["num_samples"] == len(noisy) == (crop or len(clean))
        assert bool(labels["rir"]) == (mix is not DRY)
        assert {use["group"] for use in (*labels["noises"], labels["rir"]) if use} <= groups


@pytest.mark.parametrize("crop", [None, RATE])
def test_every_kind_of_variety_can_be_added(remixable, crop):
    mix = {
        **DRY,
        "speed": [0.7, 1.4],
        "babble_probability": 0.5,
        "clean_probability": 0.2,
        "noise_only_probability": 0.2,
    }
    longest, speakers = (
        Remixer(remixable, "train", 0, mix, crop).longest,
        remixable.index("train")["speaker"].to_pylist(),
    )
    samples = [sample for epoch in range(2) for sample in epoch_of(remixable, epoch, mix=mix, crop=crop)]
    assert {sample["json"].get("mixture") for sample in samples} == {None, "clean", "noise_only"}
    assert (
        any("babble" in sample["json"] for sample in samples)
        and len({sample["json"].get("speed") for sample in samples}) > 9
    )
    for sample, most in zip(samples, [*longest, *longest], strict=True):
        labels, noisy, clean = sample["json"], sample["noisy"], sample["clean"]
        assert len(noisy) == len(clean) == labels["num_samples"] <= most <= (crop or most)
        assert {talker["speaker"] for talker in labels.get("babble", ())} <= set(speakers) - {labels["speaker"]}
        assert labels["snr_db"] is None or abs(decibels(clean, noisy - clean) - labels["snr_db"]) < 0.1


def test_a_crop_is_of_speech_and_reads_only_itself(remixable, monkeypatch):
    paths, sizes = remixable.index("train")["path"].to_pylist(), []
    row, remixer = paths.index("s3/paused.flac"), Remixer(remixable, "train", 0, DRY, RATE)
    decode = pcm_blocks.decode_blocks
    monkeypatch.setattr(pcm_blocks, "decode_blocks", lambda data: sizes.append(len(data)) or decode(data))
    samples = [read(remixer, [row], FIELDS, epoch)[0] for epoch in range(30)]
    assert max(sizes) < 1.3 * 2 * RATE and any(
        sample["json"]["noises"][0]["group"] == "noise:long" for sample in samples
    )
    whole = np.pad(support.voice(1.5, 99), 4 * RATE)
    for sample in samples:
        start = sample["json"]["crop"]["start"]
        assert 3.4 * RATE < start < 5.1 * RATE and sample["json"]["speech"]["offset_s"] == start / RATE
        assert np.corrcoef(sample["clean"], whole[start : start + RATE])[0, 1] > 0.999
    assert len({sample["json"]["crop"]["start"] for sample in samples}) > 25


def test_mixing_holds_blas_to_one_thread_and_then_lets_go(remixable, monkeypatch):
    def threads():
        return {library["num_threads"] for library in threadpool_info() if library["filepath"] in libraries}

    libraries = {library["filepath"] for library in blas_threads._controller().select(user_api="blas").info()}
    monkeypatch.setattr(Remixer, "_sample", lambda *_: threads())
    with threadpool_limits(2, "blas"):
        assert remixer_for(remixable, "train", 0).read([0], FIELDS, 0) == [{1}] and threads() == {2}


def test_a_crop_has_no_transcript(remixable):
    row = remixable.index("train")["path"].to_pylist().index("s0/0.flac")
    whole, cropped = (epoch_of(remixable, crop=crop)[row]["json"] for crop in (2 * RATE, RATE))
    assert (whole["text"], cropped["text"]) == ("Hello there.", None) and whole["measures"] and not cropped["measures"]


@pytest.mark.parametrize(
    ("mix", "message"),
    [
        ({"snr": [0, 5]}, "mix.snr.*snr_db"),
        ({"level_dbfs": [0, 5]}, "full scale is 0"),
        ({"distortions": {"band_limit": {"probability": 1, "bandwidth_hz": 9000}}}, "would remove nothing"),
        ({"copies": 3}, "mix.copies decides which samples"),
        (["snr_db"], "should hold keys"),
    ],
)
def test_a_wrong_mix_is_refused(remixable, mix, message):
    with pytest.raises(UserError, match=message):
        remixer_for(remixable, "train", 0, mix)


def test_no_embedding_is_served_and_no_named_code_imported(remixable):
    with pytest.raises(UserError, match=r"no field semantic.*stored mixtures"):
        remixer_for(remixable, "train", 0).fields(["noisy", "semantic"])
    values = remixable.description.model_dump(mode="json")
    values["recipe"]["mix"]["distortions"] = {"absent:Wobble": {"probability": 1}}
    named = Dataset(remixable.folder, type(remixable.description).model_validate(values))
    with pytest.raises(UserError, match="absent:Wobble, and no code is imported"):
        remixer_for(named, "train", 0)
    assert remixer_for(named, "train", 0, {"distortions": None})
    with pytest.raises(UserError, match=r"shards.remixable=true"):
        remixer_for(Dataset(remixable.folder, named.description.model_copy(update={"remix_files": ()})), "train", 0)


def test_a_url_gives_the_same_audio(remixable):
    url = locate(f"memory://{uuid.uuid4().hex}")
    for path, data in support.file_bytes(remixable.folder).items():
        (url / path).write_bytes(data)
    assert all(same_audio(epoch_of(Dataset(url)), epoch_of(remixable)))


@pytest.mark.slow
def test_a_helper_process_gives_the_same_audio_and_its_errors_and_ends(folder):
    dataset, others = Dataset(folder), set(psutil.Process().children())
    mix = {"distortions": {"clipping": {"probability": 0.5}, "wind": {"probability": 0.5}}, "noises": 2}
    remixer = remixer_for(dataset, "train", 0, mix, threaded=True)
    rows = range(len(remixer.keys))
    assert all(same_audio(read(remixer, rows, FIELDS, 0), epoch_of(dataset, mix=mix)))
    [helper] = set(psutil.Process().children()) - others
    helper.kill()
    with pytest.raises(UserError, match="worker of the loader has ended, with status -9"):
        read(remixer, rows, FIELDS, 0)
    (folder / "_remix/train.noise-000000.pcm").unlink()
    with pytest.raises(UserError, match=r"train.noise-000000.pcm is missing"):
        read(remixer, rows, FIELDS, 0)
    [helper] = set(psutil.Process().children()) - others
    del remixer
    gc.collect()
    assert not helper.is_running()


@pytest.mark.parametrize("damage", ["flip", "swap", "cut"])
def test_damaged_audio_is_never_mixed_and_fails_the_audit(folder, damage):
    data = bytearray((path := folder / "_remix/train.speaker-000000.pcm").read_bytes())
    if damage == "flip":
        data[5000] ^= 1
    elif damage == "swap":
        data[:8192] = data[4096:8192] + data[:4096]
    path.write_bytes(data[:-4096] if damage == "cut" else data)
    with pytest.raises(
        UserError, match=r"speaker-000000.pcm is (damaged in the audio of speech/s0|missing, or is not)"
    ):
        epoch_of(Dataset(folder))
    assert "_remix/train.speaker-000000.pcm: " in problems_of(folder)


@pytest.mark.parametrize(
    ("kind", "relabelled", "message"),
    [
        ("noise", False, r"is of the noise noise:n\d, which splits.csv does not give to train"),
        ("room", False, r"the room rir:\w+ is in train \(_remix/train.parquet\) and in test"),
        ("noise", True, r"in train \(_remix/train.parquet\) and noise/n\d/a.wav in test .* are the same file"),
        ("speaker", True, "is the speech of sample .*, which is not in train"),
    ],
)
def test_the_audit_finds_a_stored_clip_of_another_split(folder, kind, relabelled, message):
    assert problems_of(folder) == ""
    train, test = (pq.read_table(folder / f"_remix/{name}.parquet").to_pylist() for name in ("train", "test"))
    native, foreign = (next(row for row in rows if row["kind"] == kind) for rows in (train, test))
    if relabelled:
        foreign["labels"] = json.dumps(json.loads(native["labels"]) | {"sha256": "0" * 64, "measures": {}})
    pq.write_table(pa.Table.from_pylist([*train, foreign], stored_clips.CLIPS_SCHEMA), folder / "_remix/train.parquet")
    assert re.search(message, problems_of(rewrite_records(folder)))


def test_pairs_are_remixed_with_their_own_noises(build, tmp_path):
    lines = ["path,clean,speaker,noise,test_set"]
    for number in range(5):
        support.write(tmp_path / f"in/clean/{number}.wav", clean := support.voice(1.2, number))
        support.write(tmp_path / f"in/noisy/{number}.wav", clean + 0.3 * support.hiss(1.2, number))
        lines.append(f"noisy/{number}.wav,clean/{number}.wav,p{number},n{number},{'official' * (number == 4)}")
    (tmp_path / "in/pairs.csv").write_text("\n".join(lines))
    pairs = {"name": "given", "role": "pairs", "corpus": "table", "path": "pairs.csv"}
    dataset = build(tmp_path / "in", sources=[pairs], shards={"remixable": True})
    shutil.rmtree(tmp_path / "in")
    for sample in epoch_of(dataset):
        labels, noise = sample["json"], sample["noisy"] - sample["clean"]
        [added] = labels["noises"]
        assert np.corrcoef(sample["clean"], support.voice(1.2, int(labels["speaker"][-1])))[0, 1] > 0.999
        number = int(added["group"][-1])
        assert np.corrcoef(noise, support.hiss(1.2, number))[0, 1] > 0.99 and number < 4
        assert abs(decibels(sample["clean"], noise) - labels["snr_db"]) < 0.1
    assert remixer_for(dataset, "official", 0) is None
    with pytest.raises(UserError, match="official test set"):
        remixer_for(dataset, "official", 0, DRY)
    with pytest.raises(UserError, match="has no rooms"):
        remixer_for(dataset, "train", 0, {"reverb_probability": 0.5})


def test_a_stopped_build_keeps_its_clips_and_stores_each_once(build, tmp_path, monkeypatch):
    keys = {"splits": {"disjoint": ["speaker"]}, "shards": {"remixable": True}}
    monkeypatch.setattr(clip_writer, "FILE_BLOCKS", 60)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(dataset_writer, "SplitWriter", lambda *_: 1 / 0)
        build(**keys)
    lost, *kept = sorted(tmp_path.glob("dataset/_remix/*.pcm"))
    before, lost_bytes = [path.stat().st_ino for path in kept], lost.read_bytes()
    lost.unlink()
    (leftover := lost.with_name("train.noise-000099.pcm")).touch()
    estimates = []
    monkeypatch.setattr(
        dataset_writer, "stored_bytes", lambda *given: estimates.append(stored_bytes(*given)) or estimates[0]
    )
    dataset = build(**keys)
    assert [path.stat().st_ino for path in kept] == before and lost.read_bytes() == lost_bytes and not leftover.exists()
    assert sum(entry.bytes for entry in dataset.description.remix_files) == sum(estimates[0].values())
    noises = [ClipTable(dataset, split).table.filter(pc.field("kind") == "noise") for split in dataset.splits]
    assert len(noises[0]) == 6 and noises[0] == noises[1] == noises[2]
