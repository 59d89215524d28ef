"""Names a sample and its source files in an error."""

from ....manifests.clips import sides_of
from ...samples.planned import PlannedMixture, PlannedSample

Origins = dict[str, str]  # Of the audio to embed, by its hash.


def origin_of(plan: PlannedSample, *mixtures: PlannedMixture | None) -> str:
    """With the files of `mixtures`, or else of its input and all its positives."""
    files = dict.fromkeys(side.location for side in sides_of(plan.clips(*mixtures)))
    return f"the sample {plan.key} of {plan.split}, made from {', '.join(files)}"
