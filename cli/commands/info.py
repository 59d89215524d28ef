"""`info`."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from ..output import say, say_line, show_json, show_table, some
from .options import Json, shown

app = typer.Typer()

SHOWN_ROWS = 6
MODEL_PARTS = ("listener", "harmonic", "infilling", "guidance")


@app.command()
def info(
    folder: Annotated[str, typer.Argument(metavar="DIR|URL", help="A dataset or a run, finished or not.")],
    as_json: Json = False,
) -> None:
    """Summarise a dataset or a run."""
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
        total = f" of {summary['total_shards']:,}" if summary["total_shards"] else ""
        say(f"{folder} is an unfinished dataset, with {summary['shards']:,}{total} shard(s) so far.")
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


def _show_dataset(folder: str, summary: Mapping[str, Any]) -> None:
    say(f"{folder} is the dataset {summary['id']}, of format {summary['format_version']}.")
    say(
        f"{summary['samples']:,} samples and {summary['hours']:,.3f} hours at {summary['sample_rate']:,} Hz, "
        f"{decimal(summary['bytes'])} in {summary['shards']:,} shard(s)."
    )
    rows = [
        [
            name,
            f"{split['samples']:,}",
            f"{split['hours']:,.3f}",
            *(f"{split['groups'].get(kind, 0):,}" for kind in ("speaker", "noise", "room")),
            decimal(split["bytes"]),
        ]
        for name, split in summary["splits"].items()
    ]
    show_table(["split", "samples", "hours", "speakers", "noises", "rooms", "size"], rows[:SHOWN_ROWS])
    if others := list(summary["splits"])[SHOWN_ROWS:]:
        say_line("Other splits", some(others))
    say_line("Sources", some([f"{source['name']} ({source['role']})" for source in summary["sources"]], SHOWN_ROWS))
    _show_licences(summary["licences"])
    embeddings = [
        f"{name} ({embedding['encoder']}, {embedding['width']} wide)"
        for name, embedding in summary["embeddings"].items()
    ]
    say_line("Embeddings", some(embeddings))
    say_line("Distortions", some(summary["distortions"], 2 * SHOWN_ROWS))
    if remix_bytes := summary["remix_bytes"]:
        say_line("Remixable", f"with {decimal(remix_bytes)} more in _remix")
    say_line("Skipped", some([f"{count:,} {reason}" for reason, count in summary["skipped"].items()]))
    say_line("Disjoint", some([f"{kind}s" for kind in summary["disjoint"]]))
    if audit := summary["audit"]:
        unproved = f", with {count} thing(s) not proved" if (count := len(audit["unproved"])) else ""
        say_line("Audit", f"{'sound' if audit['sound'] else 'NOT sound'} when it was built{unproved}")
    else:
        say_line("Audit", "none is recorded")


def _show_run(folder: str, summary: Mapping[str, Any]) -> None:
    if summary["is_finished"]:
        say(f"{folder} is a finished run of {summary['step']:,} steps.")
    elif summary["total_steps"]:
        say(f"{folder} is an unfinished run, saved at step {summary['step']:,} of {summary['total_steps']:,}.")
    else:
        say(f"{folder} is an unfinished run, which has saved nothing yet.")
    if model := summary.get("model"):
        size = "{layers} layers of width {width}".format_map(model["backbone"] or model["band_split"])
        parts = [f"{summary['stored_values']:,} values", size, f"{summary['sample_rate']:,} Hz"]
        say_line("Model", ", ".join(parts + [part for part in MODEL_PARTS if model.get(part) is not None]))
        say_line("Id of the weights", summary["id"])
        say_line("Encoders", some([f"{encoder} ({kind})" for kind, encoder in summary["encoders"].items()]))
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
    say_line("Licences, strictest first", some(licences, SHOWN_ROWS))
