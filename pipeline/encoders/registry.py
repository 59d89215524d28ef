"""Our encoders, by the names that recipes use."""

from .base import Encoder
from .campplus import CampPlus
from .qwen2_audio import Qwen2Audio
from .whisper import Whisper, WhisperStats

ENCODERS: dict[str, type[Encoder]] = {cls.name: cls for cls in (Qwen2Audio, CampPlus, Whisper, WhisperStats)}
