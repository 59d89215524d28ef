"""The base of the models' configs: plain dataclasses, so that they import without pydantic."""

from typing import Any, ClassVar

# Limits lie far above any model in use. They turn a slip of the keyboard into a message, and not a full memory.
MOST_WIDTH, MOST_REACH_FRAMES = 16_384, 100_000


class Settings:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}

    def require_positive(self, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and value <= 0:
                raise ValueError(f"{name} must be above 0, not {value}.")

    def require_between(self, low: float, high: float, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise ValueError(f"{name} must be between {low:,} and {high:,}, not {value}.")

    def require_size(self, most: int, *names: str) -> None:
        self.require_positive(*names)
        for name in names:
            if (value := getattr(self, name)) is not None and value > most:
                raise ValueError(f"{name} must be at most {most:,}, not {value}.")
