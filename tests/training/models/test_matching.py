"""The comparison of a mixture's frames with an enrolment's."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from noisemill.training.models.matching import MATCH_CHANNELS, PITCH_HZ, PITCHES, enrolment_frames, matches, profile
from noisemill.training.models.mel import Mel, MelConfig
from support import RATE, voice

MEL = Mel(MelConfig(n_fft=640, hop=160, bands=96))


def harmonics(pitch_hz, seconds=1):
    phases = 2 * torch.pi * pitch_hz * torch.arange(seconds * RATE) / RATE
    return sum(torch.sin(order * phases) / order for order in range(1, 7000 // pitch_hz))[None] / 20


def frames_of(audio, length=None):
    return enrolment_frames(MEL, audio, torch.tensor([length or audio.shape[1]]))


@pytest.mark.parametrize("seed", range(4))
def test_neither_level_nor_padding_changes_an_enrolment(seed):
    rng = np.random.default_rng(seed)
    audio = torch.tensor(voice(rng.uniform(1, 8), seed))[None].float()
    padded = F.pad(audio * 2.0 ** rng.integers(-8, 3), (0, rng.integers(1, RATE)))
    torch.testing.assert_close(frames_of(padded, audio.shape[1]), frames_of(audio), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("enrolled", "other"), [(110, 190), (190, 110), (200, 255)])
def test_a_match_favours_the_harmonics_of_the_enrolled_voice(enrolled, other):
    enrolment = frames_of(torch.cat([harmonics(enrolled * 4 // 3), harmonics(enrolled)], dim=1))
    alone, mixed = (
        matches(MEL, MEL(audio), enrolment)[0, 50].view(-1, MATCH_CHANNELS)[:, :2]
        for audio in (harmonics(enrolled), harmonics(enrolled) + harmonics(other) / 2)
    )
    ours, theirs = (MEL.filters[round(hz * 640 / RATE)].argmax() for hz in (enrolled, other))
    assert (alone[ours].abs() < 0.1).all() and (mixed[ours] > mixed[theirs] + 0.5).all()


@pytest.mark.parametrize("pitch_hz", [85, 120, 175, 240, 330])
def test_a_profile_peaks_at_the_pitch_whatever_the_pauses(pitch_hz):
    plain, paused = (profile(MEL, frames_of(F.pad(harmonics(pitch_hz, 3), (0, pause))))[0] for pause in (0, RATE))
    assert np.geomspace(*PITCH_HZ, PITCHES)[plain[:PITCHES].argmax()] == pytest.approx(pitch_hz, rel=0.05)
    torch.testing.assert_close(paused[:PITCHES], plain[:PITCHES], atol=0.05, rtol=0)
