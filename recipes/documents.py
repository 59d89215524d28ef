"""Reads the YAML that users type, recipes and training configs alike, with `--set` overrides."""

import difflib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from .errors import UserError

T = TypeVar("T")


def find_document(name: str | Path, shipped: Path, folder: Path = Path()) -> Path:
    """The file `name`, relative to `folder`, or else the shipped document of that name."""
    if (path := folder / Path(name).expanduser()).is_file():
        return path
    choices = {file.stem: file for file in sorted(shipped.glob("*.yaml"))}
    if str(name) not in choices:
        raise UserError(f"{name}: no such file. Give a YAML file, or a shipped name: {', '.join(choices)}.")
    return choices[str(name)]


def load_document(path: Path, schema: type[T], overrides: Sequence[str] = (), shipped: Path | None = None) -> T:
    """With `shipped`, the document may start from another: `extends:` a file, or a name in that folder."""
    return check_document(_read(path, shipped), str(path), schema, overrides)


def check_document(document: dict[str, Any], origin: str, schema: type[T], overrides: Sequence[str] = ()) -> T:
    for override in overrides:
        _apply(document, override)
    adapter = TypeAdapter(schema)
    try:
        return adapter.validate_python(document)
    except ValidationError as error:
        keys = sorted(set(_keys_of(adapter.json_schema())))
        problems = dict.fromkeys(_explain(details, document, keys) for details in error.errors())
        raise UserError(f"{origin}: " + "\n  ".join(problems)) from None


def _read(path: Path, shipped: Path | None, heirs: Sequence[Path] = ()) -> dict[str, Any]:
    if any(path.samefile(heir) for heir in heirs):
        circle = " extends ".join(map(str, [*heirs, path]))
        raise UserError(f"{circle}, which is a circle. Remove one `extends`.")
    document = _parse(path.read_bytes(), str(path))
    if not isinstance(document, dict):
        raise UserError(f"{path}: expected YAML keys and values, one `key: value` to a line.")
    if shipped is None or "extends" not in document:
        return document
    if not isinstance(name := document.pop("extends"), str):
        raise UserError(f"{path}: extends: should be one file or shipped name, not {name!r}.")
    try:
        base = find_document(name, shipped, path.parent)
    except UserError as error:
        raise UserError(f"{path}: extends: {error}") from None
    return _merged(_read(base, shipped, [*heirs, path]), document)


def _merged(base: Any, changes: Any) -> Any:
    """Keys merge at every depth. Anything else, null and lists included, replaces."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}


def _parse(text: bytes | str, origin: str) -> Any:
    # YAML 1.2: `no` stays text, `1e-3` is a number, and a repeated key is an error.
    try:
        return YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        raise UserError(f"{origin}, line {line}: not valid YAML: {error.problem}.") from None
    except (YAMLError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{origin}: not valid YAML ({cause}). It must be UTF-8 text.") from None


def _apply(document: dict[str, Any], override: str) -> None:
    dotted, equals, text = override.partition("=")
    parts = dotted.strip().split(".")
    if not equals or not all(parts):
        raise UserError(f"--set {override}: expected key=value, such as --set seed=1.")
    node: Any = document
    for depth, part in enumerate(parts):
        parent = ".".join(parts[:depth])
        key: Any = part
        if isinstance(node, list):
            if not part.isdecimal() or int(part) >= len(node):
                raise UserError(f"--set {override}: {parent} is a list; give a position from 0 to {len(node) - 1}.")
            key = int(part)
        elif not isinstance(node, dict):
            raise UserError(f"--set {override}: {parent} is a single value, with no key {part}.")
        if depth == len(parts) - 1:
            node[key] = _parse(text, f"--set {override}")
        else:
            child = node[key] if isinstance(node, list) else node.get(key)
            # A copy, so that the override does not reach other uses of a YAML anchor.
            node[key] = {} if child is None else child.copy() if isinstance(child, dict | list) else child
            node = node[key]


def _keys_of(schema: dict[str, Any]) -> Iterator[str]:
    for definition in (schema, *schema.get("$defs", {}).values()):
        yield from definition.get("properties", ())


def _explain(details: ErrorDetails, document: Any, keys: Sequence[str]) -> str:
    key, kind, value = _dotted_key(details, document), details["type"], details["input"]
    if kind in ("extra_forbidden", "unexpected_keyword_argument"):
        name = str(details["loc"][-1])
        close = difflib.get_close_matches(name.lower(), keys, n=1)
        if name in keys:
            return f"{key}: this key does not belong here. Move or remove it."
        return f"{key}: unknown key. " + (f"Did you mean {close[0]}?" if close else "Remove it.")
    if kind == "missing":
        return f"{key}: this key is required."
    if kind == "union_tag_not_found":
        field = details["ctx"]["discriminator"].strip("'")
        return f"{key}.{field}: this key is required."
    if kind == "union_tag_invalid":
        context = details["ctx"]
        field = context["discriminator"].strip("'")
        return f"{key}.{field}: should be one of {context['expected_tags']}, not {context['tag']!r}."
    if kind == "value_error":
        message = str(details["ctx"]["error"])
        return f"{key}: {message}" if key else message
    if kind in ("model_type", "dataclass_type", "model_attributes_type"):
        return f"{key}: should hold keys and values, not {value!r}."
    hint = " Put it in quotes." if kind == "string_type" and isinstance(value, int | float) else ""
    message = details["msg"].removeprefix("Input ").replace("valid tuple", "list")
    return f"{key}: {message} (got {value!r}).{hint}"


def _dotted_key(details: ErrorDetails, document: Any) -> str:
    """The error's place as the user wrote it, without the labels that pydantic adds for unions."""
    parts, node, location = [], document, details["loc"]
    for position, part in enumerate(location):
        in_list = isinstance(node, list) and isinstance(part, int) and part < len(node)
        if in_list or (isinstance(node, dict) and part in node):
            parts.append(str(part))
            node = node[part]
        elif details["type"] == "missing" and position == len(location) - 1:
            parts.append(str(part))
    return ".".join(parts)
