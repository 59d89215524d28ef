"""How an encoder runs on a device: its precision, and the speedups that change only its rounding."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from ...common.devices import AMPERE, can_compile, has_bfloat16
from ...common.errors import UserError

if TYPE_CHECKING:
    from ...recipes.embeddings import EncoderChoice

FP8_CAPABILITY = (8, 9)


@dataclass(frozen=True)
class Options:
    fp8: bool = False  # It moved two smaller models' embeddings by 7 to 9%, so it is part of the fingerprint.
    compile: bool = False  # It takes about ten seconds.
    packed_attention: bool = False

    @classmethod
    def of(cls, choice: "EncoderChoice", device: torch.device, is_build: bool = False) -> "Options":
        """What the recipe lists, or else what pays for Qwen2-Audio. Only a build is long enough to repay compiling."""
        fp8 = choice.precision == "fp8"
        if choice.speedups is None and choice.encoder == "qwen2-audio":
            return cls(fp8, compile=is_build and can_compile(device), packed_attention=has_bfloat16(device))
        return cls(fp8, **dict.fromkeys(choice.speedups or (), True))

    def check(self, device: torch.device) -> None:
        needs = {"precision: fp8": FP8_CAPABILITY} if self.fp8 else {}
        needs |= {"speedups: [packed_attention]": AMPERE} if self.packed_attention else {}
        for option, capability in needs.items():
            if device.type != "cuda" or torch.cuda.get_device_capability(device) < capability:
                raise UserError(
                    f"`{option}` needs an NVIDIA GPU of compute capability {capability[0]}.{capability[1]} or more, "
                    f"and the encoder would run on {device}. Use such a GPU, or build without it."
                )


PLAIN = Options()
