"""Computes the conditions of audio at any rate. The build and enhancement share it, so they cannot differ."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ..manifests.audio import resample
from ..recipes.errors import UserError
from ..recipes.schema import EncoderChoice
from .embeddings import Embeddings, Jobs
from .encoders import ENCODERS
from .encoders.base import SAMPLE_RATE, Footprint
from .encoders.checkpoints import explain_load_errors, fetch
from .encoders.devices import copies_that_fit
from .mixing import to_float
from .shards import EMBEDDING_DTYPES

Choices = Mapping[str, EncoderChoice]  # By kind: semantic, speaker.


def footprints(choices: Choices) -> dict[str, Footprint]:
    return {
        f"{choice.encoder} ({choice.model})": ENCODERS[choice.encoder].footprint(choice.model)
        for choice in choices.values()
    }


def download(choices: Choices) -> None:
    for choice in choices.values():
        with explain_load_errors(choice.encoder, choice.model):
            fetch(choice.model, ENCODERS[choice.encoder].files)


class Embedder:
    def __init__(self, choices: Choices, device: torch.device) -> None:
        if device.type == "cuda" and not torch.cuda.is_available():
            raise UserError("Ray found a GPU that torch cannot use. Install a CUDA build of torch on every GPU node.")
        if choices:
            copies_that_fit(footprints(choices), device)
        self.encoders = {kind: ENCODERS[choice.encoder](choice.model, device) for kind, choice in choices.items()}

    def identities(self) -> dict[str, dict[str, Any]]:
        return {kind: encoder.identity() for kind, encoder in self.encoders.items()}

    def embed(self, kind: str, clips: Sequence[np.ndarray], sample_rate: int) -> list[np.ndarray]:
        """Each float clip's embedding, in the type that shards store."""
        encoder = self.encoders[kind]
        outputs = encoder([resample(clip, sample_rate, SAMPLE_RATE) for clip in clips])
        # Through torch, since NumPy's float16 is slow enough to keep a GPU waiting. The copy frees the batch's buffer.
        dtype = getattr(torch, np.dtype(EMBEDDING_DTYPES[kind]).name)
        tensors = [torch.from_numpy(output).to(dtype, copy=True) for output in outputs]
        stored = [tensor.numpy() for tensor in tensors]
        if not all(torch.stack(tensor.aminmax()).isfinite().all() for tensor in tensors):
            raise UserError(
                f"The {encoder.name} encoder from {encoder.model} gave values that are not finite as "
                f"{stored[0].dtype}. Its weights may be damaged: fetch them again."
            )
        return stored

    def embed_all(self, jobs: Jobs, sample_rate: int) -> Embeddings:
        """One call of each encoder, so that it can batch the clips by length."""
        embeddings: Embeddings = {}
        for kind in self.encoders:
            if wanted := [job for job in jobs if job.kind == kind]:
                outputs = self.embed(kind, [to_float(jobs[job]) for job in wanted], sample_rate)
                embeddings.update(zip(wanted, outputs, strict=True))
        return embeddings
