"""The base of the training configs. pydantic checks them as they are loaded, and they import without it."""

from dataclasses import field
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")

# Limits lie far above any model in use. They turn a slip of the keyboard into a message, and not a full memory.
MOST_WIDTH, MOST_REACH_FRAMES = 16_384, 100_000


class Settings:
    """A subclass is a dataclass, whose `__post_init__` holds its keys against each other."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}


def setting(default: T, description: str, **limits: float) -> T:
    """A field with the `description`, `gt`, `ge` and `le` of pydantic's `Field`, which reads them from its metadata."""
    return field(default=default, metadata={"description": description, **limits})
