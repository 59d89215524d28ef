"""What a recipe can opt in to, and where each can run."""

from dataclasses import dataclass

import torch

from ...recipes.errors import UserError

FP8_CAPABILITY, FLASH_CAPABILITY = (8, 9), (8, 0)


@dataclass(frozen=True)
class Options:
    fp8: bool = False
    # These three change only the rounding. None is the default until it has run on a GPU.
    compile: bool = False
    packed_attention: bool = False
    own_stream: bool = False

    def check(self, device: torch.device) -> None:
        needs = {"precision: fp8": FP8_CAPABILITY} if self.fp8 else {}
        needs |= {"speedups: [packed_attention]": FLASH_CAPABILITY} if self.packed_attention else {}
        needs |= {"speedups: [own_stream]": (0, 0)} if self.own_stream else {}
        for option, capability in needs.items():
            if device.type != "cuda" or torch.cuda.get_device_capability(device) < capability:
                kind = f" of compute capability {capability[0]}.{capability[1]} or more" if any(capability) else ""
                raise UserError(
                    f"`{option}` needs an NVIDIA GPU{kind}, and the encoder would run on {device}. "
                    "Use such a GPU, or build without it."
                )


PLAIN = Options()
