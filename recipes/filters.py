"""The one filter language: a SQL condition over the columns at hand, which DuckDB evaluates row by row."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from ..common.errors import UserError

if TYPE_CHECKING:
    import pyarrow as pa
    from duckdb import DuckDBPyConnection

MOST_CHARACTERS, MOST_SECONDS = 20_000, 60
MOST_WILDCARDS = 4  # LIKE and GLOB backtrack at each, and cannot be interrupted within a row.
Filter = Annotated[str, Field(min_length=1, max_length=MOST_CHARACTERS)]
OWN_PREFIX = "own_"  # Of a user's column whose name is one of ours.

SETTINGS: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "threads": 1,
    "memory_limit": "1GB",
    "temp_directory": "",
    "lock_configuration": True,
}
# Each depends on its row alone, and none can make a value much larger than it was given.
FUNCTIONS = (
    "abs", "ceil", "contains", "ends_with", "floor", "greatest", "least", "len", "length", "list_contains",
    "list_has_all", "list_has_any", "lower", "nullif", "regexp_full_match", "regexp_matches", "round", "split_part",
    "starts_with", "substring", "trim", "upper",
)  # fmt: skip
PATTERN_OPERATORS = frozenset({"~~", "!~~", "~~*", "!~~*", "~~~", "like_escape", "not_like_escape"})
CALLS = frozenset({*FUNCTIONS, *PATTERN_OPERATORS, "+", "-", "*", "/", "//", "%", "||", "list_value"})
NODES = frozenset(
    {"BETWEEN", "CASE", "CAST", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT", "FUNCTION", "OPERATOR", "TYPE"}
)
OF_ONE_KIND = frozenset(
    {"+", "-", "*", "/", "//", "%", "greatest", "least", "nullif"}
    | {"contains", "list_contains", "list_has_all", "list_has_any", "list_value"}
)
TRUTH = "true or false"
# By DuckDB's names for literals and types.
KINDS = {"BOOLEAN": TRUTH, "STRING": "text", "VARCHAR": "text"} | dict.fromkeys(
    ("NUMERIC", "DECIMAL", "FLOAT", "DOUBLE", "TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT"), "a number"
)
QUOTED_OR_GROUP = re.compile(r"""('[^']*'|"[^"]*")|\bgroup\b""", re.IGNORECASE)

Node = dict[str, Any]


class _Mistake(Exception):
    """What is wrong with a filter, and the fix."""


def matching(table: "pa.Table", condition: str, where: str) -> list[bool]:
    """Whether each row meets the condition. One for which it is null does not. `where` names the key or option."""
    import duckdb

    # SQL keeps the word for itself.
    sql = QUOTED_OR_GROUP.sub(lambda match: match[1] or '"group"', condition)
    try:
        with _connection() as connection:
            nodes = list(_nodes((select := _parse(connection, sql))["select_list"]))
            for node in nodes:
                _check_node(node, table.schema, condition)
            types = _Types(connection, select, table.schema)
            for node in reversed(nodes):  # The innermost mistake is the one to name.
                types.check(node)
            answers = connection.from_arrow(table).select(duckdb.SQLExpression(sql))
            if list(map(str, answers.types)) != ["BOOLEAN"]:
                raise _Mistake("it is neither true nor false. Compare it with something")
            return [answer is True for (answer,) in answers.fetchall()]
    except duckdb.InterruptException:
        problem = f"it takes more than {MOST_SECONDS} s. Simplify it"
    except RecursionError:
        problem = "it is nested too deeply. Simplify it"
    except (_Mistake, duckdb.Error) as error:
        problem = str(error).partition("\n")[0].rstrip(".")
    shown = condition if len(condition) <= 200 else f"{condition[:200]}..."
    raise UserError(f"{where}: cannot use the filter `{shown}`: {problem}.\n{name_columns(table.schema)}")


def name_columns(schema: "pa.Schema") -> str:
    return f"The columns are {', '.join(schema.names)}."


@contextmanager
def _connection() -> Iterator["DuckDBPyConnection"]:
    import duckdb

    with duckdb.connect(config=SETTINGS) as connection:
        timer = threading.Timer(MOST_SECONDS, connection.interrupt)
        timer.start()
        try:
            yield connection
        finally:
            timer.cancel()


def _parse(connection: "DuckDBPyConnection", sql: str) -> Node:
    """Nothing is bound or run before the tree has been checked."""
    if len(sql) > MOST_CHARACTERS:
        raise _Mistake(f"it is longer than {MOST_CHARACTERS:,} characters. Put a long list in a column of your own")
    query = "select json_serialize_sql(?, skip_null := true, skip_empty := true)"
    parsed = json.loads(connection.execute(query, [f"select {sql}"]).fetchall()[0][0])
    if parsed["error"]:
        raise _Mistake(
            f"{parsed['error_message']}. Write one SQL condition, with text in 'single quotes', and in "
            '"double quotes" any column whose name is a word of SQL'
        )
    first, *others = (statement["node"] for statement in parsed["statements"])
    clauses = {key for key, value in first.items() if value} - {"type", "from_table", "aggregate_handling"}
    if others or clauses != {"select_list"} or len(first["select_list"]) != 1 or first["from_table"]["type"] != "EMPTY":
        raise _Mistake("it is more than one condition. Join conditions with `and` or `or`")
    return first


def _nodes(tree: object) -> Iterator[Node]:
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _check_node(node: Node, schema: "pa.Schema", condition: str) -> None:
    kind = node["class"]
    if kind not in NODES or node.get("alias"):
        what = node.get("alias") or f"a {kind.lower()}"
        raise _Mistake(f"it has {what} where only a condition on the row's own columns can stand")
    if kind == "FUNCTION":
        _check_call(node)
    elif (name := _column_of(node)) is not None:
        if name not in schema.names:
            raise _Mistake(f"there is no column {name}. If that is text, put it in 'single quotes'")
        if OWN_PREFIX + name in schema.names and f'"{name}"' not in condition:
            raise _Mistake(f'two columns were named {name}. Write {OWN_PREFIX}{name} for yours, or "{name}" for ours')


def _check_call(node: Node) -> None:
    if (name := node["function_name"].lower()) not in CALLS or node.get("schema") not in (None, "main"):
        raise _Mistake(f"{name} is not among a filter's functions, which are {', '.join(FUNCTIONS)}")
    if name in PATTERN_OPERATORS:
        pattern = node["arguments"][1]["expression"].get("literal")
        if not pattern or pattern.get("text", "").count("*" if name == "~~~" else "%") > MOST_WILDCARDS:
            raise _Mistake(f"a pattern must be quoted text with up to {MOST_WILDCARDS} wildcards. Use regexp_matches")


class _Types:
    """Refuses what DuckDB would convert: it takes 21 for true, '20.6' for 21, and '007' for 7."""

    def __init__(self, connection: "DuckDBPyConnection", select: Node, schema: "pa.Schema") -> None:
        import pyarrow as pa

        self._connection, self._select = connection, select
        self._row = connection.from_arrow(pa.table([pa.nulls(1, kind) for kind in schema.types], schema.names))
        self._kinds: dict[str, str | None] = {}

    def check(self, node: Node) -> None:
        conditions, alike = _operands(node)
        for part in conditions:
            if (kind := self._kind(part)) not in (TRUTH, None):
                raise _Mistake(f"{self._sql(part)} is {kind}, where a condition must stand. Compare it with something")
        first = {kind: part for part in reversed(alike) if (kind := self._kind(part))}
        if len(first) > 1:
            one, other, *_ = (f"{self._sql(part)} is {kind}" for kind, part in first.items())
            raise _Mistake(
                f"{other}, but {one}. Put only text in 'single quotes', and convert with try_cast(... as double)"
            )

    def _kind(self, node: Node) -> str | None:
        """Of its value, or of a list's items. None for a null or a date, which may meet anything."""
        if node["class"] == "CONSTANT":
            return KINDS.get(node["literal"]["kind"])
        if node["class"] in ("BETWEEN", "COMPARISON", "CONJUNCTION"):
            return TRUTH
        if (key := _column_of(node) or json.dumps(node)) not in self._kinds:
            [(name,)] = self._row.project(f"typeof({self._sql(node)})").fetchall()
            self._kinds[key] = KINDS.get(re.split(r"[(\[]", name)[0].removeprefix("U"))
        return self._kinds[key]

    def _sql(self, node: Node) -> str:
        tree = {"statements": [{"node": self._select | {"select_list": [node]}}]}
        [(sql,)] = self._connection.execute("select json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()
        return sql.removeprefix("SELECT ")


def _operands(node: Node) -> tuple[list[Node], list[Node]]:
    """Those that must be true or false, and those that must be of one kind."""
    if node["class"] == "CONJUNCTION" or node["type"] == "OPERATOR_NOT":
        return node["children"], []
    if checks := node.get("case_checks"):
        return [check["when_expr"] for check in checks], [*(check["then_expr"] for check in checks), node["else_expr"]]
    if node["type"].startswith("COMPARE_") or node["type"] == "OPERATOR_COALESCE":
        sides = [node[side] for side in ("left", "right", "input", "lower", "upper") if side in node]
        return [], node.get("children", sides)
    if node.get("function_name", "").lower() in OF_ONE_KIND:
        return [], [argument["expression"] for argument in node.get("arguments", ())]
    return [], []


def _column_of(node: Node) -> str | None:
    return ".".join(node["column_names"]).lower() if node.get("class") == "COLUMN_REF" else None
