"""The training of the screen's network."""

import numpy as np
import pytest
import torch

from noisemill.manifests.audio import estimator
from noisemill.recipes.reverberation import measure_c50
from noisemill.training.screen.corpus import share_of
from noisemill.training.screen.examples import Mixer
from noisemill.training.screen.network import ScreenNetwork, losses
from support import RATE, clean_voice, hiss, impulses, write


def test_c50_is_the_energy_within_50_ms_of_the_direct_path_over_the_rest():
    assert measure_c50(impulses({300: -1, 900: 1, 1300: 0.5}), RATE) == pytest.approx(10 * np.log10(8), abs=0.05)


def test_mixtures_repeat_and_the_network_in_numpy_is_the_one_that_trains(tmp_path):
    for name in [name for name in map(str, range(9)) if share_of(name) == "training"][:2]:
        write(tmp_path / f"speech/{name}/0.flac", np.pad(clean_voice(3, int(name)), RATE // 4))
        write(tmp_path / f"noise/hiss/1-{name}-A.flac", hiss(2, int(name)))
    batch, again = (Mixer(tmp_path, "training", 12, np.random.default_rng(0)).batch() for _ in range(2))
    assert all(map(np.array_equal, batch, again))
    torch.manual_seed(0)
    network = ScreenNetwork()
    assert all(0 < loss < np.inf for loss in losses(network, batch).values())

    inputs, has_sound = batch.inputs[0].astype(np.float32), batch.powers[0].sum(axis=1) > estimator.SOUND_POWER
    expected = network(*(torch.from_numpy(array[None]) for array in (inputs, batch.summaries[0], has_sound)))[0]
    assert estimator.run_network(inputs, has_sound, network.layers()) == pytest.approx(expected.detach(), abs=0.01)
    with np.load(estimator.WEIGHTS) as shipped:
        assert {key: shipped[key].shape for key in shipped} == {k: v.shape for k, v in network.arrays().items()}
