"""Enhances waveforms with a trained model.

A channel is solved in overlapping windows, whose mels are cross-faded. The vocoder then runs over the joined mel, so
two waveforms are never mixed: their phases would not agree.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ...common.devices import choose_device
from ...common.errors import UserError
from ...common.files import Location, locate, without_credentials
from ...manifests.audio.resampling import resample
from ...pipeline.encoders.embedder import Embedder
from ...pipeline.samples.mixing import power
from ...recipes.documents import check_document
from ...recipes.loading import locate_model
from ..models.attenuation import input_share, top_band_gains, vocode_within_limit
from ..models.cuda_graphs import send
from ..models.flow_model import Inputs
from ..models.sampling import SamplingConfig, for_inference, generate_each
from ..models.vocoders import VOCODERS, load_vocoder
from ..trainer.checkpoint import RunInfo, load_checkpoint, weights_file
from ..trainer.encoders import how_to_trust, load_encoders
from ..trainer.header import weights_id
from .enrolment import NEEDS_ENROLMENT, enrolment_clip, read_enrolment
from .recordings import BLOCK_SAMPLES, ChannelTrack, Scratch, SpooledRecording

# Levels are recorded to 0.01 dB, so a stored sample can measure this far outside the recorded range.
LEVEL_SLACK_DB = 0.01
WINDOW_OVERLAP = 1 / 8
# The speaker embedding is the mean over at most this many windows, of those within 10 dB of the channel's level.
SPEAKER_WINDOWS, SPEAKER_MIN_POWER = 8, 0.1
BLOCK_FRAMES = 2048
# The most audio that an encoder is given at once.
ENCODER_CALL_SECONDS = 120
MOST_CHANNELS = 64


class Enhancer:
    """A trained model, loaded once to enhance arrays. Each channel is enhanced on its own.

    Args:
        run: A run's folder or URL, or one of its weights files.
        device: `cpu`, `cuda` or `cuda:N`. By default, a GPU if there is one.
        models: Where encoders are if they have moved, by kind, such as `{"semantic": folder}`.
        trust: The classes of other packages, each as `module:Class`, that the run may import.
        enrolment: A file of the voice that a personal model is to keep. `enrol` takes an array instead.
        **sampling: Overrides of the run's `sampling` keys, such as `steps=8` or `max_attenuation_db=None`.
            `vocoder_model` alone implies `vocoder="bigvgan"`.
    """

    def __init__(
        self,
        run: str | Location,
        device: str | torch.device | None = None,
        models: Mapping[str, str] | None = None,
        *,
        trust: Collection[str] = (),
        enrolment: str | Location | None = None,
        **sampling: Any,
    ) -> None:
        self.trust = [trust] if isinstance(trust, str) else list(trust)
        self.device = choose_device(None if device is None else str(device))
        model, self.info = load_checkpoint(locate(run))
        self.weights_id = weights_id(weights_file(locate(run)))
        self.sampling = choose_sampling(run, self.info, sampling, self.trust)
        self.model, self.mel_config = for_inference(model, self.device, self.sampling.compile), model.config.mel
        self._input_share = input_share(self.sampling.max_attenuation_db)
        self.vocoder = load_vocoder(self.sampling.vocoder, self.sampling.vocoder_model, self.model.mel)
        self.embedder = self._load_encoders(without_credentials(run), models or {})
        self.enrolled: np.ndarray | None = None
        self.enrolment_frames: Tensor | None = None
        if enrolment is not None:
            self.enrol(*read_enrolment(locate(enrolment)))

    def enrol(self, audio: ArrayLike, sample_rate: int) -> None:
        """From now on, keeps the voice of this clean speech. It is as for `enhance`."""
        if not self.model.config.is_personal:
            raise UserError("This run keeps all speech, and takes no enrolment. Train `personal` to keep one voice.")
        try:
            clip = enrolment_clip(_blocks(np.asarray(audio)), sample_rate)
        except UserError as error:
            raise UserError(f"Cannot use the enrolment: {error}.") from None
        self._keep(clip, sample_rate, self.embedder.embed("speaker", [clip], sample_rate)[0])

    def enhance(self, audio: ArrayLike, sample_rate: int, seed: int = 0) -> np.ndarray:
        """Floats, (samples,) or (samples, channels). The result is float32, of the same shape, rate and level."""
        return self.enhance_many([audio], sample_rate, seed)[0]

    def enhance_many(self, clips: Sequence[ArrayLike], sample_rate: int, seed: int = 0) -> list[np.ndarray]:
        """What `enhance` gives for each clip, sooner."""
        arrays = [np.asarray(clip) for clip in clips]
        with Scratch() as scratch:
            try:
                recordings = [self.read(_blocks(array), sample_rate, scratch) for array in arrays]
                self.process(recordings, seed)
                blocks = (map(np.ravel, recording.enhanced_blocks()) for recording in recordings)
                joined = (np.concatenate([np.zeros(0, np.float32), *parts]) for parts in blocks)
                return [samples.reshape(array.shape) for samples, array in zip(joined, arrays, strict=True)]
            except UserError as error:
                raise UserError(f"Cannot enhance the audio: {str(error).rstrip('.')}.") from None

    def read(self, blocks: Iterable[np.ndarray], sample_rate: int, scratch: Scratch) -> SpooledRecording:
        """A recording for `process`, from float32 blocks of (samples, channels)."""
        return SpooledRecording(blocks, sample_rate, self.mel_config, scratch, self._input_share)

    @torch.inference_mode()
    def process(
        self, recordings: Sequence[SpooledRecording], seed: int, report: Callable[[float], None] = lambda share: None
    ) -> None:
        """Fills in the recordings' enhanced audio. `report` is told the share that is solved."""
        if self.model.config.is_personal and self.enrolled is None:
            raise UserError(NEEDS_ENROLMENT)
        tracks = [track for recording in recordings for track in recording.tracks if track.peak]
        windows = {track: self._plan_windows(track, self.info.window_seconds) for track in tracks}
        # An encoder's rounding depends on what shares its call. Without `compile`, no other channel may change a bit.
        groups = [windows] if self.sampling.compile else [{track: spans} for track, spans in windows.items()]
        clips = (clip for group in groups for clip in self._prepare(group, seed))
        total = sum(map(len, windows.values()))
        for done, ((track, start), mel) in enumerate(generate_each(self.model, clips, self.sampling), start=1):
            track.add_generated(start, mel.numpy())
            report(done / total)
        for track in windows:
            self._vocode(track)

    def _keep(self, clip: np.ndarray, sample_rate: int, embedding: np.ndarray) -> None:
        clip = resample(clip, sample_rate, self.mel_config.sample_rate)
        frames = self.model.enrolment(self._batch_of_one(clip), self._batch_of_one(len(clip)))
        self.enrolled, self.enrolment_frames = embedding, frames

    def _load_encoders(self, run: str, models: Mapping[str, str]) -> Embedder:
        return load_encoders(self.info, models, self.trust, self.device, f"{run} was trained with")

    def _plan_windows(self, track: ChannelTrack, seconds: float) -> list[range]:
        """Frames, in windows of at most `seconds`. Beyond what it saw in training, attention is untrained."""
        config = self.mel_config
        num_frames = config.num_frames(len(track.noisy))
        size = min(max(config.num_frames(round(seconds * config.sample_rate)), 1), num_frames)
        count = 1 + math.ceil((num_frames - size) / (size * (1 - WINDOW_OVERLAP)))
        return [range(start, start + size) for start in np.linspace(0, num_frames - size, count).round().astype(int)]

    def _prepare(
        self, windows: Mapping[ChannelTrack, Sequence[range]], seed: int
    ) -> Iterator[tuple[tuple[ChannelTrack, int], Tensor, Tensor]]:
        """Each window's place, conditions and starting noise. Windows agree on the noise where they overlap."""
        config = self.mel_config
        speakers = self._speakers(list(windows)) if self.enrolled is None else repeat(self.enrolled)
        semantics = self._embed("semantic", windows)
        for track, spans in windows.items():
            num_frames, gain = spans[-1].stop, self._gain(track)
            noise, generator = track.scratch.spool(config.bands), torch.Generator().manual_seed(seed)
            speaker = self._batch_of_one(next(speakers)) if self.model.speaker else None
            for window in spans:
                while len(noise) < window.stop:
                    count = min(max(BLOCK_FRAMES, len(window)), num_frames - len(noise))
                    noise.append(torch.randn(count, config.bands, generator=generator).numpy())
                semantic = semantic_length = None
                if self.model.semantic:
                    embedding = next(semantics)
                    semantic, semantic_length = self._batch_of_one(embedding), self._batch_of_one(len(embedding))
                audio, skip = self._excerpt(track, window, config.reach_frames)
                noisy = gain * self._batch_of_one(audio)
                mel, frames = self.model.mel(noisy)[:, skip : skip + len(window)], self._batch_of_one(len(window))
                heard = noisy[:, skip * config.hop :]
                inputs = Inputs(mel, frames, semantic, semantic_length, speaker, heard, enrolment=self.enrolment_frames)
                x_0 = self._batch_of_one(noise.read(window.start, window.stop))
                yield (track, window.start), self.model.conditions(inputs)[0], x_0[0]

    def _speakers(self, tracks: Sequence[ChannelTrack]) -> Iterator[np.ndarray]:
        """From windows as long as what the encoder heard in training."""
        chosen = {}
        for track in tracks:
            windows, least = self._plan_windows(track, self.info.longest_seconds), SPEAKER_MIN_POWER * track.power
            active = [window for window in windows if power(self._excerpt(track, window)[0]) >= least] or windows
            chosen[track] = active[:: math.ceil(len(active) / SPEAKER_WINDOWS)]
        embeddings = self._embed("speaker", chosen)
        for spans in chosen.values():
            yield np.mean(list(islice(embeddings, len(spans))), axis=0)

    def _embed(self, kind: str, windows: Mapping[ChannelTrack, Sequence[range]]) -> Iterator[np.ndarray]:
        """What a build would store for each window, from as few calls of the encoder as memory allows."""
        rate, waiting = self.mel_config.sample_rate, []
        for track, spans in windows.items():
            for window in spans:
                waiting.append(self._excerpt(track, window)[0] * self._familiar_gain(track))
                if sum(map(len, waiting)) >= ENCODER_CALL_SECONDS * rate:
                    yield from self.embedder.embed(kind, waiting, rate)
                    waiting = []
        if waiting:
            yield from self.embedder.embed(kind, waiting, rate)

    def _familiar_gain(self, track: ChannelTrack) -> np.float32:
        """What brings a channel into the range of levels that the encoders heard for training."""
        level_dbfs = 10 * np.log10(max(track.power, 1e-40))
        lowest, highest = self.info.encoder_level_dbfs
        change_db = np.clip(level_dbfs, lowest - LEVEL_SLACK_DB, highest + LEVEL_SLACK_DB) - level_dbfs
        return np.float32(10 ** (change_db / 20))

    def _vocode(self, track: ChannelTrack) -> None:
        config, gain = self.mel_config, self._gain(track)
        num_frames = config.num_frames(len(track.noisy))
        for start in range(0, num_frames, BLOCK_FRAMES):
            block = range(start, min(start + BLOCK_FRAMES, num_frames))
            noisy, skip = self._excerpt(track, block, self.vocoder.reach_frames)
            generated = track.generated(start - skip, start - skip + config.num_frames(len(noisy)))
            inputs = self._batch_of_one(generated), gain * self._batch_of_one(noisy)
            audio = vocode_within_limit(self.vocoder, *inputs, self._input_share, gain * track.peak)
            last = block.stop == num_frames
            kept = audio[0, skip * config.hop : None if last else (skip + len(block)) * config.hop]
            top_gains = None
            if track.rate_ratio != 1:
                gains = top_band_gains(self.model.mel, *inputs, self._input_share, min(track.rate_ratio, 1))
                centres = (np.arange(len(generated)) - skip) * config.hop + config.first_centre
                top_gains = centres, gains[0].cpu().numpy()
            track.add_enhanced((kept / gain).cpu().numpy(), last, top_gains)

    def _excerpt(self, track: ChannelTrack, frames: range, margin_frames: int = 0) -> tuple[np.ndarray, int]:
        """The samples of `frames` and of the margins that exist, and how many frames of margin come first."""
        config, length = self.mel_config, len(track.noisy)
        start, stop = max(frames.start - margin_frames, 0), frames.stop + margin_frames
        end = length if stop >= config.num_frames(length) else stop * config.hop
        return track.noisy.read(start * config.hop, end), frames.start - start

    def _gain(self, track: ChannelTrack) -> float:
        """One for the whole channel, so that a pause's noise is not raised to the level of speech."""
        return float(self.mel_config.gain_for(torch.tensor(track.power, dtype=torch.float64)))

    def _batch_of_one(self, values: np.ndarray | int) -> Tensor:
        return send(torch.as_tensor(values), self.device)[None]


def choose_sampling(
    run: str | Location, info: RunInfo, changes: Mapping[str, Any], trust: Collection[str]
) -> SamplingConfig:
    if "vocoder_model" in changes:
        changes = {"vocoder": "bigvgan", **changes, "vocoder_model": str(changes["vocoder_model"])}
    sampling = check_document({**asdict(info.config.sampling), **changes}, str(run), SamplingConfig)
    try:
        sampling.require_fit(info.config.model)
    except ValueError as error:
        raise UserError(f"{run}: {error}") from None
    VOCODERS.find_trusted(sampling.vocoder, [*trust, changes.get("vocoder", "")], how_to_trust(sampling.vocoder))
    return replace(sampling, vocoder_model=locate_model(sampling.vocoder_model, Path.cwd()))


def _blocks(audio: np.ndarray) -> Iterator[np.ndarray]:
    if audio.dtype.kind != "f":
        raise UserError(f"it is {audio.dtype}, not floats. Divide integer samples by their full scale, such as 32768")
    if audio.ndim not in (1, 2) or (audio.ndim == 2 and not 0 < audio.shape[1] <= MOST_CHANNELS):
        raise UserError(
            f"its shape is {audio.shape}, not (samples,) or (samples, channels) with up to {MOST_CHANNELS} channels. "
            "If channels come first, transpose it"
        )
    for start in range(0, len(audio), BLOCK_SAMPLES):
        block = audio[start : start + BLOCK_SAMPLES]
        yield block.astype(np.float32).reshape(len(block), -1)
