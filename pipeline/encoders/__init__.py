"""Frozen encoders. They import with torch, transformers and NumPy alone; CAM++ imports funasr when it loads."""

from .base import Encoder
from .campplus import CampPlus
from .qwen2_audio import Qwen2Audio
from .whisper import Whisper, WhisperStats

ENCODERS: dict[str, type[Encoder]] = {cls.name: cls for cls in (Qwen2Audio, CampPlus, Whisper, WhisperStats)}
