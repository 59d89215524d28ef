"""The recipe's JSON Schema, with which editors complete and check its keys."""

import json

from pydantic.json_schema import GenerateJsonSchema

from .schema import Recipe


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: object) -> bool:
        return False  # A title would only repeat the key.


def recipe_json_schema() -> str:
    """It has the keys, types and simple limits. Loading a recipe checks more, such as keys against each other."""
    schema = Recipe.model_json_schema(schema_generator=_Generator)
    # The loader takes this key out before the recipe is checked.
    extends = {"type": "string", "description": "A shipped recipe or a file, whose keys this recipe starts from."}
    schema["properties"] = {"extends": extends, **schema["properties"]}
    schema["anyOf"] = [{"required": schema.pop("required")}, {"required": ["extends"]}]
    return json.dumps({"$schema": _Generator.schema_dialect, **schema}, indent=1) + "\n"
