"""`diff`."""

import json
from collections.abc import Mapping, Sequence
from textwrap import shorten
from typing import Annotated, Any

import typer

from ...common.wording import counted
from ..output import say, say_line, show_json, some
from .options import Json

app = typer.Typer()

SHOWN_LINES, VALUE_CHARACTERS = 12, 100
ANSWERS = {
    "yes": "yes",
    "no": "no",
    "unproved": "in doubt",
    None: "there is no split to train on, or none to score on",
}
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
    old: Annotated[str, typer.Argument(metavar="OLD", help="The earlier dataset: a folder or a URL.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The later dataset: a folder or a URL.")],
    as_json: Json = False,
) -> None:
    """Say what differs between two datasets.

    It also says whether a model trained on one may be scored on the other, and exits with status 0 whatever the answer.
    It reads no shard, and knows nothing of a run's starting weights: give `check` the run for those.
    """
    from ...pipeline.api import diff as compare

    changes = compare(old, new)
    if as_json:
        show_json(changes)
        return
    for label, folder, totals in (("Old", old, changes["old"]), ("New", new, changes["new"])):
        say_line(label, f"{folder}, {counted(totals['samples'], 'sample')} and {totals['hours']:,.3f} hours")
    keys = [(change["key"], f"{_value(change['old'])} -> {_value(change['new'])}") for change in changes["recipe"]]
    _section("Recipe", keys)
    _section("Files", [(source, _files(states)) for source, states in changes["files"].items()])
    _show_groups(changes["groups"])
    _show_samples(changes["samples"])
    say()
    show_comparable(changes["comparable"], "between them")
    _show_scoring(old, new, changes["scoring"]["old_model_on_new"])
    _show_scoring(new, old, changes["scoring"]["new_model_on_old"])


def _section(title: str, lines: Sequence[tuple[str, str]], headline: str = "") -> None:
    say()
    say_line(title, headline or ("" if lines else "the same"))
    for label, line in lines[:SHOWN_LINES]:
        say_line(label, line, indent=2)
    if len(lines) > SHOWN_LINES:
        say(f"  ... and {len(lines) - SHOWN_LINES:,} more, which --json lists.")


def _value(value: object) -> str:
    if isinstance(value, dict):
        value = {key: setting for key, setting in value.items() if setting is not None}
    return shorten(json.dumps(value, ensure_ascii=False), VALUE_CHARACTERS, placeholder=" ...")


def _files(states: Mapping[str, Mapping[str, Any]]) -> str:
    return "; ".join(
        f"{listing['files']:,} {state.replace('_', '-')}, such as {listing['paths'][0]}"
        for state, listing in states.items()
    )


def _show_groups(groups: Mapping[str, Any]) -> None:
    def line(move: Mapping[str, Any]) -> tuple[str, str]:
        was = "" if move["was_called"] == move["group"] else f" (was {move['was_called']})"
        why = f", because {move['reason']}" if move["reason"] else ""
        return f"{move['kind']} {move['group']}{was}", f"{'+'.join(move['before'])} -> {'+'.join(move['after'])}{why}"

    counts = [f"{counted(n, kind)} {state}" for state in ("added", "removed") for kind, n in groups[state].items() if n]
    moved = f"{len(groups['moved']):,} moved to another split" if groups["moved"] else "none moved to another split"
    _section("Groups", list(map(line, groups["moved"])), ", ".join([*counts, moved]))


def _show_samples(samples: Mapping[str, Any]) -> None:
    lines = [
        (CHANGES.get(change, change), f"{changed['samples']:,}, such as {changed['keys'][0]}")
        for change, changed in samples["by_change"].items()
    ]
    counts = [f"{samples[state]:,} {state}" for state in ("kept", "changed", "added", "removed") if samples[state]]
    _section("Samples", lines, ", ".join(counts))
    if not samples["are_bytes_compared"]:
        say("  One index has no checksums of its samples, so those that count as kept may still differ.")
    elif not samples["is_audio_compared"] and samples["changed"]:
        say("  One index has no checksums of the audio alone, so any changed sample may sound different.")


def show_comparable(verdicts: Mapping[str, Mapping[str, Any]], between: str) -> None:
    say(f"Do scores stay comparable {between}?")
    for split, verdict in verdicts.items():
        say_line(
            split + " (frozen)" * verdict["frozen"], f"{ANSWERS[verdict['answer']]}. {verdict['reason']}", indent=2
        )


def _show_scoring(trained: str, scored: str, verdict: Mapping[str, Any]) -> None:
    lines = []
    for split, judgement in verdict["splits"].items():
        remarks = judgement["doubts"] or judgement["notes"][:3]
        if leaks := [f"the {leak['kind']} {leak['group']}" for leak in judgement["leaks"]]:
            remarks = [f"It would have trained on {some(leaks)}."]
        lines.append((split, " ".join([f"{ANSWERS[judgement['answer']]}.", *remarks])))
    _section(f"A model trained on {trained} may be scored on {scored}", lines, ANSWERS[verdict["answer"]])
