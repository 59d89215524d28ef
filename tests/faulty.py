"""Parts that fail on purpose."""

import ctypes
import os
import signal

import torch

from noisemill.pipeline.encoders.clip_encoder import ClipEncoder

# For the workers. Tests are collected before any starts Ray.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), os.path.dirname(__file__)]))

MARKED_SAMPLES = 19_753  # The length of the one clip that they fail on.


def fail(how):
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "segfault":
        ctypes.string_at(0)

    class Unsendable(Exception):
        def __reduce__(self):
            raise TypeError

    raise Unsendable("a planted fault")


class Faulty(ClipEncoder):
    """It fails as the first line of the file `faults` says, and takes that line away. Each fault uses up one."""

    def load(self, folder, faults):
        self.faults = faults

    def encode(self, clip):
        if len(clip) == MARKED_SAMPLES:
            with open(self.faults, "r+") as file:
                how, rest = file.readline().strip(), file.read()
                file.seek(0)
                file.write(rest)
                file.truncate()
            if how:
                fail(how)
        return torch.stack([clip.std(), clip.abs().max()])

    def _encode(self, clips):
        """As in a real batch, the mates leave a trace."""
        return [vector + len(clips) for vector in super()._encode(clips)]
