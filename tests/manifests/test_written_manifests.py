"""The manifests are written without Lhotse, so Lhotse must find in them exactly what it would have written."""

import gzip
import io
import json
from dataclasses import replace

import pytest
from lhotse import MonoCut, Recording, SupervisionSegment
from lhotse.cut.set import deserialize_cut

from noisemill.manifests.audio.reading import AudioInfo
from noisemill.manifests.audio.source_audio import SourceAudio
from noisemill.manifests.clips import Clip
from noisemill.manifests.lhotse_manifests import write_manifest
from noisemill.recipes.corpora.base import Pair

INFO = AudioInfo(sample_rate=48000, num_frames=96000, num_channels=2, channel=1, peak_to_peak=1)
AUDIO = SourceAudio(None, "ab", INFO, 16000, 0, 32000, True)
PLAIN = Clip("talk", "anna/a.flac", 2, "talk:anna", "/a.flac", "ab", 1, 16000, 8000, 16000, audio=AUDIO)
CLIPS = {
    "speech": replace(PLAIN, language="zh", text="你好", columns={"age": 30, "accent": None}),
    "noise": replace(PLAIN, silences=((0, 1600),)),
    "rir": replace(PLAIN, rt60_s=0.4),
    "pairs": replace(PLAIN, pair=Pair("/clean.flac"), reference=replace(PLAIN, location="/clean.flac")),
}
READERS = {"recordings": Recording.from_dict, "supervisions": SupervisionSegment.from_dict, "cuts": deserialize_cut}


def line_of(kind, role):
    write_manifest(kind, [CLIPS[role]], role, str, file := io.BytesIO())
    return gzip.decompress(file.getvalue()).decode()


@pytest.mark.parametrize("role", CLIPS)
@pytest.mark.parametrize("kind", READERS)
def test_lhotse_writes_back_what_it_reads(kind, role):
    line = line_of(kind, role)
    assert json.dumps(READERS[kind](json.loads(line)).to_dict()) + "\n" == line


def test_a_pair_is_a_cut_with_its_clean_side():
    cut = deserialize_cut(json.loads(line_of("cuts", "pairs")))
    assert isinstance(cut, MonoCut)
    assert (cut.start, cut.duration, cut.channel, cut.recording.duration) == (0.5, 1, 1, 2)
    assert cut.clean.sources[0].source == "/clean.flac"
