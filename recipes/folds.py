"""The keys under `splits.folds`."""

from typing import Self

from pydantic import Field, model_validator

from .fields import Section


class Folds(Section):
    """The groups are divided into folds of nearly equal size, in the same way whichever is tested. `fractions` then
    divide what the other folds hold. A pinned group keeps its split in every fold, and nothing can be pinned to `test`.
    """

    count: int = Field(ge=2, le=100, strict=True, description="How many folds there are.")
    test: int = Field(default=0, ge=0, strict=True, description="Which fold is the split `test`, counted from 0.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.test >= self.count:
            raise ValueError(f"test is {self.test}, but {self.count} folds are numbered 0 to {self.count - 1}.")
        return self
