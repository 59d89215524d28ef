"""What `enhance` reads, and what it may replace."""

import shutil

import numpy as np
import pytest
import soundfile
from encoded import encode, losing
from rich.progress import Progress

from noisemill.common.errors import UserError
from noisemill.training.enhancer import files as files_module
from noisemill.training.enhancer.files import enhance_files, pair_outputs
from noisemill.training.enhancer.provenance import hash_samples, is_own_result, read_tag
from noisemill.training.enhancer.recordings import SpooledRecording
from noisemill.training.models.mel import MelConfig
from support import RATE, file_bytes, voice, write


class Halver:
    """Stands in for a model."""

    weights_id = "0123456789ab"

    def read(self, blocks, sample_rate, scratch):
        return SpooledRecording(blocks, sample_rate, MelConfig(sample_rate=RATE), scratch, 0)

    def process(self, recordings, seed, report):
        for track in (track for recording in recordings for track in recording.tracks):
            track.add_enhanced(track.noisy.read(0, len(track.noisy)) / 2, last=True)


def enhance(inputs, out):
    return enhance_files(Halver(), pair_outputs(inputs, out), out, 0, Progress(disable=True))


@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
@pytest.mark.parametrize("most_bytes", [1000, 2**31])
def test_an_earlier_result_is_replaced_until_it_is_edited(tmp_path, monkeypatch, subtype, most_bytes):
    monkeypatch.setattr(files_module, "WAV_MOST_BYTES", most_bytes)
    source, result = tmp_path / "in/a.wav", tmp_path / "out/a.wav"
    for seed in (0, 1):
        write(source, np.stack([voice(5, seed), voice(5, 9)], axis=1), subtype=subtype)
        assert not enhance([source], result.parent)
        assert is_own_result(result) and read_tag(result).source == hash_samples(source)
    result.write_bytes(result.read_bytes()[:-400] + bytes(400))
    assert read_tag(result)
    with pytest.raises(UserError, match=r"a\.wav would be overwritten"):
        pair_outputs([source], result.parent)


@pytest.mark.parametrize("kind", ["wav", "flac", "link", "folder"])
def test_references_are_refused_as_an_out_before_any_work(tmp_path, kind):
    noisy, clean = write(tmp_path / "noisy/a.wav", voice(0.2)).parent, tmp_path / "clean"
    clean.mkdir()
    if kind == "link":
        (clean / "a.wav").symlink_to("unmounted")
    elif kind == "folder":
        (clean / "a.wav").mkdir()
    else:
        write(clean / f"a.{kind}", voice(0.2, 1))
    with pytest.raises(UserError, match="Choose another --out"):
        pair_outputs([noisy], clean)


def test_a_call_keeps_its_length_and_its_lost_packets_are_silence(tmp_path):
    (call := tmp_path / "a.webm").write_bytes(encode(voice(4), "webm", "libopus", RATE, retime=losing(1, 2.5)))
    assert not enhance([call], tmp_path / "out")
    audio, rate = soundfile.read(tmp_path / "out/a.wav")
    assert len(audio) / rate == pytest.approx(4, abs=0.01)
    assert np.abs(audio[round(1.1 * rate) : round(2.4 * rate)]).max() < 1e-4 < audio[-rate:].std()


def test_results_may_lie_beside_their_input_and_its_transcript(tmp_path):
    source = write(tmp_path / "a.flac", voice(0.2))
    (tmp_path / "a.txt").write_text("Hello.")
    assert not enhance([source], tmp_path) and not enhance([source], tmp_path)


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    outputs = pair_outputs([write(tmp_path / "a.wav", voice(0.2))], out := tmp_path / "out")
    write(out / "a.wav", voice(0.2, 1))
    before = file_bytes(out)
    [failure] = enhance_files(Halver(), outputs, out, 0, Progress(disable=True))
    assert "would be overwritten" in failure and file_bytes(out) == before


def test_a_long_mp3_has_no_gaps_whatever_its_suffix(tmp_path):
    source = write(tmp_path / "a.mp3", voice(9))
    assert not enhance([shutil.copy(source, tmp_path / "b.dat")], tmp_path / "out")
    np.testing.assert_allclose(soundfile.read(tmp_path / "out/b.wav")[0], soundfile.read(source)[0] / 2, atol=1e-4)
