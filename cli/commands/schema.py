"""`schema`."""

import typer

app = typer.Typer()


@app.command()
def schema() -> None:
    """Print the recipe's JSON Schema, for editors."""
    from ...recipes.json_schema import recipe_json_schema

    print(recipe_json_schema(), end="")
