import torch

from noisemill.training.models.mel import Mel
from noisemill.training.trainer.augmentation import augment
from noisemill.training.trainer.config import load_config
from noisemill.training.trainer.job import Job
from noisemill.training.trainer.objective import draw


def test_equalising_the_noise_never_restores_speech_that_a_distortion_removed(build, tmp_path):
    dataset = build(mix={"distortions": {"band_limit": {"probability": 0.5}}})
    config = load_config("hfmse-small", ["augmentation.equalise_db=0", "trainer.loader_workers=0"])
    mel, seen = Mel(config.model.mel), set()
    for batch in Job(config=config, data=dataset.folder, run=tmp_path).loader("train"):
        noisy, clean = (mel.stft(audio, batch.lengths) for audio in (batch.noisy, batch.clean))
        frames, curves = mel.num_frames(batch.lengths), draw(batch, config, 0).curves
        augmented = augment(noisy, clean, frames, mel, config.augmentation, curves)[0]
        for before, after, metadata in zip(noisy, augmented, batch.metadata, strict=True):
            seen.add(is_distorted := bool(metadata["distortions"]))
            assert torch.allclose(after, before, atol=1e-4) == is_distorted
    assert seen == {False, True}
