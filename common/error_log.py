"""Why an unfinished build or run stopped: a log in its folder, for people and for `info`."""

import os
import re
import textwrap
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from .errors import Resumable, message_of
from .files import Location, append_bytes, read_if_present

ERROR_LOG = "errors.log"
STARTED, STOPPED, FAILED = "started again", "stopped", "failed"
# A heading, then the message. The traceback follows an empty line. Both are indented, so neither can hold a heading.
ENTRY = re.compile(rf"^(\S+) ({STARTED}|{STOPPED}|{FAILED})\n((?:  .*\n)*)", re.MULTILINE)

SECRET_NAME = r"(?:token|secret|passw(?:or)?d|credential|signature|authorization|(?:api|access|account|sas)[-_]?key)"
SHORTEST_SECRET = 8  # Shorter values, such as `false`, are settings, and would be found everywhere.
SECRETS = (
    r"(://)[^/\s]+(?=@)",  # A URL's user and password.
    r"(://[^\s?]+\?)[^\s'\"]+",  # Its query, which may sign it.
    rf"(?i)({SECRET_NAME}\w*['\"]?[=:] ?['\"]?(?:Bearer |Basic )?|--[\w-]*{SECRET_NAME}[\w-]* )[^\s'\"]+",
)
COLOUR = r"\x1b\[[\d;]*m"


def log_error(folder: Location, error: BaseException) -> str:
    """Returns a line that points to the log, or nothing if it cannot be written, as on a full disk."""
    message = textwrap.indent(message_of(error), "  ", lambda _: True)
    details = textwrap.indent("".join(traceback.format_exception(error)), "  ")
    with suppress(Exception):  # The first error is the one to show.
        _append(folder, STOPPED if isinstance(error, Resumable) else FAILED, f"{message}\n\n{details}")
        return f"The traceback is in {folder / ERROR_LOG}"
    return ""


def log_restart(folder: Location) -> None:
    """So that an old error is not taken for the cause of a later kill."""
    if (folder / ERROR_LOG).exists():
        _append(folder, STARTED, "")


def last_error(folder: Location) -> dict[str, Any] | None:
    entries = ENTRY.findall(read_if_present(folder / ERROR_LOG).decode(errors="replace"))
    if not (errors := [entry for entry in entries if entry[1] != STARTED]):
        return None
    time, kind, message = errors[-1]
    return {
        "time": time,
        "message": textwrap.dedent(message).rstrip(),
        "is_resumable": kind == STOPPED,
        "has_restarted": entries[-1][1] == STARTED,
    }


def hide_credentials(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= SHORTEST_SECRET and re.search(f"{SECRET_NAME}|_key$", name, re.IGNORECASE):
            text = text.replace(value, "***")
    for pattern in SECRETS:
        text = re.sub(pattern, r"\1***", text)
    return text


def _append(folder: Location, kind: str, body: str) -> None:
    text = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {kind}\n{hide_credentials(re.sub(COLOUR, '', body))}\n"
    append_bytes(folder / ERROR_LOG, text.encode(errors="backslashreplace"))
