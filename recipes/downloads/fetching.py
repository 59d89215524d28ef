"""Fetches one file over HTTP, carrying on from whatever an earlier attempt left."""

import re
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import requests

from ...common.errors import UserError

Report = Callable[[int, int | None], None]  # Bytes so far, and in all if that is known.
TIMEOUT_S = 60
# The waits between attempts that bring nothing new. One that does starts them again.
WAITS_S = (1.0, 4.0, 15.0, 60.0)
PASSING_STATUSES = frozenset({408, 429, 500, 502, 503, 504})


class Unavailable(UserError):
    """The server will not give the file."""


def fetch(url: str, target: Path, report: Report) -> None:
    """`target` appears only when it is whole."""
    partial, version = (target.with_name(f"{target.name}.{suffix}") for suffix in ("partial", "version"))
    partial.touch()
    most, failures = partial.stat().st_size, 0
    while True:
        try:
            _continue(url, partial, version, report)
            break
        except requests.exceptions.InvalidURL as error:
            raise Unavailable(f"{url} is not a valid address ({error}).") from None
        except requests.RequestException as error:
            if (size := partial.stat().st_size) > most:
                most, failures = size, 0
            if failures == len(WAITS_S):
                raise Unavailable(f"{url} keeps failing ({error}). What arrived is kept: run this again.") from None
            time.sleep(WAITS_S[failures])
            failures += 1
    partial.replace(target)
    version.unlink(missing_ok=True)


def _continue(url: str, partial: Path, version: Path, report: Report) -> None:
    have = partial.stat().st_size
    # Zenodo refuses the default agent of `requests`.
    headers = {"Accept-Encoding": "identity", "User-Agent": f"noisemill/{metadata.version('noisemill')}"}
    if have:
        headers["Range"] = f"bytes={have}-"
        # If the file has changed since, the server sends all of it.
        if version.exists() and (known := version.read_text()):
            headers["If-Range"] = known
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_S) as response:
        status = response.status_code
        span = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(\d+|\*)", response.headers.get("Content-Range", ""))
        if status == 416 and span and span[2] == str(have):
            return
        if status == 416 or (status == 206 and not (span and span[1] == str(have))):
            partial.write_bytes(b"")
            raise requests.RequestException("the server cannot carry on from what is here")
        if status in PASSING_STATUSES:
            response.raise_for_status()
        if status not in (200, 206):
            raise Unavailable(f"{url} answers {status} {response.reason}.")
        if response.headers.get("Content-Type", "").startswith("text/html"):
            raise Unavailable(f"{url} answers with a web page, not an archive.")
        is_resumed = status == 206
        stated = span[2] if span and is_resumed else response.headers.get("Content-Length", "")
        total = int(stated) if stated.isdecimal() else None
        with partial.open("ab" if is_resumed else "wb") as file:
            if not is_resumed:
                tag = response.headers.get("ETag", "W/")  # If-Range takes no weak tag.
                version.write_text(response.headers.get("Last-Modified", "") if tag.startswith("W/") else tag)
            # Some servers label a .tar.gz as gzip-encoded. Its bytes are wanted as they are.
            response.raw.headers.discard("Content-Encoding")
            for chunk in response.iter_content(1 << 16):
                file.write(chunk)
                report(file.tell(), total)
    if total is not None and partial.stat().st_size < total:
        raise requests.RequestException("the server stopped before the end")
