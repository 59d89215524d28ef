"""How to sample from a trained model."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ...common.extensions import is_outside
from .attenuation import input_share, vocode_within_limit
from .bigvgan import DEFAULT_MODEL
from .cuda_graphs import CudaGraphs, can_replay, send
from .flow import SOLVERS
from .flow_model import FlowModel, Inputs, ModelConfig
from .precision import cast_for_inference, mixed_precision
from .settings import Settings, setting
from .vocoders import VOCODERS, MelGain, load_plain_vocoder

if TYPE_CHECKING:
    from ..loader.batches import Batch

BUCKET_FRAMES = 32
# About what keeps a device busy. More would only make a lone clip slower.
BATCH_FRAMES = {"cpu": 384, "cuda": 1024}

Key = TypeVar("Key")


@dataclass(frozen=True)
class SamplingConfig(Settings):
    """These keys do not change the weights, and `noisemill enhance` can override them."""

    steps: int = setting(32, "The solver's steps. A band-split model needs only one.", gt=0, le=10_000)
    temperature: float | None = setting(
        None,
        "The standard deviation of the noise that the solver starts from. Null means 0 for `mel-gain` and "
        "`griffin-lim`, and 1 for `bigvgan` or the solver `mean`.",
        ge=0,
        le=2,
    )
    vocoder: str = setting(
        "mel-gain",
        "What turns the mel into audio: `mel-gain`, `griffin-lim`, `bigvgan`, or a class of yours as `module:Class`.",
    )
    vocoder_model: str = setting(
        DEFAULT_MODEL, "The Hugging Face id or the folder of the vocoder's weights, if it has any."
    )
    solver: str = setting(
        "euler",
        "`euler` runs the network once in a step, and `midpoint` twice. `mean` also runs it twice, and averages early"
        " estimates of the clean mel from two opposite noises.",
    )
    guidance: float = setting(
        0.0,
        "The strength s of classifier-free guidance, in v + s (v - v_unconditional). Above 0, it needs "
        "`model.guidance` and doubles the network's work.",
        ge=0,
        le=10,
    )
    compile: bool = setting(
        False,
        "Whether to use `torch.compile`, which is faster for much audio, after a slow start. "
        "Other files can then change the rounding of a result.",
    )
    max_attenuation_db: float | None = setting(
        None,
        "No sound is turned down by more than this, and null sets no limit. A limit leaves some noise in the pauses, "
        "but helps speech recognisers.",
        ge=0,
        le=100,
    )

    def __post_init__(self) -> None:
        if self.vocoder not in VOCODERS.ours and not is_outside(self.vocoder):
            choices = f"{', '.join(VOCODERS.ours)} or your own as module:Class"
            raise ValueError(f"vocoder must be one of {choices}, not {self.vocoder!r}.")
        if self.solver not in SOLVERS:
            raise ValueError(f"solver must be one of {', '.join(SOLVERS)}, not {self.solver!r}.")

    @property
    def noise_scale(self) -> float:
        """It imports the vocoder's class, which must be trusted by now."""
        if self.temperature is not None:
            return self.temperature
        return 1.0 if self.solver == "mean" else VOCODERS.find(self.vocoder).temperature

    def require_fit(self, model: ModelConfig) -> None:
        if self.guidance and not model.guidance:
            raise ValueError(f"guidance must be 0, not {self.guidance:g}, for a model trained without model.guidance.")


def for_inference(model: FlowModel, device: torch.device, compiles: bool = False) -> FlowModel:
    """On a GPU each pass of the backbone is one CUDA graph, which the solver's second step captures."""
    cast_for_inference(model.backbone, device)
    model.to(device).eval()
    if compiles:
        model.compile_parts()
    if can_replay(device):
        model.backbone.forward = CudaGraphs(model.backbone.forward, device)  # type: ignore[assignment]
    return model


@torch.no_grad()
def generate(model: FlowModel, conditions: Tensor, is_real: Tensor, noise: Tensor, sampling: SamplingConfig) -> Tensor:
    """A batch of clean mels, from standard normal `noise`."""
    with mixed_precision(noise.device):
        field = model.guided_field(conditions, is_real, sampling.guidance)
        return SOLVERS[sampling.solver](field, sampling.noise_scale * noise, sampling.steps)


def generate_each(
    model: FlowModel, clips: Iterable[tuple[Key, Tensor, Tensor]], sampling: SamplingConfig
) -> Iterator[tuple[Key, Tensor]]:
    """Batches (key, conditions, noise), and yields each key with its mel, on the host. All are (frames, channels).

    There is one wait for each batch, and only once the next is ready: until then, the host works beside the device.
    """
    running: Iterator[tuple[Key, Tensor]] = iter(())
    for batch, rows, frames in _batches(clips):
        keys, conditions, noise = zip(*batch, strict=True)
        lengths = [len(x_0) for x_0 in noise]
        is_real = torch.arange(frames) < torch.tensor(lengths + [1] * (rows - len(batch)))[:, None]
        inputs = _stacked(conditions, rows, frames), send(is_real, noise[0].device), _stacked(noise, rows, frames)
        finished = list(running)
        running = _fetched(keys, generate(model, *inputs, sampling), lengths)
        yield from finished
    yield from running


def _batches(
    clips: Iterable[tuple[Key, Tensor, Tensor]],
) -> Iterator[tuple[list[tuple[Key, Tensor, Tensor]], int, int]]:
    """Clips of like length, with the rows and frames to pad them to.

    Kernels round differently for different shapes. So a batch's shape follows from a clip's own length, and spare
    rows are left empty: the other clips then change no bit of its result.
    """
    waiting: dict[tuple[int, int], list[tuple[Key, Tensor, Tensor]]] = defaultdict(list)
    for key, conditions, noise in clips:
        frames = math.ceil(len(noise) / BUCKET_FRAMES) * BUCKET_FRAMES
        rows = max(BATCH_FRAMES[noise.device.type] // frames, 1)
        waiting[rows, frames].append((key, conditions, noise))
        if len(waiting[rows, frames]) == rows:
            yield waiting.pop((rows, frames)), rows, frames
    for (rows, frames), batch in waiting.items():
        yield batch, rows, frames


def _fetched(keys: Sequence[Key], mels: Tensor, lengths: Sequence[int]) -> Iterator[tuple[Key, Tensor]]:
    """It waits for the device when its first item is asked for, and not before."""
    for key, mel, length in zip(keys, mels.cpu(), lengths, strict=False):
        yield key, mel[:length]


@torch.no_grad()
def enhance_batch(model: FlowModel, batch: "Batch", sampling: SamplingConfig, seed: int) -> tuple[Tensor, Tensor]:
    """A loader's batch, on the model's device, with its stored embeddings and a vocoder that has no weights.

    Returns the generated mels, (batch, frames, bands), as `model.mel` gives them at the model's level, and the audio,
    (batch, samples), at the input's level. Both are zero-padded.
    """
    assert batch.noisy is not None
    mel, was_training = model.mel, model.training
    vocoder, share = load_plain_vocoder(sampling.vocoder, mel), input_share(sampling.max_attenuation_db)
    if isinstance(vocoder, MelGain):  # It may stand in for one that wants another temperature.
        sampling = replace(sampling, vocoder="mel-gain")
    gain, frames = mel.level_gain(batch.noisy, batch.lengths), mel.num_frames(batch.lengths)
    noisy, counts = gain * batch.noisy, frames.tolist()
    embeddings = batch.semantic, batch.semantic_lengths, batch.speaker
    enrolment = model.enrolment(batch.enrolment, batch.enrolment_lengths)
    inputs = Inputs(mel(noisy, batch.lengths), frames, *embeddings, noisy, enrolment=enrolment)
    noise = [torch.randn(count, mel.config.bands, generator=torch.Generator().manual_seed(seed)) for count in counts]
    x_0 = _stacked(noise, *inputs.is_real.shape).to(noisy.device)  # Crops may be padded beyond the longest.
    try:
        generated = generate(model.eval(), model.conditions(inputs), inputs.is_real, x_0, sampling)
    finally:
        model.train(was_training)
    audio = [
        vocode_within_limit(vocoder, generated[row, None, :count], noisy[row, None, :length], share)[0]
        for row, (count, length) in enumerate(zip(counts, batch.lengths.tolist(), strict=True))
    ]
    padded = pad_sequence(audio, batch_first=True)
    return generated * inputs.is_real[..., None], F.pad(padded, (0, noisy.shape[1] - padded.shape[1])) / gain


def _stacked(clips: Sequence[Tensor], rows: int, frames: int) -> Tensor:
    batch = pad_sequence(list(clips), batch_first=True)
    return F.pad(batch, (0, 0, 0, frames - batch.shape[1], 0, rows - len(batch)))
