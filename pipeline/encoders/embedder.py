"""Computes the conditions of audio at any rate. The build and enhancement share it, so they cannot differ."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from ...common.errors import UserError
from ...common.memory import copies_that_fit
from ...manifests.audio.resampling import resample
from ...recipes.embeddings import EncoderChoice
from ...recipes.encoders import ENCODERS
from ..samples.mixing import to_float
from .base import SAMPLE_RATE, Footprint
from .batching import download as to_host
from .checkpoints import explain_load_errors
from .embeddings import AudioToEmbed, Embeddings
from .options import Options
from .storage import Quantised, Stored, as_floats, quantise

Choices = Mapping[str, EncoderChoice]  # By kind: semantic, speaker, or a further name.


def footprints(choices: Choices) -> dict[str, Footprint]:
    """By the name to show. It refuses an encoder whose output does not suit its place in the recipe."""
    by_name = {}
    for kind, choice in choices.items():
        footprint = ENCODERS.find(choice.encoder).footprint(choice.model, choice.arguments)
        if fault := choice.fault_of_output(gives_frames=footprint.frames_per_second is not None):
            raise UserError(f"embeddings.{kind}: {fault}")
        by_name[f"The {kind} encoder ({choice.model or choice.encoder})"] = footprint
    return by_name


def download(choices: Choices) -> None:
    for choice in choices.values():
        with explain_load_errors(choice.encoder, choice.model):
            ENCODERS.find(choice.encoder).fetch(choice.model)


class Embedder:
    def __init__(self, choices: Choices, device: torch.device, is_build: bool = False) -> None:
        """It imports the classes that `choices` name. Make those of a file with `EncoderChoice.recorded`."""
        if choices:
            copies_that_fit(footprints(choices), device)
        self.choices = choices
        self.encoders = {
            kind: ENCODERS.find(choice.encoder)(
                choice.model, device, Options.of(choice, device, is_build), choice.arguments
            )
            for kind, choice in choices.items()
        }
        # One thread, since torch keeps its plans and its number of threads for each.
        self._launcher = ThreadPoolExecutor(1, "Embedder", torch.set_num_threads, (torch.get_num_threads(),))

    def identities(self) -> dict[str, dict[str, Any]]:
        return {
            kind: {**self.encoders[kind].identity(), **choice.model_dump(include={"encoder", "model", "storage"})}
            for kind, choice in self.choices.items()
        }

    def embed(self, kind: str, clips: Sequence[np.ndarray], sample_rate: int) -> list[np.ndarray]:
        """Each float clip's embedding, as a reader would get it from a shard."""
        collect = self._launch(kind, [resample(clip, sample_rate, SAMPLE_RATE) for clip in clips]) if clips else list
        return list(map(as_floats, collect()))

    def embed_all(self, jobs: AudioToEmbed, sample_rate: int) -> Embeddings:
        """One call of each encoder, so that it can batch the clips by length.

        Several threads may call this. Only the launching takes turns, so one call's audio is prepared, and another's
        results are collected, while the device runs a third's.
        """
        pcms = {job.audio_hash: pcm for job, pcm in jobs.items()}
        clips = {name: resample(to_float(pcm), sample_rate, SAMPLE_RATE) for name, pcm in pcms.items()}
        launches = [
            (wanted, self._launcher.submit(self._launch, kind, [clips[job.audio_hash] for job in wanted]))
            for kind in self.encoders
            if (wanted := [job for job in jobs if job.kind == kind])
        ]
        return {
            job: stored for wanted, launch in launches for job, stored in zip(wanted, launch.result()(), strict=True)
        }

    @torch.inference_mode()
    def _launch(self, kind: str, clips: Sequence[np.ndarray]) -> Callable[[], list[Stored]]:
        """Queues the encoder, the conversion to the stored type and the copy back. The result waits for them."""
        encoder, choice = self.encoders[kind], self.choices[kind]
        is_quantised = choice.storage == "uint8"
        outputs = encoder.launch(clips)
        float_type = "float16" if is_quantised else choice.storage
        values = torch.cat(outputs).to(getattr(torch, float_type))
        lengths = list(map(len, outputs))
        if is_quantised:
            columns = zip(*map(quantise, values.split(lengths)), strict=True)
            parts = [to_host(torch.cat(column)).split(list(map(len, column))) for column in columns]
        else:
            parts = [to_host(values).split(lengths)]
        extremes, wait = to_host(torch.stack(values.aminmax())), encoder.mark()

        def collect() -> list[Stored]:
            wait()
            if not np.isfinite(extremes.numpy()).all():
                raise UserError(
                    f"The {kind} encoder ({choice.model or choice.encoder}) gave values that are not finite as "
                    f"{float_type}. Its weights may be damaged, or its values too large for that type."
                )
            arrays = [[tensor.numpy() for tensor in part] for part in parts]
            return [*map(Quantised, *arrays)] if is_quantised else [*arrays[0]]

        return collect
