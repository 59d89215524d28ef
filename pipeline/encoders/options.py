"""How an encoder runs on a device: its precision, and the speedups that change only its rounding."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from ...common.devices import can_compile, has_bfloat16
from ...common.errors import UserError
from ...recipes.encoders import BUILTIN_ENCODERS

if TYPE_CHECKING:
    from ...recipes.embeddings import EncoderChoice

FP8_CAPABILITY, FLASH_CAPABILITY = (8, 9), (8, 0)


@dataclass(frozen=True)
class Options:
    fp8: bool = False
    compile: bool = False
    packed_attention: bool = False

    @classmethod
    def of(cls, choice: "EncoderChoice", device: torch.device, is_build: bool = False) -> "Options":
        """What the recipe lists, or else what pays on the device. Only a build runs long enough to repay compiling."""
        if (speedups := choice.speedups) is None:
            pays = {
                "compile": is_build and choice.encoder == "qwen2-audio" and can_compile(device),
                "packed_attention": has_bfloat16(device),
            }
            offers = BUILTIN_ENCODERS[choice.encoder].offers if choice.encoder in BUILTIN_ENCODERS else ()
            return cls(choice.precision == "fp8", **{name: pays[name] and name in offers for name in pays})
        return cls(choice.precision == "fp8", **dict.fromkeys(speedups, True))

    def check(self, device: torch.device) -> None:
        needs = {"precision: fp8": FP8_CAPABILITY} if self.fp8 else {}
        needs |= {"speedups: [packed_attention]": FLASH_CAPABILITY} if self.packed_attention else {}
        for option, capability in needs.items():
            if device.type != "cuda" or torch.cuda.get_device_capability(device) < capability:
                raise UserError(
                    f"`{option}` needs an NVIDIA GPU of compute capability {capability[0]}.{capability[1]} or more, "
                    f"and the encoder would run on {device}. Use such a GPU, or build without it."
                )


PLAIN = Options()
