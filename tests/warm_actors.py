"""A new encoder actor spends five seconds on imports, so the tests' builds take turns in one that stays."""

from contextlib import contextmanager
from functools import cache, partial
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

import ray

from noisemill.pipeline.building.embedding import encoder_actors
from noisemill.pipeline.executor.pool import Pool, start_pool
from noisemill.pipeline.executor.ray_executor import Executor


class WarmExecutor(Executor):
    """Only its builds use the actor that stays. They still load their encoders anew."""


class _Guest:
    """Looks like an actor's handle."""

    def __init__(self, host, turn):
        self.host, self.turn = host, turn

    def __getattr__(self, method):
        return SimpleNamespace(remote=partial(self.host.call.remote, self.turn, method))


@contextmanager
def warm_encoder_actors():
    turns = count()

    @cache
    def host():
        @ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1, max_concurrency=encoder_actors.CALLS_AT_ONCE)
        class Host:
            def admit(self, turn, actor_class, *arguments):
                self.guests = {turn: actor_class(*arguments)}

            def call(self, turn, method, *arguments):
                return getattr(self.guests[turn], method)(*arguments)

        return Host.remote()

    def start(executor, actor_class, arguments, networks, **options):
        if not isinstance(executor, WarmExecutor):
            return start_pool(executor, actor_class, arguments, networks, **options)
        device = start_pool(executor, actor_class, arguments, networks, **options | {"most": 0}).device  # Its checks.
        guest = _Guest(host(), next(turns))
        ray.get(guest.host.admit.remote(guest.turn, actor_class, *arguments, device, options["threads"]))
        return Pool([guest], device)

    with patch.object(encoder_actors, "start_pool", start):
        yield
