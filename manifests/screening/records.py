"""What dataset.json says of `keep` and of the screen."""

from pydantic import BaseModel, NonNegativeInt


class Judged(BaseModel):
    """A segment, by its file's name and where in the file it starts."""

    name: str
    start_s: float
    value: float

    @property
    def label(self) -> str:
        """Of its excerpt."""
        return f"{self.name} at {self.start_s:.3f} s"


class RuleTotals(BaseModel):
    """Whatever the other rules say, so a segment can count in several."""

    key: str
    measure: str
    limit: float
    segments: NonNegativeInt
    seconds: float
    edges: tuple[float, ...]
    counts: tuple[NonNegativeInt, ...]  # Of all that were judged. The outer bins take what lies beyond them.
    nearest_kept: Judged | None
    nearest_taken: Judged | None


class SpeakerLoss(BaseModel):
    seconds: float
    seconds_left: float
    reason: str  # That took the most.


class Curation(BaseModel):
    segments: NonNegativeInt  # That the screen judged.
    rules: dict[str, RuleTotals]  # By the reason that `skipped` gives.
    noises_with_speech: tuple[str, ...]
    noise_seconds_left_out: float = 0.0  # Of those.
    speakers: dict[str, SpeakerLoss] = {}  # Those who lose most of their speech, by group.
