"""The CPUs and GPUs that Ray has, and the wait for those that it lacks."""

import time
from dataclasses import dataclass

import ray
from rich.progress import Progress

from ...common.errors import UserError
from ...common.progress import say
from ...common.wording import counted

REMINDER_SECONDS = 30
# An autoscaler's node, with its image, comes within this. One that has not is out of quota or capacity.
PATIENCE_SECONDS = 3600


@dataclass(frozen=True)
class ResourceCount:
    total: int
    free: int


def count_resources(resource: str) -> ResourceCount:
    return ResourceCount(int(ray.cluster_resources().get(resource, 0)), int(ray.available_resources().get(resource, 0)))


def autoscaler_limit(resource: str) -> int:
    """The most that the cluster may grow to. 0 also where there is no autoscaler, or one that does not tell."""
    from ray._private.state import state

    return (state.get_max_resources_from_cluster_config() or {}).get(resource, 0)


class Waiting:
    """Says what is waited for: at once if it is lacking, and then at intervals."""

    def __init__(self, progress: Progress, resource: str, wanted: int) -> None:
        self._progress, self._resource, self._wanted = progress, resource, wanted
        self._started = time.monotonic()
        self._remind_at_s = 0.0 if count_resources(resource).free < wanted else REMINDER_SECONDS

    def restart(self) -> None:
        self._started, self._remind_at_s = time.monotonic(), REMINDER_SECONDS

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def go_on(self, given: int = 0) -> None:
        """Raises once the wait is too long for what the cluster does not have. Other jobs are waited out."""
        if self.seconds < self._remind_at_s:
            return
        self._remind_at_s, resources = self.seconds + REMINDER_SECONDS, count_resources(self._resource)
        what = f"{self._wanted - given} of {counted(self._wanted, self._resource)}"
        state = f"Ray has {resources.total}, of which {resources.free} are free"
        if resources.total < self._wanted and self.seconds > PATIENCE_SECONDS:
            raise UserError(
                f"Gave up waiting for {what} after {self.seconds / 60:.0f} minutes: {state}. Add nodes, look at the "
                "autoscaler with `ray status`, or ask for fewer."
            )
        say(self._progress, f"Waiting for {what}: {state}.")
