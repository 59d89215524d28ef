"""The recipe's JSON Schema, with which editors complete and check its keys."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from .schema import Recipe


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False  # A title would only repeat the key.

    def model_schema(self, schema: Any) -> dict[str, Any]:
        """A key that a subclass narrows, or gives a default, keeps the description of its base."""
        described = super().model_schema(schema)
        for base in schema["cls"].__mro__:
            for name, field in getattr(base, "model_fields", {}).items():
                if field.description:
                    described["properties"][name].setdefault("description", field.description)
        return described


def recipe_json_schema() -> str:
    """It has the keys, types and simple limits. Loading a recipe checks more, such as keys against each other."""
    schema = Recipe.model_json_schema(schema_generator=_Generator)
    # The loader takes this key out before the recipe is checked.
    extends = {
        "type": "string",
        "description": "A shipped recipe, or a file from this one's folder, whose keys this recipe starts from. Keys "
        "merge at every depth, but null and lists, such as `sources`, replace what was there.",
    }
    keys = schema["properties"]
    splits = keys.pop("splits")  # It refers to `mix`, so the reference explains it after that.
    schema["properties"] = {"extends": extends, **keys, "splits": splits}
    schema["anyOf"] = [{"required": schema.pop("required")}, {"required": ["extends"]}]
    return json.dumps({"$schema": _Generator.schema_dialect, **schema}, indent=1) + "\n"
