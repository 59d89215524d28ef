"""`info`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from ...common.wording import counted
from ..output import say, say_line, show_json, show_table, some
from .options import Json, shown

app = typer.Typer()

SHOWN_ROWS, SHOWN_REMARKS = 6, 3  # So that it fits a screen.
MODEL_PARTS = ("listener", "harmonic", "infilling", "guidance")


@app.command()
def info(
    folder: Annotated[
        str, typer.Argument(metavar="DIR|URL", help="A dataset, a run or its weights file, finished or not.")
    ],
    as_json: Json = False,
) -> None:
    """Summarise a dataset or a run.

    Of an unfinished one, it says how far it got, whether it is running, and what its last error was. It reads no
    shard, and is safe to use at any time.
    """
    from ... import pipeline, training
    from ...common.files import locate
    from ...training.trainer.summary import is_run

    summary = training.info(folder) if is_run(locate(folder)) else pipeline.info(folder)
    folder = shown(folder)
    if as_json:
        show_json(summary)
    elif summary["kind"] == "run":
        _show_run(folder, summary)
    elif summary["is_finished"]:
        _show_dataset(folder, summary)
    else:
        total = summary["total_shards"]
        shards = f", with {summary['shards']:,} of {counted(total, 'shard')} so far" if total else ""
        say(f"{folder} is an unfinished dataset{shards}.")
        if summary["stage"]:
            say_line("Stage", summary["stage"])
        _show_state(folder, summary)


def _show_state(folder: str, summary: Mapping[str, Any]) -> None:
    """Of an unfinished build or run."""
    from ...common.error_log import ERROR_LOG
    from ...pipeline.cards.markdown import one_line

    is_alive, error = summary["is_alive"], summary["last_error"]
    if is_alive is None:
        say("Its file system cannot tell whether it is running.")
    elif is_alive:
        say("It is running.")
    elif not error or error["has_restarted"]:
        say("It is not running, and left no error. If it was killed from outside, the same command continues it.")
    elif error["is_resumable"]:
        say("It is not running. The same command continues it.")
    else:
        say("It has failed, and may fail again unless the cause is removed.")
    if error:
        say(f"Last error, at {error['time']}{', before it was started again' if error['has_restarted'] else ''}:")
        for line in error["message"].splitlines():
            say(f"  {one_line(line)}")
        say(f"The traceback is in {folder.rstrip('/')}/{ERROR_LOG}")


def show_splits(splits: Mapping[str, Mapping[str, Any]], size_heading: str = "size", with_total: bool = False) -> None:
    kinds = [kind for kind in ("speaker", "noise", "room") if any(row["groups"].get(kind) for row in splits.values())]

    def cells(name: str, split: Mapping[str, Any]) -> list[str]:
        groups = (f"{split['groups'].get(kind, 0):,}" if "groups" in split else "" for kind in kinds)
        return [name, f"{split['samples']:,}", f"{split['hours']:,.3f}", *groups, decimal(split["bytes"])]

    total = {key: sum(split[key] for split in splits.values()) for key in ("samples", "hours", "bytes")}
    rows = [cells(*row) for row in (*splits.items(), *[("all", total)] * with_total)]
    show_table(["split", "samples", "hours", *(f"{kind}s" for kind in kinds), size_heading], rows)


def show_skip(reason: str, count: int, example: str = "") -> None:
    from ...recipes.skip_reasons import SKIP_REASONS

    meaning = SKIP_REASONS[reason].meaning if reason in SKIP_REASONS else "The corpus gives this reason."
    say_line(f"Left out {count:,} as {reason}{f', such as {example}' if example else ''}", meaning)


def _show_dataset(folder: str, summary: Mapping[str, Any]) -> None:
    say(f"{folder} is the dataset {summary['id']}, of format {summary['format_version']}.")
    say(
        f"It has {counted(summary['samples'], 'sample')} and {summary['hours']:,.3f} hours at "
        f"{summary['sample_rate']:,} Hz: {decimal(summary['bytes'])} in {counted(summary['shards'], 'shard')}."
    )
    splits = list(summary["splits"].items())
    show_splits(dict(splits[:SHOWN_ROWS]))
    _show_any("Other splits", [name for name, _ in splits[SHOWN_ROWS:]])
    _show_any("Sources", [f"{source['name']} ({source['role']})" for source in summary["sources"]], SHOWN_ROWS)
    _show_licences(summary["licences"])
    embeddings = summary["embeddings"].items()
    _show_any("Embeddings", [f"{name} ({kind['encoder']}, {kind['width']} wide)" for name, kind in embeddings])
    _show_any("Distortions", summary["distortions"], 2 * SHOWN_ROWS)
    if remix_bytes := summary["remix_bytes"]:
        say(f"It is remixable: _remix holds {decimal(remix_bytes)} more, for fresh mixtures.")
    skips = Counter(summary["skipped"]).most_common()
    for reason, count in skips[:SHOWN_REMARKS]:
        show_skip(reason, count)
    _show_any("Also left out", [f"{count:,} as {reason}" for reason, count in skips[SHOWN_REMARKS:]])
    if splits[1:]:
        say_line("Kept apart by the splits", some([f"{kind}s" for kind in summary["disjoint"]]) or "nothing")
    if not (audit := summary["audit"]):
        say("It records no audit. `noisemill audit` makes one.")
        return
    say(f"The audit {'passed' if audit['sound'] else 'FAILED'} when it was built.")
    for statement in audit["unproved"][:SHOWN_REMARKS]:
        say_line("Not proved", statement)
    if others := audit["unproved"][SHOWN_REMARKS:]:
        say(f"--json lists {len(others):,} more.")


def _show_run(folder: str, summary: Mapping[str, Any]) -> None:
    if summary["is_finished"]:
        say(f"{folder} is a finished run of {counted(summary['step'], 'step')}.")
    elif summary["total_steps"]:
        say(f"{folder} is an unfinished run, saved at step {summary['step']:,} of {summary['total_steps']:,}.")
    else:
        say(f"{folder} is an unfinished run, which has saved nothing yet.")
    if model := summary.get("model"):
        size = "{layers} layers of width {width}".format_map(model["backbone"] or model["band_split"])
        parts = [f"{summary['stored_values']:,} weights", size, f"{summary['sample_rate']:,} Hz"]
        say_line("Model", ", ".join(parts + [part for part in MODEL_PARTS if model.get(part) is not None]))
        say_line("Id of the weights", summary["id"])
        _show_any("Encoders", [f"{encoder} ({kind})" for kind, encoder in summary["encoders"].items()])
        say_line("Data", some(list(map(_name_data, summary["data"])) or ["not recorded"]))
        _show_licences(summary["licences"])
    if entry := summary["last_log"]:
        losses = ", ".join(f"{name} {entry[name]:.4f}" for name in ("loss", "valid_loss") if name in entry)
        say_line("Last logged", f"step {entry['step']:,} after {entry['seconds']:,.0f} s, {losses}")
    if best := summary["best"]:
        say_line("Best", f"step {best['step']:,}, valid_loss {best['valid_loss']:.4f}")
    if not summary["is_finished"] and "is_alive" in summary:
        _show_state(folder, summary)


def _name_data(data: Mapping[str, Any]) -> str:
    name = f"{data['id']} ({data['hours']:,.3f} hours)" if data["id"] else "unknown data"
    return f"{name} in its starting weights" if data["is_inherited"] else name


def _show_licences(ranked: Sequence[Mapping[str, Any]]) -> None:
    licences = [f"{entry['licence']} ({some(entry['sources'])})" for entry in ranked]
    _show_any("Licences, strictest first" if licences[1:] else "Licence", licences, SHOWN_ROWS)


def _show_any(label: str, names: Sequence[str], most: int = 3) -> None:
    if names:
        say_line(label, some(names, most))
