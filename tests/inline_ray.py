"""Stands in for Ray, so that a build runs in the test's process: its tasks end in a seeded order, and it may crash."""

import pickle
from contextlib import ExitStack, contextmanager
from functools import cache
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

import ray
from ray import cloudpickle
from ray.remote_function import RemoteFunction
from rich.progress import Progress

from noisemill.common.devices import DeviceRequest
from noisemill.pipeline.building.embedding import encoder_actors
from noisemill.pipeline.executor.pool import Pool
from noisemill.pipeline.executor.ray_executor import Executor


class Reference:
    """Its task runs when its value is first needed."""

    def __init__(self, compute):
        self.get = cache(compute)


class InlineRay:
    def __init__(self, seed, crash_at):
        self.rng, self.crash_at, self.num_tasks = Random(seed), crash_at, 0

    def submit(self, function, args, kwargs, num_returns=1):
        # As a worker would get them: copies, made now.
        sent = {
            name: value if isinstance(value, Reference) else cloudpickle.dumps(value)
            for name, value in [*enumerate(args), *kwargs.items()]
        }

        def run():
            self.num_tasks += 1
            if self.num_tasks == self.crash_at:
                raise KeyboardInterrupt
            got = {name: got.get() if isinstance(got, Reference) else pickle.loads(got) for name, got in sent.items()}
            return function(*[got.pop(number) for number in range(len(args))], **got)

        whole = Reference(run)
        return whole if num_returns == 1 else [Reference(lambda n=n: whole.get()[n]) for n in range(num_returns)]

    def wait(self, references, **_):
        (done := self.rng.choice(references)).get()
        return [done], [reference for reference in references if reference is not done]

    def start_pool(self, executor, actor_class, arguments, *_, **__):
        actor = actor_class(*arguments, "cpu", 1)
        methods = {
            name: SimpleNamespace(remote=lambda *args, name=name: self.submit(getattr(actor, name), args, {}))
            for name in ("identities", "embed")
        }
        return Pool([SimpleNamespace(**methods)] * executor.cpus, "cpu")


def _refuse(*_, **__):
    raise AssertionError("Something reached for the real Ray.")


@contextmanager
def inline_executor(seed=0, cpus=1, crash_at=None):
    """Its `ray.num_tasks` counts the tasks that ran. The one numbered `crash_at` is interrupted."""
    inline, resources = InlineRay(seed, crash_at), {"CPU": cpus}

    def remote(task, args, kwargs, num_returns=None, **_):
        return inline.submit(task._function, args, kwargs, num_returns or 1)

    functions = {
        "init": _refuse,
        "is_initialized": lambda: False,
        "get": lambda reference: reference.get(),
        "wait": inline.wait,
        "cluster_resources": lambda: resources,
        "available_resources": lambda: resources,
        "nodes": lambda: [{"NodeID": "0", "NodeName": "here", "Alive": True, "Resources": resources}],
    }
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(ray, **functions))
        stack.enter_context(patch.object(RemoteFunction, "_remote", remote))
        stack.enter_context(patch.object(encoder_actors, "start_pool", inline.start_pool))
        executor = Executor(Progress(disable=True), is_cluster=False, request=DeviceRequest.parse("cpu", None))
        executor.ray = inline
        yield executor
