import importlib
import sys

import numpy as np
import pytest
import torch

from noisemill.common.errors import UserError
from noisemill.pipeline.encoders.embedder import Embedder
from noisemill.recipes.embeddings import Embeddings, EncoderChoice
from support import NO_ENCODERS, RATE, voice

NETS = """
import torch
from noisemill.pipeline.encoders.clip_encoder import ClipEncoder
from . import shapes

class Frames(ClipEncoder):
    frames_per_second = 100

    def load(self, folder, width=4, elsewhere=None):
        torch.manual_seed(0)
        self.model = torch.nn.Sequential(torch.nn.Linear(160, width), torch.nn.Dropout(0.5))
        self.bias = torch.load(elsewhere) if elsewhere else 0

    def encode(self, clip):
        return self.model(shapes.frames(clip.mul_(2))) + self.bias

class Slow(Frames):
    frames_per_second = 50
"""
SHAPES = "def frames(clip):\n    return clip.unfold(0, 160, 160)\n"
CLIP = voice(1).astype(np.float32)


@pytest.fixture
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "site/their_nets").mkdir(parents=True)
    for name, text in {"__init__": "", "nets": NETS, "shapes": SHAPES, "other": ""}.items():
        (folder / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(folder.parent)
    importlib.invalidate_caches()
    yield folder
    for name in [name for name in sys.modules if name.startswith("their_nets")]:
        del sys.modules[name]


def embedder(kind="own", encoder="their_nets.nets:Frames", **keys):
    chosen = Embeddings.model_validate({**NO_ENCODERS, kind: {"encoder": encoder, **keys}}).chosen
    return Embedder(chosen, torch.device("cpu"))


def fingerprint(**keys):
    return embedder(**keys).identities()["own"]["fingerprint"]


def test_it_repeats_and_leaves_the_clip_alone(package):
    clip = CLIP.copy()
    first, second = embedder(settings={"width": 6}).embed("own", [clip, clip], RATE)
    assert (first.shape, first.dtype) == ((100, 6), np.float16)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(clip, CLIP)


def test_the_fingerprint_follows_settings_files_weights_and_code(package, tmp_path):
    (model := tmp_path / "model").mkdir()
    (model / "table.txt").write_text("1")
    torch.save(torch.zeros(4), bias := tmp_path / "bias.pt")
    keys = {"model": str(model), "settings": {"elsewhere": str(bias)}}
    seen = [fingerprint(), fingerprint(settings={"width": 5}), fingerprint(**keys)]
    (package / "other.py").write_text("x = 1")
    (package / "shapes.py").write_text(f"# A comment.\n{SHAPES}")
    keys["model"] = str(model := model.rename(tmp_path / "moved"))
    assert fingerprint(**keys) == seen[-1]
    for change in (
        lambda: (model / "table.txt").write_text("2"),
        lambda: torch.save(torch.ones(4), bias),
        lambda: (package / "shapes.py").write_text(SHAPES.replace("clip.unfold", "-clip.unfold")),
        lambda: (package / "nets.py").write_text(NETS.replace("mul_(2)", "mul_(3)")),
    ):
        change()
        seen.append(fingerprint(**keys))
    assert len(set(seen)) == len(seen)


def test_a_recorded_class_is_imported_only_when_it_is_named_again(package):
    identity = {"encoder": "their_nets.nets:Frames", "model": "", "storage": "float16"}
    with pytest.raises(UserError, match="importing it runs its code"):
        EncoderChoice.recorded(identity)
    assert "their_nets" not in sys.modules
    identities = embedder(settings={"width": 3}, storage="uint8").identities()
    again = EncoderChoice.recorded(identities["own"], trusted=[identity["encoder"]])
    assert Embedder({"own": again}, torch.device("cpu")).identities() == identities


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"encoder": "their_nets.nets:Slow"}, r"shape \(100, 4\).*must give about \(50, width\)"),
        ({"settings": {"wdith": 3}}, "unexpected keyword argument 'wdith'"),
        ({"kind": "speaker"}, "embeddings.speaker: their_nets.nets:Frames gives frames"),
    ],
)
def test_a_mistake_is_named_before_any_work(package, keys, message):
    with pytest.raises(UserError, match=message):
        embedder(**keys)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        *(({name: {"encoder": "whisper"}}, "cannot be a name") for name in ("a.b", "a/b", "Content", "x" * 25, "")),
        *(({name: {"encoder": "whisper"}}, "own use") for name in ("noisy", "json", "negatives", "content_range")),
        ({"speakers": None}, "did you mean speaker"),
        ({"a": {"encoder": "campplus", "storage": "uint8"}}, "uint8 is for frames"),
        ({"a": {"encoder": "whisper", "layer": 2}}, "layer is for transformers"),
        ({"a": {"encoder": "whisper", "settings": {"a": 1}}}, "settings is for"),
        ({"a": {"encoder": "a:B", "speedups": ["compile"]}}, "compile is for"),
    ],
)
def test_a_recipe_refuses(given, message):
    with pytest.raises(ValueError, match=message):
        Embeddings.model_validate(given)


def test_a_further_name_can_be_turned_off():
    assert Embeddings.model_validate({"content": None}).model_dump() == Embeddings().model_dump()
