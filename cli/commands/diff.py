"""`diff`."""

import json
from collections.abc import Mapping, Sequence
from textwrap import shorten
from typing import Annotated, Any

import typer

from ..output import say, say_line, show_json, some
from .options import Json

app = typer.Typer()

SHOWN_LINES, VALUE_CHARACTERS = 12, 100
CHANGES = {
    "input": "input audio",
    "target": "target audio",
    "snr": "SNR",
    "speech": "stretch or speed of the speech",
    "labels": "speaker, language or text",
    "other": "only something else, such as positives, negatives or embeddings",
}


@app.command()
def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help="A finished dataset: a folder or a URL.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Another.")],
    as_json: Json = False,
) -> None:
    """Say what differs between two datasets, and whether a model trained on one may be scored on the other."""
    from ...pipeline.api import diff as compare

    found = compare(old, new)
    if as_json:
        show_json(found)
        return
    for label, folder, own in (("Old", old, found["old"]), ("New", new, found["new"])):
        say_line(label, f"{folder}, {own['samples']:,} samples and {own['hours']:,.3f} hours")
    _section("Recipe", [(own["key"], f"{_value(own['old'])} -> {_value(own['new'])}") for own in found["recipe"]])
    _section("Files", [(source, _files(own)) for source, own in found["files"].items()])
    _show_groups(found["groups"])
    _show_samples(found["samples"])
    _show_scoring(old, new, found["scoring"]["old_model_on_new"])
    _show_scoring(new, old, found["scoring"]["new_model_on_old"])


def _section(title: str, lines: Sequence[tuple[str, str]], headline: str = "") -> None:
    say()
    say_line(title, headline or ("" if lines else "the same"))
    for label, line in lines[:SHOWN_LINES]:
        say_line(label, line, indent=2)
    if len(lines) > SHOWN_LINES:
        say(f"  ... and {len(lines) - SHOWN_LINES:,} more, which --json lists.")


def _value(value: object) -> str:
    if isinstance(value, dict):
        value = {key: own for key, own in value.items() if own is not None}
    return shorten(json.dumps(value, ensure_ascii=False), VALUE_CHARACTERS, placeholder=" ...")


def _files(states: Mapping[str, Mapping[str, Any]]) -> str:
    return "; ".join(
        f"{own['files']:,} {state.replace('_', '-')}, such as {own['paths'][0]}" for state, own in states.items()
    )


def _show_groups(groups: Mapping[str, Any]) -> None:
    def move(own: Mapping[str, Any]) -> tuple[str, str]:
        was = "" if own["was_called"] == own["group"] else f" (was {own['was_called']})"
        why = f", because {own['reason']}" if own["reason"] else ""
        return f"{own['kind']} {own['group']}{was}", f"{'+'.join(own['before'])} -> {'+'.join(own['after'])}{why}"

    counts = [f"{n:,} {kind}(s) {state}" for state in ("added", "removed") for kind, n in groups[state].items()]
    moved = f"{len(groups['moved']):,} moved to another split" if groups["moved"] else "none moved to another split"
    _section("Groups", list(map(move, groups["moved"])), ", ".join([*counts, moved]))


def _show_samples(samples: Mapping[str, Any]) -> None:
    lines = [
        (CHANGES.get(change, change), f"{own['samples']:,}, such as {own['keys'][0]}")
        for change, own in samples["by_change"].items()
    ]
    _section("Samples", lines, ", ".join(f"{samples[own]:,} {own}" for own in ("kept", "changed", "added", "removed")))
    if not samples["are_bytes_compared"]:
        say("  Format 1 has no checksums of samples, so those that count as kept may still differ.")
    elif not samples["is_audio_compared"] and samples["changed"]:
        say("  An older index has no checksums of the audio alone, so any changed sample may sound different.")


def _show_scoring(trained: str, scored: str, verdict: Mapping[str, Any]) -> None:
    lines = []
    for split, own in verdict["splits"].items():
        remarks = own["doubts"] or own["notes"][:3]
        if leaks := [f"the {leak['kind']} {leak['group']}" for leak in own["leaks"]]:
            remarks = [f"Training hears {some(leaks)}."]
        lines.append((split, " ".join([f"{own['answer']}.", *remarks])))
    answer = verdict["answer"] or "there is no split to train on, or none to score on"
    _section(f"A model trained on {trained} may be scored on {scored}", lines, answer)
