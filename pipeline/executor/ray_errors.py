"""Ray's errors in a user's words. Its own text runs to pages, and belongs in the log."""

import textwrap

from ray import exceptions

from ...common.errors import Resumable, UserError
from .ray_reports import OUT_OF_MEMORY

KILL_ADVICE = "That comes from a lack of memory, or from a crash in a library."
LOST_NODE = exceptions.NodeDiedError | exceptions.LocalRayletDiedError
MOST_CHARACTERS = 200


def explain(error: BaseException) -> BaseException:
    """What a worker raised, or a short account of what became of it."""
    while isinstance(error, exceptions.RayTaskError):
        error = error.cause
    if not isinstance(error, exceptions.RayError):
        return error
    if isinstance(error, exceptions.OutOfMemoryError) or any(phrase in str(error) for phrase in OUT_OF_MEMORY):
        return UserError("A machine ran out of memory, so Ray killed a worker. Lower --workers, or free some memory.")
    if isinstance(error, LOST_NODE) or getattr(error, "preempted", False):
        return Resumable("A node was lost each time that Ray tried the work again.")
    is_dead = isinstance(error, exceptions.WorkerCrashedError | exceptions.RayActorError)
    if is_dead and not getattr(error, "actor_init_failed", False):
        return UserError(f"A worker was killed, and so was each that took its place. {KILL_ADVICE}")
    lines = str(error).strip().splitlines() or [type(error).__name__]
    cause = lines[-1 if is_dead else 0]  # An actor that could not start gives its traceback.
    return UserError(f"Ray could not recover from a failure: {textwrap.shorten(cause, MOST_CHARACTERS)}")
