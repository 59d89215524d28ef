import numpy as np
import pytest

from noisemill.common.errors import UserError
from noisemill.manifests.scan import scan_listings
from noisemill.recipes.corpora.base import Skip, Workspace
from support import RATE, map_here, recipe_for, source, voice, write


def scan(root, skipped=(), **keys):
    recipe = recipe_for(root, root, sources=[source("speech", **keys), source("noise")])
    speech = recipe.sources[0]
    listing = speech.listing(Workspace(0, RATE, root, map_here))
    listing.skipped.extend(skipped)
    return scan_listings([(speech, listing)], recipe, map_here, {})[0]


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "speech/s/good.flac", voice(2)).parent


def test_bad_files_are_named_by_reason(tmp_path, folder):
    (folder / "garbage.wav").write_bytes(b"not audio" * 50)
    (folder / "cut.flac").write_bytes((folder / "good.flac").read_bytes()[:30000])
    (folder / "link.wav").symlink_to("nowhere")
    (folder / "nothing.wav").touch()
    write(folder / "header.wav", np.zeros(0))
    write(folder / "zeros.wav", np.zeros(2 * RATE))
    write(folder / "dc.wav", np.full(96000, 0.3), 48000)
    write(folder / "dither.wav", np.random.default_rng(0).integers(-1, 2, 2 * RATE).astype(np.int16))
    write(folder / "nan.wav", np.append(voice(2), np.nan), subtype="FLOAT")
    write(folder / "inf.wav", np.append(voice(2, rate=48000), np.inf), 48000, subtype="FLOAT")
    write(folder / "brief.wav", voice(0.5))
    (folder / "._good.flac").write_bytes(b"\0\5\26\7")
    (folder / "pointer.wav").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    (folder / "phone.m4a").write_bytes(b"ftyp")
    (folder / "notes.xyz").write_text("Recorded on Monday.")
    write(folder / ".trash/old.wav", voice(2))

    scanned = scan(tmp_path, max_skipped_share=1)
    assert [clip.name for clip in scanned.clips] == ["speech/s/good.flac"]
    assert scanned.skipped == {
        "empty": ["s/header.wav", "s/nothing.wav"],
        "hidden_folder": ["s/.trash"],
        "lfs_pointer": ["s/pointer.wav"],
        "non_finite": ["s/inf.wav", "s/nan.wav"],
        "sidecar": ["s/._good.flac"],
        "silent": ["s/dc.wav", "s/dither.wav", "s/zeros.wav"],
        "too_short": ["s/brief.wav"],
        "cut_short": ["s/cut.flac"],
        "unreadable": ["s/garbage.wav", "s/phone.m4a"],
        "broken_link": ["s/link.wav"],
        "not_audio": ["s/notes.xyz"],
    }
    with pytest.raises(UserError, match=r"(?s)loses 12 of 14 files.*max_skipped_share.*git lfs pull"):
        scan(tmp_path)


def test_sidecars_and_short_files_are_not_losses(tmp_path, folder):
    (folder / "._good.flac").touch()
    write(folder / "brief.wav", voice(0.5))
    assert len(scan(tmp_path, max_skipped_share=0).clips) == 1


def test_a_reason_that_a_corpus_class_makes_up_is_a_loss(tmp_path, folder):
    with pytest.raises(UserError, match=r"(?s)loses 1 of 2 files.*1 bad_take"):
        scan(tmp_path, [Skip("a.wav", "bad_take")])


def test_a_source_without_audio(tmp_path):
    with pytest.raises(UserError, match="is not a folder"):
        scan(tmp_path)
    (tmp_path / "speech").mkdir()
    with pytest.raises(UserError, match="speech has no usable audio"):
        scan(tmp_path)


def test_only_a_whole_recording_keeps_its_transcript(tmp_path, folder):
    write(folder / "long.flac", voice(20))
    for name in ("good", "long"):
        (folder / f"{name}.txt").write_text(name)
    texts = [segment.text for clip in scan(tmp_path).clips for segment in clip.segments(0)]
    assert texts[0] == "good"
    assert len(texts) >= 3 and not any(texts[1:])
