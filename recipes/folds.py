"""The keys under `splits.folds`."""

from typing import Self

from pydantic import Field, model_validator

from .fields import Section


class Folds(Section):
    count: int = Field(ge=2, le=100, strict=True, description="Every group is in one of this many folds.")
    test: int = Field(default=0, ge=0, strict=True, description="The fold that is the split test, counted from 0.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.test >= self.count:
            raise ValueError(f"test is {self.test}, but {self.count} folds are numbered 0 to {self.count - 1}.")
        return self
