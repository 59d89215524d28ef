"""Carries progress from runs on Ray's workers to the driver, and a request to stop back to them."""

import time
from typing import Any

POLL_SECONDS = 0.25


def start_queue() -> Any:
    import ray

    # Defined here, so that it is sent by value and its process does not import torch.
    class MessageQueue:
        def __init__(self) -> None:
            self.messages: list[Any] = []
            self.stop_signal = 0

        def post(self, sender: str, kind: str, *values: Any) -> int:
            self.messages.append((sender, kind, values))
            return self.stop_signal

        def collect(self, stop_signal: int) -> list[Any]:
            self.stop_signal, messages, self.messages = stop_signal, self.messages, []
            return messages

    beside_the_driver = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    return ray.remote(num_cpus=0, label_selector=beside_the_driver)(MessageQueue).remote()


class RemoteSupervisor:
    """Only rank 0 speaks, and hears of a signal in reply."""

    def __init__(self, queue: Any, sender: str = "") -> None:
        self._queue, self._sender, self._signal, self._shown_at = queue, sender, 0, 0.0

    def post(self, kind: str, *values: Any) -> None:
        import ray

        self._signal = ray.get(self._queue.post.remote(self._sender, kind, *values))

    def say(self, text: str) -> None:
        self.post("say", text)

    def show(self, step: int, total_steps: int, loss: float | None) -> None:
        if step == total_steps or time.monotonic() - self._shown_at > POLL_SECONDS:
            self.post("show", step, total_steps, loss)
            self._shown_at = time.monotonic()

    def stop_signal(self) -> int:
        return self._signal
