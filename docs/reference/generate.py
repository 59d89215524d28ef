"""Writes the pages of this folder from the schemas, the commands and the shipped files.

Run `make reference` after a change to any of those. A test fails while a page is out of date.
"""

import inspect
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import typer
import yaml
from pydantic import TypeAdapter

from noisemill.cli.main import app
from noisemill.recipes import loading
from noisemill.recipes.corpora import CORPORA, PUBLIC_CORPORA, BaseSource
from noisemill.recipes.encoders import BUILTIN_ENCODERS
from noisemill.recipes.json_schema import recipe_json_schema
from noisemill.recipes.skip_reasons import SKIP_REASONS
from noisemill.training.evaluation.metrics import DEFAULT_METRICS, METRICS
from noisemill.training.sweeps import grid
from noisemill.training.trainer import config

Schema = Mapping[str, Any]

NOTICE = "<!-- generate.py writes this page. Edit the source, and run `make reference`. -->"
TYPES = {"integer": "whole number", "string": "text", "boolean": "true or false", "array": "list", "object": "mapping"}
LIMITS = {"minimum": "from", "exclusiveMinimum": "above", "maximum": "up to", "exclusiveMaximum": "under"}
# Definitions that are a form of a value, and not a section of keys.
VALUE_FORMS = {"Choices": "`{choices: [...]}`", "Where": "`{where: FILTER}`", "JsonValue": "any value"}


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        f"| {' | '.join(' '.join(cell.split()).replace('|', '&#124;') for cell in row)} |" for row in lines
    )


def code(*names: str) -> str:
    return ", ".join(f"`{name}`" for name in names)


def options_of(schema: Schema) -> list[Schema]:
    """The forms that a value may take."""
    options = schema.get("anyOf") or schema.get("oneOf")
    return [form for option in options for form in options_of(option)] if options else [schema]


class Keys:
    """Renders one JSON Schema as a table for each of its sections."""

    def __init__(self, schema: Schema) -> None:
        self.definitions, self.shown = schema["$defs"], {}

    def section_of(self, schema: Schema) -> tuple[str, str] | None:
        """The definition of a value that has keys, and what lies between the value's path and those keys."""
        for option in options_of(schema):
            if (name := option.get("$ref", "").rpartition("/")[2]) and name not in VALUE_FORMS:
                return (name, "") if "properties" in self.definitions[name] else self.section_of(self.definitions[name])
            for part, step in (("items", ".N"), ("additionalProperties", ".NAME")):
                if isinstance(option.get(part), dict) and (inner := self.section_of(option[part])):
                    return inner[0], step + inner[1]
        return None

    def values(self, schema: Schema) -> str:
        forms = []
        for option in options_of(schema):
            if name := option.get("$ref", "").rpartition("/")[2]:
                forms.append(VALUE_FORMS.get(name, "keys"))
            elif "enum" in option or "const" in option:
                forms.append(code(*map(str, option.get("enum") or [option["const"]])))
            elif option.get("maxItems") == 2 and "prefixItems" in option:
                forms.append("two numbers")
            elif "enum" in option.get("items", {}):
                forms.append(f"list of {self.values(option['items'])}")
            elif kind := option.get("type"):
                forms.append(TYPES.get(kind, kind))
        limits = {key: form[key] for form in (*options_of(schema), schema) for key in LIMITS if key in form}
        bounds = " ".join(f"{LIMITS[key]} {limits[key]:,}".removesuffix(".0") for key in LIMITS if key in limits)
        return "; ".join(filter(None, [" or ".join(dict.fromkeys(forms)), bounds]))

    def table(self, schema: Schema, names: Iterable[str]) -> str:
        def row(name: str, key: Schema) -> list[str]:
            default = "required" if name in schema.get("required", ()) else ""
            if "default" in key and not (key["default"] and self.section_of(key)):
                whole = json.loads(json.dumps(key["default"]), parse_float=_without_a_needless_fraction)
                default = code(yaml.safe_dump([whole], default_flow_style=True, sort_keys=False).strip()[1:-1])
            return [code(name), default, self.values(key), key.get("description", "")]

        return table(["Key", "Default", "Values", "Meaning"], (row(name, schema["properties"][name]) for name in names))

    def sections(self, schema: Schema, path: str = "", skipped: Sequence[str] = ()) -> Iterator[str]:
        keys = schema["properties"]
        yield f"## {code(path) if path else 'The top level'}"
        if alike := self.shown.get(shape := json.dumps(keys)):
            yield f"These keys are those of {code(alike)}."
            return
        self.shown[shape] = path
        yield schema.get("description", "") if path else ""
        yield self.table(schema, keys)
        inner = {name: key for name, key in keys.items() if name not in skipped}
        if isinstance(further := schema.get("additionalProperties"), dict):
            inner["NAME"] = further
        for name, key in inner.items():
            if section := self.section_of(key):
                yield from self.sections(self.definitions[section[0]], f"{path}.{name}{section[1]}".lstrip("."))


def _without_a_needless_fraction(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


def recipe_page() -> Iterator[str]:
    schema = json.loads(recipe_json_schema())
    keys, common = Keys(schema), list(BaseSource.model_fields)
    yield "# Recipe keys"
    yield (
        "[Sources](../sources.md), [Mixing](../mixing.md) and [Splits and leaks](../splits.md) explain these keys. "
        "Where a key takes one number, two numbers or `{choices: [...]}`, each sample gets that number, or draws one "
        "evenly from that range or list."
    )
    yield from keys.sections(schema, skipped=["sources"])
    yield from (
        "## `sources`",
        "A recipe must have `sources`, or extend one that does. Every source has these keys.",
        keys.table(keys.definitions["OutsideSource"], common),
    )
    for name in CORPORA.ours:
        source = keys.definitions[CORPORA.find(name).__name__]
        yield from (f"### `corpus: {name}`", source.get("description", ""))
        yield f"Its `role` is {keys.values(source['properties']['role'])}."
        if catalogue := getattr(PUBLIC_CORPORA.get(name), "catalogue", None):
            subsets = (f"`{key}`" if subset.is_default else f"(`{key}`)" for key, subset in catalogue.subsets.items())
            listed = ", ".join(subsets)
            yield f"Its subsets are {listed}." + " Those in brackets are used only when named." * ("(" in listed)
            yield f"Its licence is: {source['properties']['licence']['default']}"
            yield f"It is recognised by files such as:\n\n```text\n{chr(10).join(catalogue.layout)}\n```"
        yield keys.table(source, [key for key in source["properties"] if key not in common])


def config_page() -> Iterator[str]:
    schema = TypeAdapter(config.Config).json_schema()
    yield "# Config keys"
    yield (
        "[Training](../training.md) and [Models](../models.md) explain these keys. The defaults are those of "
        "`ss-fmse`, and `extends` names another config to start from. For a section that is null by default, `{}` "
        "turns it on."
    )
    yield from Keys(schema).sections(schema)


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield "A mistake of yours exits with status 2. Ctrl-C exits with 130, and SIGTERM with 143."
    for name, command in typer.main.get_command(app).commands.items():
        usage = " ".join(command.collect_usage_pieces(typer.Context(command)))
        yield from (f"## `{name}`", f"`noisemill {name} {usage}`", inspect.cleandoc(command.help))
        records = filter(None, (given.get_help_record(typer.Context(command)) for given in command.params))
        if rows := [[code(option), meaning] for option, meaning in records]:
            yield table(["Argument", "Meaning"], rows)


def shipped(folder: Path) -> str:
    """Each file says what it is in its opening comment, whose indented lines are commands."""

    def purpose(file: Path) -> str:
        comment = takewhile(lambda line: line.startswith("#"), file.read_text().splitlines())
        return " ".join(line[2:] for line in comment if not line.startswith("#  "))

    files = sorted(folder.glob("*.yaml"), key=lambda file: file.stem)
    return table(["Name", "What it is"], ([code(file.stem), purpose(file)] for file in files))


def catalogue_page() -> Iterator[str]:
    def metric_row(name: str) -> list[str]:
        metric = METRICS.find(name)
        better, is_default = "higher" if metric.higher_is_better else "lower", "yes" * (name in DEFAULT_METRICS)
        return [code(name), metric.__doc__ or "", better, f"{metric.worst:g}", is_default]

    yield "# What noisemill ships"
    yield from ("## Recipes", shipped(loading.SHIPPED), "## Configs", shipped(config.SHIPPED))
    yield from ("## Sweeps", shipped(grid.SHIPPED), "## Encoders")
    encoders = (
        [code(name), code(encoder.default_model), encoder.description] for name, encoder in BUILTIN_ENCODERS.items()
    )
    yield table(["`encoder`", "Default `model`", "What it gives"], encoders)
    yield from ("## Metrics", "A file on which a system fails counts as the worst score.")
    yield table(["Name", "What it is", "Better", "Worst", "By default"], map(metric_row, METRICS.ours))
    yield from ("## Reasons for leaving a file out", "A loss counts against its source's `max_skipped_share`.")
    reasons = ([code(name), reason.meaning, "yes" * reason.is_loss] for name, reason in SKIP_REASONS.items())
    yield table(["Reason", "Meaning", "A loss"], reasons)


def files() -> dict[Path, str]:
    folder = Path(__file__).parent
    pages = {"recipe": recipe_page, "config": config_page, "commands": commands_page, "catalogue": catalogue_page}
    texts = {folder / f"{name}.md": "\n\n".join(filter(None, [NOTICE, *page()])) + "\n" for name, page in pages.items()}
    return texts | {folder.parent / "recipe.schema.json": recipe_json_schema()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
