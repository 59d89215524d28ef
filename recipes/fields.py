"""Value types that the recipe's sections share."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict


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


Range = Annotated[tuple[float, float], BeforeValidator(_as_pair), AfterValidator(_ordered)]
Name = Annotated[str, AfterValidator(_plain_name)]
