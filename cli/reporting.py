"""`report`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ..pipeline.dataset.folder import REPORT, Dataset
from ..pipeline.files import Location, locate, write_atomically
from ..pipeline.report.dataset_page import check_replaceable, render_report
from ..recipes.errors import UserError
from .output import say


def write_report(folder: str, out: str | None, audits: bool, workers: int | None, address: str | None) -> bool:
    """False if a new audit finds the dataset unsound."""
    if not audits and (workers or address):
        raise UserError("--workers and --address are for the audit. Add --audit, or leave them out.")
    dataset, audit = Dataset(folder), None
    path = locate(out) if out else dataset.folder
    if not out or path.is_dir() or path.suffix.lower() not in (".html", ".htm"):
        if path.is_file():
            raise UserError(f"{path} is a file, and not a page. Give --out an .html file or a folder.")
        path /= REPORT
    with ExitStack() as writing:
        with _explain_refusal(path):  # A folder refuses here, before an audit takes its time.
            check_replaceable(path, dataset)
            file = writing.enter_context(write_atomically(path))
        if audits:
            from ..pipeline.audit.verdict import audit_datasets
            from .auditing import show_audit
            from .cluster import start_executor  # It imports Ray.

            with start_executor(workers, address) as executor:
                audit = audit_datasets([dataset], executor.stream)
            show_audit(audit, voices=0)
        file.write(render_report(dataset, audit.as_json() if audit else None))
        with _explain_refusal(path):
            writing.close()
    say(f"Wrote {path}.")
    return audit is None or audit.is_sound


@contextmanager
def _explain_refusal(path: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {path} ({error.strerror or error}). Give --out another place.") from None
