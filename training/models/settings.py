"""The base of the models' configs: plain dataclasses, so that they import without pydantic."""

from typing import Any, ClassVar


class Settings:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}

    def require_positive(self, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and value <= 0:
                raise ValueError(f"{name} must be above 0, not {value}.")

    def require_between(self, low: float, high: float, *names: str) -> None:
        for name in names:
            if not low <= (value := getattr(self, name)) <= high:
                raise ValueError(f"{name} must be between {low} and {high}, not {value}.")
