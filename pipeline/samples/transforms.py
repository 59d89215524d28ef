"""`mix.distortions.audiomentations`: that library's waveform transforms, by name."""

import difflib
import inspect
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from ...common.errors import UserError
from ...recipes.distortions import DistortionKeys
from .distorting import Distortion, Record, Size, blamed_on, checked_audio, restore_power
from .draws import QuickRng
from .mixing import peak_of, power
from .thread_generators import thread_generators
from .transform_rules import ACCEPTED, ADDING_NOISE, BUTTERWORTH, REFUSED, SHAPING

TRANSFORM_BYTES = 220
TRIAL_RATE = 16_000


class TransformKeys(DistortionKeys):
    """Applies one of the waveform transforms of audiomentations. Filters run at zero phase.

    It gets the input at a peak of 1, so amplitudes in its options are shares of that peak. The sample's `snr_db`
    counts no noise that it adds.
    """

    transform: str = Field(json_schema_extra={"enum": [*sorted(ACCEPTED)]}, description="The name of its class.")
    options: dict[str, Any] = Field(default={}, description="These are the arguments of its class, except `p`.")

    @field_validator("transform")
    @classmethod
    def _check_transform(cls, name: str) -> str:
        if name in REFUSED:
            raise ValueError(f"{name} {REFUSED[name]}")
        if name not in ACCEPTED:
            close = difflib.get_close_matches(name, ACCEPTED, n=1, cutoff=0.75)
            fix = f"Did you mean {close[0]}?" if close else f"Use one of {', '.join(sorted(ACCEPTED))}."
            raise ValueError(f"{name!r} is not a transform that is known to keep the input with its target. {fix}")
        return name

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        name, arguments = self.transform, inspect.signature(_class_of(self.transform)).parameters
        known = [key for key in arguments if key not in ("p", "kwargs")]
        for key, value in self.options.items():
            if key not in known:
                fix = "Write probability, beside transform." if key == "p" else f"It takes {', '.join(known)}."
                raise ValueError(f"{name} has no option {key} here. {fix}")
            if not isinstance(value, int | float | str) or (isinstance(value, float) and not math.isfinite(value)):
                raise ValueError(f"options.{key} should be one finite number or word, not {value!r}.")
        if self.options.get("zero_phase", True) is not True:
            raise ValueError(f"without zero_phase, {name} would delay the input against its target. Leave it out.")
        try:  # Some mistakes show only when it runs.
            trial = np.random.default_rng(0).normal(size=TRIAL_RATE)
            Transform.draw(self, Size(len(trial), TRIAL_RATE), QuickRng(0)).apply(trial, TRIAL_RATE)
        except UserError as error:
            raise ValueError(f"{str(error).rstrip('.: ')}. Check its options.") from None
        low, high = self.options.get("a_min", -1), self.options.get("a_max", 1)
        if name == "Clip" and not (low < 0 < high and min(-low, high) < 1):
            raise ValueError("Clip's limits are shares of the input's peak. Give a_min in (-1, 0) or a_max in (0, 1).")
        return self

    @property
    def variant(self) -> str:
        return self.transform

    def record_bytes(self, seconds: float) -> float:
        return TRANSFORM_BYTES


@dataclass(frozen=True)
class Transform(Distortion):
    kind = "audiomentations"
    Keys = TransformKeys
    takes_list = True
    transform: str
    options: tuple[tuple[str, Any], ...]
    seed: int  # Some of a transform's draws depend on the audio, so it makes them as it runs.

    @classmethod
    def draw(cls, keys: TransformKeys, size: Size, rng: QuickRng) -> Self:
        return cls(keys.transform, tuple(sorted(keys.options.items())), rng.getrandbits(32))

    def apply(self, audio: np.ndarray, sample_rate: int) -> tuple[np.ndarray, Record]:
        name, peak = self.transform, peak_of(audio)
        options = dict(self.options) | ({"zero_phase": True} if name in BUTTERWORTH else {})
        with blamed_on(name), thread_generators(self.seed):
            transform = _class_of(name)(**options, p=1.0)
            # At full scale, so that steps and amplitudes do not depend on how loud the speech file happened to be.
            given = (audio / peak).astype(np.float32)
            distorted = peak * checked_audio(transform(given, sample_rate), audio)
        measured: Record = {}
        if name in SHAPING:
            distorted, measured = restore_power(distorted, audio)
        elif name in ADDING_NOISE:
            measured = {"added_snr_db": round(10 * math.log10(power(audio) / power(distorted - audio)), 2)}
        return distorted, {"options": options, "parameters": _parameters_of(transform), **measured}


def _class_of(name: str) -> Any:
    import audiomentations

    return getattr(audiomentations, name)


def _parameters_of(transform: Any) -> Record:
    return {key: np.asarray(value).tolist() for key, value in transform.parameters.items() if key != "should_apply"}
