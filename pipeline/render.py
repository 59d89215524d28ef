"""From a planned sample to its waveforms and the metadata that describes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..manifests.clips import Clip
from ..recipes.errors import UserError
from ..recipes.schema import Target
from .mixing import Mixture, loop, mix, reverberate
from .plan import Distortion, PlannedSample
from .shards import Sample


@dataclass(frozen=True)
class RenderedSample:
    plan: PlannedSample
    mixture: Mixture
    positives: tuple[Mixture, ...]

    def assemble(self, embeddings: Mapping[str, np.ndarray], bank: np.ndarray | None) -> Sample:
        """`bank` holds the speaker embedding of each segment of the split, if the recipe has negatives."""
        members = dict(embeddings)
        if "speaker" in members:
            rows = [negative.segment for negative in self.plan.negatives]
            members["negatives"] = members["positives"][:0] if bank is None else bank[rows]
        return Sample(self.metadata(), {"noisy": self.mixture.noisy, "clean": self.mixture.clean}, members)

    def metadata(self) -> dict[str, Any]:
        """The sample's `KEY.json`."""
        plan, speech = self.plan, self.plan.speech
        return {
            "key": plan.key,
            "split": plan.split,
            "speaker": speech.group,
            "language": speech.language,
            "text": speech.text,
            "sample_rate": speech.sample_rate,
            "num_samples": speech.num_samples,
            "copy": plan.copy,
            "speech": {
                "source": speech.source,
                "path": speech.path,
                "channel": speech.channel,
                "offset_s": speech.start / speech.sample_rate,
            },
            **_describe(plan.distortion, self.mixture),
            "positives": [_describe(*pair) for pair in zip(plan.positives, self.positives, strict=True)],
            "negatives": [{"speaker": negative.speaker, "key": negative.key} for negative in plan.negatives],
        }


def render_samples(plans: Sequence[PlannedSample], target: Target) -> list[RenderedSample]:
    rendered = []
    for plan in plans:
        speech = plan.speech.read()
        mixture, *positives = (_distort(plan, speech, each, target) for each in (plan.distortion, *plan.positives))
        rendered.append(RenderedSample(plan, mixture, tuple(positives)))
    return rendered


def render_targets(plans: Sequence[PlannedSample], target: Target) -> list[np.ndarray]:
    """Only each sample's `clean` audio."""
    return [_distort(plan, plan.speech.read(), plan.distortion, target).clean for plan in plans]


def _distort(plan: PlannedSample, speech: np.ndarray, distortion: Distortion, target: Target) -> Mixture:
    rate, clip = plan.speech.sample_rate, distortion.noise
    heard = clean = speech
    if distortion.rir is not None:
        heard, clean = reverberate(speech, distortion.rir.read(), rate, target)
    if clip.num_samples >= len(speech):
        noise = clip.read(distortion.noise_offset, len(speech))
    else:
        whole = clip.read()
        noise = loop(whole - whole.mean(), distortion.noise_offset, len(speech), rate)
    try:
        return mix(heard, clean, noise, distortion.snr_db, distortion.level_dbfs)
    except ValueError as error:
        raise UserError(
            f"Cannot mix {plan.speech.location} with {clip.location} at {distortion.snr_db:g} dB: {error}. "
            "Check both files, and mix.snr_db."
        ) from None


def _describe(distortion: Distortion, mixture: Mixture) -> dict[str, Any]:
    noise, rir = distortion.noise, distortion.rir
    return {
        "snr_db": mixture.snr_db,
        "level_dbfs": mixture.level_dbfs,
        "noises": [{**_origin(noise), "offset_s": (noise.start + distortion.noise_offset) / noise.sample_rate}],
        "rir": None if rir is None else {**_origin(rir), "rt60_s": rir.rt60_s},
    }


def _origin(clip: Clip) -> dict[str, Any]:
    return {"group": clip.group, "source": clip.source, "path": clip.path, "channel": clip.channel}
