"""CAM++ with real weights, on real speech."""

import json
import shutil

import numpy as np
import pytest
import torch

from noisemill.manifests.audio.reading import read_whole
from noisemill.pipeline.encoders.campplus import CampPlus
from support import RATE, funasr_campplus, read_samples, source, write


@pytest.fixture(scope="module")
def speech(real_audio):
    """Each speaker's files."""
    return {
        folder.name: sorted(path for path in folder.iterdir() if path.suffix != ".txt")
        for folder in sorted((real_audio / "speech").iterdir())
    }


def start_of(path, seconds):
    return read_whole(str(path), RATE)[0][: round(seconds * RATE)].astype(np.float32)


@pytest.fixture
def groupings(build, speech, real_audio, tmp_path):
    """Builds three seconds of each speaker with these weights. Returns the dataset and its audit's figures."""

    def run(model, **keys):
        for speaker, paths in speech.items():
            write(tmp_path / f"audio/speech/{speaker}/a.flac", start_of(paths[0], 3))
        sources = [source("speech"), *(source(role, path=str(real_audio / role)) for role in ("noise", "rir"))]
        embeddings = {"semantic": None, "speaker": {"encoder": "campplus", "model": str(model)}}
        dataset = build(tmp_path / "audio", sources=sources, embeddings=embeddings, **keys)
        audit = json.loads((dataset.folder / "audit.json").read_text())
        assert audit["sound"]
        return dataset, audit["datasets"][0]["groupings"]

    return run


def test_it_matches_funasr_alone_and_beside_any_batch_mates(real_campplus, speech):
    lengths_s = [0.07, 0.5, 1.99, 2.015, 2.03, 4.1, 9]  # Its pooling has segments of two seconds.
    clips = [start_of(paths[0], seconds) for paths, seconds in zip(speech.values(), lengths_s, strict=False)]
    clips += [clips[3] / 1000, np.pad(clips[2], RATE)]
    encoder, expected = CampPlus(str(real_campplus)), np.stack(list(map(funasr_campplus(real_campplus), clips)))
    for embeddings in ([encoder([clip])[0] for clip in clips], encoder(clips), encoder(clips[::-1])[::-1]):
        errors = np.linalg.norm(embeddings - expected, axis=1) / np.linalg.norm(expected, axis=1)
        assert errors.max() < 1e-4


@pytest.mark.slow
def test_its_groupings_separate_and_are_funasrs_embeddings(groupings, real_campplus):
    dataset, separation = groupings(real_campplus)
    overall = separation["overall"]
    assert separation["separates"] and overall["positives"]["median"] > 0.7 > 0.15 > overall["negatives"]["median"]
    assert separation["by_snr"][0]["positives"]["median"] < separation["by_snr"][-1]["positives"]["median"]
    embed, samples = funasr_campplus(real_campplus), read_samples(dataset.folder, "test")
    targets = {sample["json"]["key"]: embed(sample["clean"]) for sample in samples}
    for sample in samples:
        np.testing.assert_allclose(sample["speaker"], embed(sample["noisy"]), atol=1e-3)
        expected = [targets[negative["key"]] for negative in sample["json"]["negatives"]]
        np.testing.assert_allclose(sample["negatives"], expected, atol=1e-3)


@pytest.mark.slow
def test_random_weights_pass_the_audit_and_are_said_not_to_separate(groupings, speech, tmp_path):
    """In loud noise they mostly tell positives from negatives, which are clean. The control shows why."""
    from funasr.models.campplus.model import CAMPPlus
    from funasr.models.campplus.utils import extract_feature

    torch.manual_seed(0)
    network = CAMPPlus(memory_efficient=False)
    for module in network.modules():
        if hasattr(module, "momentum"):
            module.momentum = None
    with torch.no_grad():
        network(extract_feature([torch.from_numpy(start_of(paths[0], 1.5)) for paths in [*speech.values()][:12]])[0])
    (tmp_path / "random").mkdir()
    torch.save(network.state_dict(), tmp_path / "random/model.pt")
    dataset, separation = groupings(tmp_path / "random", mix={"snr_db": [-5, 0]})
    assert separation["overall"]["equal_error_rate"] < 0.15 < 0.3 < separation["overall"]["control_equal_error_rate"]
    assert separation["separates"] is False and "do NOT separate" in (dataset.folder / "report.html").read_text()


@pytest.mark.slow
def test_it_ties_one_person_under_two_names(build, real_campplus, speech, corpus, tmp_path):
    root, twins = tmp_path / "audio", [speaker for speaker, paths in speech.items() if len(paths) >= 6]
    for speaker, paths in speech.items():
        names = {speaker: paths[:2]} | ({f"{speaker}-again": paths[-2:]} if speaker in twins else {})
        for name, chosen in names.items():
            for path in chosen:
                write(root / f"speech/{name}/{path.stem}.flac", start_of(path, 4))
    for role in ("noise", "rir"):
        shutil.copytree(corpus / role, root / role)
    dataset = build(root, splits={"voices": {"encoder": "campplus", "model": str(real_campplus)}})
    ties = {frozenset(tie.groups) for tie in dataset.description.voices.ties}
    true_pairs = {frozenset((f"speech:{speaker}", f"speech:{speaker}-again")) for speaker in twins}
    assert len(true_pairs) > 10 and true_pairs <= ties and len(ties - true_pairs) < len(true_pairs)
