"""Reads the YAML that users type, recipes and training configs alike, with `--set` overrides."""

import difflib
import os
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, to_jsonable_python

from ..common.errors import UserError
from .yaml_text import MOST_BYTES, MOST_DEPTH, parse_yaml

T = TypeVar("T")
Document = dict[str, Any]
MOST_EXTENDS = 16
MOST_PROBLEMS_SHOWN = 20


def find_document(name: str | Path, shipped: Path, folder: Path = Path()) -> Path:
    """The file `name`, relative to `folder`, or else the shipped document of that name."""
    if os.path.isfile(path := folder / os.path.expanduser(name)):
        return path
    choices = {file.stem: file for file in sorted(shipped.glob("*.yaml"))}
    if str(name) not in choices:
        raise UserError(f"{name}: no such file. Give a YAML file, or a shipped name: {', '.join(choices)}.")
    return choices[str(name)]


def load_document(
    given: Path | Mapping[str, Any],
    schema: type[T],
    overrides: Sequence[str] = (),
    shipped: Path | None = None,
    verify: Callable[[Path, bytes], None] = lambda path, text: None,
    anchor: Callable[[Document, Path], Document] = lambda document, folder: document,
) -> T:
    """With `shipped`, the document may start from another: `extends:` a file, or a name in that folder.

    `verify` may refuse each file, before it is parsed. `anchor` gets each document, from the first ancestor on, with
    the folder that its relative paths start from.
    """
    merged: Document = {}
    for document, origin in reversed(list(_lineage(given, shipped, verify))):
        merged = _merged(merged, anchor(document, folder_of(origin, shipped)))
    for override in overrides:
        _apply(merged, override)
    return check_document(merged, str(given) if isinstance(given, Path) else f"The {schema.__name__.lower()}", schema)


def folder_of(origin: Path | Mapping[str, Any], shipped: Path | None) -> Path:
    """What relative paths start from: a file's folder or, in a shipped document or a mapping, the working directory."""
    return origin.parent if isinstance(origin, Path) and origin.parent != shipped else Path.cwd()


def check_document(document: Document, origin: str, schema: type[T]) -> T:
    """A refusal starts with `origin`, and names each mistake by its key."""
    adapter = TypeAdapter(schema)
    try:
        return adapter.validate_python(document)
    except ValidationError as error:
        keys = sorted(set(_keys_of(adapter.json_schema())))
        problems = dict.fromkeys(_explain(details, document, keys) for details in error.errors()[:MOST_PROBLEMS_SHOWN])
        raise UserError(f"{origin}: " + "\n  ".join(problems)) from None


def _lineage(
    given: Path | Mapping[str, Any], shipped: Path | None, verify: Callable[[Path, bytes], None]
) -> Iterator[tuple[Document, Path | Mapping[str, Any]]]:
    """The document, then the one that it extends, and so on."""
    heirs: list[Path] = []
    while True:
        if isinstance(given, Path):
            document, place, folder = _read(given, verify, heirs), f"{given}: ", given.parent
            heirs.append(given)
        else:
            # As plain values, so that it may hold paths and tuples, and overrides leave the caller's alone.
            document, place, folder = to_jsonable_python(dict(given)), "", Path()
        if shipped is None or "extends" not in document:
            yield document, given
            return
        if not isinstance(name := document.pop("extends"), str):
            raise UserError(f"{place}extends: should be one file or shipped name, not {name!r}.")
        yield document, given
        try:
            given = find_document(name, shipped, folder)
        except UserError as error:
            raise UserError(f"{place}extends: {error}") from None


def _read(path: Path, verify: Callable[[Path, bytes], None], heirs: Sequence[Path]) -> Document:
    if any(path.samefile(heir) for heir in heirs):
        circle = " extends ".join(map(str, [*heirs, path]))
        raise UserError(f"{circle}, which is a circle. Remove one `extends`.")
    if len(heirs) > MOST_EXTENDS:
        raise UserError(f"{heirs[0]}: `extends` leads through more than {MOST_EXTENDS} files, which is the limit.")
    with path.open("rb") as file:
        verify(path, text := file.read(MOST_BYTES + 1))
    document = parse_yaml(text, str(path))
    if not isinstance(document, dict):
        raise UserError(f"{path}: expected YAML keys and values, one `key: value` to a line.")
    return document


def _merged(base: Any, changes: Any) -> Any:
    """Keys merge at every depth. Anything else, null and lists included, replaces."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}


def _apply(document: dict[str, Any], override: str) -> None:
    dotted, equals, text = override.partition("=")
    parts = dotted.strip().split(".")
    override = override if len(override) <= 200 else f"{override[:200]}..."
    if len(parts) > MOST_DEPTH:
        raise UserError(f"--set {override}: its key has more than {MOST_DEPTH} parts, which is the limit.")
    if not equals or not all(parts):
        raise UserError(f"--set {override}: expected key=value, such as --set seed=1.")
    node: Any = document
    for depth, part in enumerate(parts):
        parent = ".".join(parts[:depth])
        key: Any = part
        if isinstance(node, list):
            if part not in map(str, range(len(node))):
                raise UserError(f"--set {override}: {parent} is a list; give a position from 0 to {len(node) - 1}.")
            key = int(part)
        elif not isinstance(node, dict):
            raise UserError(f"--set {override}: {parent} is a single value, with no key {part}.")
        if depth == len(parts) - 1:
            node[key] = parse_yaml(text, f"--set {override}")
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
        return f"{key}: should hold keys and values, not {reprlib.repr(value)}."
    hint = " Put it in quotes." if kind == "string_type" and isinstance(value, int | float) else ""
    message = details["msg"].removeprefix("Input ").replace("valid tuple", "list")
    return f"{key}: {message} (got {reprlib.repr(value)}).{hint}"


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
