"""Names a sample and its source files in an error."""

from ...samples.plan import PlannedMixture, PlannedSample

Origins = dict[str, str]  # Of the audio to embed, by its hash.


def origin_of(plan: PlannedSample, *mixtures: PlannedMixture | None) -> str:
    """With the files of `mixtures`, or else of its input and all its positives."""
    clips = [plan.speech, plan.speech.reference]
    for mixture in filter(None, mixtures or (plan.mixture, *plan.positives)):
        clips += [*(noise.clip for noise in mixture.babble or mixture.noises), mixture.rir]
    files = dict.fromkeys(clip.location for clip in clips if clip)
    return f"the sample {plan.key} of {plan.split}, made from {', '.join(files)}"
