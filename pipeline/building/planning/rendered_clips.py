"""Which clips a build will mix, so that the store takes no others."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from ....manifests.clips import Clip, sides_of
from ...samples.plan import SplitPlanner
from ...samples.planned import PlannedSample
from .negatives import KnownNegatives
from .reuse import EarlierDataset
from .shard_plans import ShardPlans

Lacking = Callable[[Iterable[Clip]], list[Clip]]  # Gives the sides of those that cannot be read yet.


def clips_to_render(planners: Sequence[SplitPlanner], lacking: Lacking, earlier: EarlierDataset | None) -> list[Clip]:
    """Only those that are `lacking`. It plans no further than it must to tell."""
    return [clip for planner in planners for clip in _of_split(planner, lacking, earlier)]


def _of_split(planner: SplitPlanner, lacking: Lacking, earlier: EarlierDataset | None) -> list[Clip]:
    every = (clip for groups in planner.split.merged_groups.values() for clips in groups for clip in clips)
    undecided, needed = {id(clip.audio): clip for clip in lacking(every)}, list[Clip]()

    def need(clips: Iterator[Clip]) -> None:
        needed.extend(filter(None, (undecided.pop(id(side.audio), None) for side in sides_of(clips))))

    if earlier is None or earlier.dataset.description.recipe.seed != planner.seed:
        need(clip for clip in planner.segments if not (earlier and clip.pair))
    plans = _plans_to_render(planner, earlier)
    while undecided and (plan := next(plans, None)):
        need(plan.clips())
    return needed


def _plans_to_render(planner: SplitPlanner, earlier: EarlierDataset | None) -> Iterator[PlannedSample]:
    if earlier is None:  # A negative is the target of one of these.
        yield from (planner.plan([slot])[0] for slots in planner.shards() for slot in slots)
        return
    plans = ShardPlans(planner, earlier)
    known = KnownNegatives.read(plans.earlier_negatives) if plans.earlier_negatives else None
    for shard in plans:
        targets = [target for target in shard.targets.values() if not (known and known.find(target.reuse_key))]
        yield from (sample.plan for sample in (*shard.samples, *targets) if not sample.is_restorable)
