"""`audit`, and the verdict that ends a build."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...common.wording import counted
from ..output import say, show_table
from .options import Address, Workers

if TYPE_CHECKING:
    from ...pipeline.audit.verdict import Audit

app = typer.Typer()

SHOWN_PER_CHECK = 10


@app.command()
def audit(
    datasets: Annotated[list[str], typer.Argument(metavar="DIR...", help="Finished datasets: folders or URLs.")],
    json_file: Annotated[Path | None, typer.Option("--json", help="Also write the whole result to this file.")] = None,
    workers: Workers = None,
    address: Address = None,
) -> None:
    """Check a dataset's shards against its labels and splits.

    Several datasets are also checked against each other. It exits with status 1 if the audit fails.
    """
    from ...pipeline import run_audit

    verdict = run_audit(datasets, json_file=json_file, workers=workers, address=address)
    show_audit(verdict, voices=len(verdict.closest_voices))
    if not verdict.is_sound:
        raise typer.Exit(1)


def show_audit(audit: "Audit", voices: int) -> None:
    def speakers(pair: dict[str, Any]) -> list[str]:
        return [f"{speaker} ({split})" for speaker, split in zip(pair["speakers"], pair["splits"], strict=True)]

    if audit.ties:
        shown = sorted(audit.ties, key=lambda tie: tie["parted"] is None)[:SHOWN_PER_CHECK]
        headings = ["alike voices (ties)", "", "score", *["why in two splits"] * bool(shown[0]["parted"])]
        rows = [[*speakers(tie), f"{tie['score']:.1f}", tie["parted"] or ""] for tie in shown]
        show_table(headings, [row[: len(headings)] for row in rows])
        if len(shown) < len(audit.ties):
            say(f"These are {len(shown)} of {len(audit.ties):,} ties. audit.json lists them all.")
    if audit.closest_voices[:voices]:
        rows = [[*speakers(pair), f"{pair['cosine']:.3f}"] for pair in audit.closest_voices[:voices]]
        show_table(["closest voices across splits", "", "cosine"], rows)
    _show_groupings(audit)
    for sharing in audit.shared:
        say(
            f"{' and '.join(sharing['splits'])} share {counted(sharing['count'], sharing['kind'])}, "
            f"such as {sharing['examples'][0]} ({sharing['reason']})."
        )
    for statement in audit.unproved:
        say(f"Not proved: {statement}")
    seen: Counter[str] = Counter()
    for problem in audit.problems:
        seen[problem.check] += 1
        if seen[problem.check] <= SHOWN_PER_CHECK:
            say(f"FAIL {problem.check}: {problem}")
    splits = [split for dataset in audit.datasets for split in dataset["splits"].values()]
    samples, measured, convolved = (
        sum(split[count] for split in splits) for count in ("samples", "snr_checked", "snr_convolved")
    )
    shards = sum(dataset["shards"] for dataset in audit.datasets)
    checked = f"It checked {counted(samples, 'sample')} in {counted(shards, 'shard')}"
    checked += f", and measured the SNR of {measured:,} again." if measured else "."
    if convolved:
        checked += f" The SNR of {counted(convolved, 'sample')} in a room was checked against the sources."
    if audit.is_sound:
        say(f"The audit passed. {checked}")
    else:
        counts = ", ".join(f"{counted(count, 'problem')} with {check}" for check, count in seen.items())
        say(f"The audit FAILED: {counts}. {checked}")
        if max(seen.values()) > SHOWN_PER_CHECK:
            say("Give --json FILE for a list of all the problems.")


def _show_groupings(audit: "Audit") -> None:
    from ...pipeline.audit.separation import HEADINGS, table_rows

    for dataset in audit.datasets:
        if separation := dataset["groupings"]:
            where = f" in {dataset['folder']}" if len(audit.datasets) > 1 else ""
            say(f"How near each sample's speaker embedding{where} is to its positives and its negatives, as cosines:")
            show_table(HEADINGS, table_rows(separation))
            say(separation["statement"])
