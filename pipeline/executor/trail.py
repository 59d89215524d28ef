"""What a worker has in hand, so that an error names it, and so does a kill.

A killed process says nothing. So work that Ray is trying again writes each step to Ray's own store before taking it,
where the next attempt finds it. A first attempt writes nothing.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray
from ray._private.worker import global_worker
from ray.experimental import internal_kv

from ...common.errors import UserError, WorkerError
from ...common.limits import keep_freed_memory
from ...common.mapping import on_step
from .ray_errors import KILL_ADVICE

NAMESPACE = "noisemill-trails"
# After the first, which leaves no trail. Of these, one shows an encoder's chunk, and the next its clip.
MOST_KILLS_SEEN = 2
MOST_FILES_NAMED = 4
OUTPUT_TAIL_BYTES = 1 << 14


class Killed(UserError):
    """The same work has killed its worker again and again."""


class Trail:
    def __init__(self, is_written: bool) -> None:
        self.step: tuple[str, object] | None = None
        self._is_written = is_written
        self.kills: list[dict[str, Any]] = []  # The last step of each earlier retry of this task, or of this actor.
        if self._is_written:
            context = ray.get_runtime_context()
            worker, self._node = context.get_actor_id() or context.get_task_id(), context.get_node_id()
            self._task, self._output = f"{worker}/{context.get_task_id()}/", global_worker.get_err_file_path()
            keys = internal_kv._internal_kv_list(f"{worker}/", namespace=NAMESPACE)
            steps = [json.loads(internal_kv._internal_kv_get(key, namespace=NAMESPACE)) for key in keys]
            alive = {node["NodeID"] for node in ray.nodes() if node["Alive"]}  # No sample is to blame for a lost node.
            self.kills = sorted((step for step in steps if step["node"] in alive), key=lambda step: step["number"])
            self._number = len(steps)

    def move(self, stage: str, subject: object) -> None:
        self.step = stage, subject
        if self._is_written:
            step = {
                "number": self._number,
                "text": describe_step(*self.step),
                "node": self._node,
                "output": self._output,
            }
            internal_kv._internal_kv_put(f"{self._task}{self._number}", json.dumps(step), namespace=NAMESPACE)

    def erase(self) -> None:
        if self._is_written:
            internal_kv._internal_kv_del(self._task, del_by_prefix=True, namespace=NAMESPACE)


@contextmanager
def leaving_trail(is_wary: bool = False) -> Iterator[Trail]:
    """Around the whole of a task, or of an actor's call. With `is_wary`, a first attempt writes its steps too.

    An actor's calls that write them must come one at a time.
    """
    if global_worker.mode == ray.WORKER_MODE:
        keep_freed_memory()
    trail = Trail(is_wary or is_retry())
    if len(trail.kills) >= MOST_KILLS_SEEN:
        last = trail.kills[-1]
        killed = Killed(f"A worker was killed {len(trail.kills) + 1} times in a row. {KILL_ADVICE}")
        killed.add_note(last["text"])
        raise killed from WorkerError(f"Its last output:\n{_tail(last['output'])}")
    token = on_step.set(trail.move)
    try:
        yield trail
    except Exception as error:
        named = error if isinstance(error, UserError | OSError) else WorkerError(f"{type(error).__name__}: {error}")
        if trail.step:
            named.add_note(describe_step(*trail.step))
        if named is error:
            raise
        raise named from error
    finally:
        on_step.reset(token)
        trail.erase()


def is_retry() -> bool:
    return global_worker.mode == ray.WORKER_MODE and global_worker.core_worker.get_current_task_attempt_number() > 0


def is_restarted_actor() -> bool:
    if global_worker.mode != ray.WORKER_MODE:
        return False
    context = ray.get_runtime_context()
    return bool(context.get_actor_id() and context.was_current_actor_reconstructed)


def describe_step(stage: str, subject: object = None) -> str:
    files = [subject] if isinstance(subject, str) else list(dict.fromkeys(_files(subject)))
    more = f" and {len(files) - MOST_FILES_NAMED:,} more" if len(files) > MOST_FILES_NAMED else ""
    named = f": {', '.join(files[:MOST_FILES_NAMED])}{more}" if files else "."
    return f"While {stage[:1].lower()}{stage[1:]}{named}"


def _files(subject: object) -> Iterator[str]:
    if isinstance(subject, os.PathLike):
        yield str(subject)
    elif location := getattr(subject, "location", None):
        yield str(location)
        if clean := getattr(getattr(subject, "pair", None), "clean", None):
            yield clean
    elif isinstance(subject, tuple | list):
        for member in subject:
            yield from _files(member)


def _tail(path: str) -> str:
    """Of a worker's standard error, where a crash leaves its stack."""
    with suppress(OSError), open(path, "rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - OUTPUT_TAIL_BYTES, 0))
        return file.read().decode(errors="replace")
    return f"It is in {path}, on the worker's node."
