import numpy as np
import pytest
import soundfile
from lhotse import AudioSource, CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet
from lhotse.utils import fastcopy

from noisemill.common.errors import UserError
from support import RATE, voice, write


@pytest.fixture
def manifests(tmp_path):
    """One recording of three channels, which lie in two files."""
    write(tmp_path / "wav/pair.wav", np.stack([voice(4, 0), voice(4, 1)], axis=1))
    write(tmp_path / "wav/single.wav", voice(4, 2))
    sources = [
        AudioSource("file", [0], str(tmp_path / "wav/single.wav")),
        AudioSource("file", [1, 2], str(tmp_path / "wav/pair.wav")),
    ]
    recordings = RecordingSet([Recording("meeting", sources, RATE, 4 * RATE, 4.0)])
    supervisions = SupervisionSet.from_segments(
        SupervisionSegment(f"s{n}", "meeting", start, duration, n, f"Text {n}", "en", f"00{n}")
        for n, (start, duration) in enumerate([(0, 4), (0.5, 1.25), (2, 1.5)])
    )
    recordings.to_file(tmp_path / "recordings.jsonl.gz")
    supervisions.to_file(tmp_path / "supervisions.json")
    return recordings, supervisions


@pytest.fixture
def cuts(manifests):
    return CutSet.from_manifests(*manifests).trim_to_supervisions(keep_overlapping=False).to_eager()


def audio_of(file):
    if file.part is None:
        return soundfile.read(file.location, dtype="float32")[0]
    start, duration_s = round(file.part.offset_s * RATE), file.part.duration_s
    frames = -1 if duration_s is None else round(duration_s * RATE)
    return soundfile.read(file.location, frames, start, dtype="float32", always_2d=True)[0][:, file.part.channel]


def test_offsets_and_channels_give_the_audio_that_lhotse_loads(listed, manifests, cuts, tmp_path):
    files = listed("lhotse", "speech", path="recordings.jsonl.gz", supervisions="supervisions.json").files
    assert [(file.path, file.group, file.text) for file in files] == [
        ("wav/pair.wav", "x:001", "Text 1"),
        ("wav/pair.wav", "x:002", "Text 2"),
        ("wav/single.wav", "x:000", "Text 0"),
    ]
    assert files[-1].part is None
    by_text = {cut.supervisions[0].text: cut for cut in cuts}
    for file in files:
        np.testing.assert_array_equal(audio_of(file), by_text[file.text].load_audio()[0])
    for same in (cuts, CutSet.from_manifests(*manifests)):
        same.to_file(tmp_path / "cuts.jsonl")
        assert listed("lhotse", "speech", path="cuts.jsonl").files == files


def test_a_supervision_that_its_cut_truncates_loses_its_text(listed, cuts, tmp_path):
    cut = next(cut for cut in cuts if cut.channel == 2).truncate(offset=0.25, duration=1)
    CutSet([cut]).to_file(tmp_path / "cuts.jsonl")
    [file] = listed("lhotse", "speech", path="cuts.jsonl").files
    assert file.text is None
    np.testing.assert_array_equal(audio_of(file), cut.load_audio()[0])


def test_noise_is_grouped_by_recording_unless_it_names_a_group(listed, cuts, tmp_path):
    assert [file.group for file in listed("lhotse", "noise", path="recordings.jsonl.gz").files] == ["x:meeting"]
    CutSet([fastcopy(cuts[0], supervisions=[], custom={"group": "demand:TBUS"})]).to_file(tmp_path / "cuts.jsonl")
    assert [file.group for file in listed("lhotse", "noise", path="cuts.jsonl").files] == ["demand:TBUS"]


def test_resampled_cuts_are_the_same_clips(listed, cuts, tmp_path):
    cuts.to_file(tmp_path / "cuts.jsonl")
    cuts.resample(24000).to_file(tmp_path / "resampled.jsonl")
    assert listed("lhotse", "speech", path="resampled.jsonl") == listed("lhotse", "speech", path="cuts.jsonl")


def test_trimming_to_supervisions_that_overlap_lists_each_once(listed, manifests, tmp_path):
    supervisions = SupervisionSet.from_segments(
        SupervisionSegment(f"s{n}", "single", start, duration, 0, f"Text {n}", speaker=speaker)
        for n, (start, duration, speaker) in enumerate([(0, 2.1, "a"), (1.7, 2, "b"), (0.3, 0.6, "b"), (2, 1, "a")])
    )
    whole = CutSet.from_manifests(RecordingSet([Recording.from_file(tmp_path / "wav/single.wav")]), supervisions)
    whole.to_file(tmp_path / "whole.jsonl")
    whole.trim_to_supervisions().to_file(tmp_path / "trimmed.jsonl")
    files = listed("lhotse", "speech", path="trimmed.jsonl").files
    assert files == listed("lhotse", "speech", path="whole.jsonl").files
    assert sorted(file.text for file in files) == [f"Text {n}" for n in range(4)]


def with_source(cut, kind, source):
    return fastcopy(cut, recording=fastcopy(cut.recording, sources=[AudioSource(kind, [0, 1, 2], source)]))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda cut: cut.perturb_speed(1.1), "transform Speed"),
        (lambda cut: cut.mix(cut), "is a MixedCut"),
        (lambda cut: cut.drop_supervisions(), "lists no speech"),
        (lambda cut: cut.map_supervisions(lambda one: fastcopy(one, speaker=None)), "has no speaker"),
        (lambda cut: fastcopy(cut, channel=7), "lacks the channel"),
        (lambda cut: with_source(cut, "command", "touch ran"), "`command` source"),
        (lambda cut: with_source(cut, "url", "memory://absent/a.wav"), "none of the files"),
        (lambda cut: with_source(cut, "url", "pipe:touch ran"), "nothing is run"),
        (lambda cut: with_source(cut, "file", "pipe:touch ran"), "nothing is run"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(listed, cuts, tmp_path, monkeypatch, change, cause):
    monkeypatch.chdir(tmp_path)
    CutSet([change(cuts[0])]).to_file(tmp_path / "cuts.jsonl")
    with pytest.raises(UserError, match=cause):
        listed("lhotse", "speech", path="cuts.jsonl")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"path": "wav"}, "is not a file"),
        ({"path": "recordings.jsonl.gz"}, "Set its `supervisions`"),
        ({"path": "supervisions.json"}, "not a recording"),
        ({"path": "recordings.jsonl.gz", "supervisions": "recordings.jsonl.gz"}, "not a Lhotse supervision"),
        ({"path": "recordings.jsonl.gz", "supervisions": "absent.jsonl"}, "Correct `supervisions`"),
        ({"path": "cut.jsonl.gz"}, "not a Lhotse manifest"),
        ({"path": "wav/pair.wav"}, "expected .jsonl"),
    ],
)
def test_the_wrong_manifest(listed, manifests, tmp_path, keys, cause):
    (tmp_path / "cut.jsonl.gz").write_bytes((tmp_path / "recordings.jsonl.gz").read_bytes()[:60])
    with pytest.raises(UserError, match=cause):
        listed("lhotse", "speech", **keys)
