"""Value types that the recipe's sections share."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    GetJsonSchemaHandler,
    Tag,
    WithJsonSchema,
)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _as_pair(value: Any) -> Any:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return (value, value)
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError(f"should be a number or [low, high], not {value!r}.")
    return value


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError(f"the low end comes first: write [{pair[1]:g}, {pair[0]:g}].")
    return pair


def _plain_name(name: str) -> str:
    # Names become folder names, file names and the namespace of `namespace:id`.
    if not 0 < len(name) <= 64 or not name[0].isalnum() or not all(c.isalnum() or c in "-_" for c in name):
        raise ValueError(f"{name!r} cannot be a name. Use 1 to 64 letters, digits, - and _, led by a letter or digit.")
    return name


_NUMBER = {"type": "number"}
Range = Annotated[
    tuple[float, float],
    BeforeValidator(_as_pair),
    AfterValidator(_ordered),
    WithJsonSchema({"anyOf": [_NUMBER, {"type": "array", "prefixItems": [_NUMBER] * 2, "minItems": 2, "maxItems": 2}]}),
]
Name = Annotated[str, AfterValidator(_plain_name)]


class Choices(Section):
    """Each is as likely as the others. Repeat one to make it likelier."""

    choices: tuple[float, ...] = Field(min_length=1, description="The values, of which each sample draws one.")


Distribution = Annotated[
    Annotated[Range, Tag("<range>")] | Annotated[Choices, Tag("<choices>")],
    Discriminator(lambda value: "<choices>" if isinstance(value, dict | Choices) else "<range>"),
]


def values_of(distribution: Distribution) -> tuple[float, ...]:
    """The choices, or the two ends of the range."""
    return distribution.choices if isinstance(distribution, Choices) else distribution


def value_at(distribution: Distribution, draw: float, digits: int = 2) -> float:
    """What a uniform draw from 0 up to 1 stands for."""
    if isinstance(distribution, Choices):
        return distribution.choices[int(draw * len(distribution.choices))]
    low, high = distribution
    return round(low + draw * (high - low), digits)


@dataclass(frozen=True)
class _Limits(AfterValidator):
    minimum: float
    maximum: float

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return handler(schema) | {"minimum": self.minimum, "maximum": self.maximum}


def within(lowest: float, highest: float) -> AfterValidator:
    def check(distribution: Distribution) -> Distribution:
        if outside := [value for value in values_of(distribution) if not lowest <= value <= highest]:
            raise ValueError(f"{outside[0]:g} is out of range. Use values from {lowest:g} to {highest:g}.")
        return distribution

    return _Limits(check, lowest, highest)


def whole_numbers(distribution: Distribution) -> Distribution:
    if broken := [value for value in values_of(distribution) if value % 1]:
        raise ValueError(f"this is a count, so it cannot be {broken[0]:g}. Use whole numbers.")
    return distribution
