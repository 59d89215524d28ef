"""ECAPA-TDNN speaker embeddings, from checkpoints of SpeechBrain's network."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from ...common.extras import require
from .base import Encoder, Footprint
from .checkpoints import fetch

WEIGHTS = "embedding_model.ckpt"


class Ecapa(Encoder):
    """Its sizes are read from the weights, since loading SpeechBrain's hyperparams.yaml would run what it names."""

    name = "ecapa"
    files = (WEIGHTS,)
    settings: ClassVar[dict[str, Any]] = {"front_end": "speechbrain-fbank", "mean_removed": True}

    @classmethod
    def _footprint(cls, model: str) -> Footprint:
        state = _read_state(fetch(model, cls.files))
        return Footprint(len(state["fc.conv.weight"]), sum(tensor.nbytes for tensor in state.values()))

    def _load(self, folder: Path) -> tuple[list[Path], Any]:
        require("speechbrain", "ecapa")
        from speechbrain.lobes.features import Fbank
        from speechbrain.lobes.models.ECAPA_TDNN import ECAPA_TDNN

        state = _read_state(folder)
        channels, bands, _ = state["blocks.0.conv.conv.weight"].shape
        self.width = len(state["fc.conv.weight"])
        self._network = ECAPA_TDNN(
            bands,
            lin_neurons=self.width,
            channels=[channels] * 4 + [len(state["mfa.conv.conv.weight"])],
            attention_channels=len(state["asp.tdnn.conv.conv.weight"]),
        )
        self._network.load_state_dict(state, strict=True)
        self._network.eval().requires_grad_(False).to(self.device)
        self._fbank = Fbank(n_mels=bands).to(self.device)
        return [folder / WEIGHTS], None

    def _encode(self, clips: Sequence[np.ndarray]) -> list[torch.Tensor]:
        """One at a time, since padding changes the embedding."""
        features = (self._fbank(torch.tensor(clip, device=self.device)[None]) for clip in clips)
        return [self._network(frames - frames.mean(dim=1, keepdim=True)).flatten().cpu() for frames in features]


def _read_state(folder: Path) -> dict[str, torch.Tensor]:
    return torch.load(folder / WEIGHTS, map_location="cpu", weights_only=True)
