"""A folder as a read-only S3 bucket on loopback, with a wait before each answer.

It shares its cores with what is measured, so it parses the least that s3fs needs, and the kernel sends the files.
"""

import hashlib
import multiprocessing
import time
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from socketserver import StreamRequestHandler, ThreadingTCPServer
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

from noisemill.common.files import list_files

BUCKET, LATENCY_S, KEYS_PER_PAGE = "bucket", 0.03, 1000
LAST_CHARACTER = chr(0x10FFFF)


class Bucket(ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 1024

    def __init__(self, folder: Path) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.folder, self.sizes = folder, list_files(folder)
        self.keys = sorted(self.sizes)

    def listing(self, query: dict[str, str]) -> str:
        """A page of ListObjectsV2."""
        prefix, delimiter, entries = query.get("prefix", ""), query.get("delimiter"), list[str]()
        position = int(query.get("continuation-token") or bisect_left(self.keys, prefix))
        end = bisect_left(self.keys, prefix + LAST_CHARACTER)
        while position < end and len(entries) < min(int(query.get("max-keys", KEYS_PER_PAGE)), KEYS_PER_PAGE):
            key = self.keys[position]
            if delimiter and (cut := key.find(delimiter, len(prefix)) + 1):
                entries.append(f"<CommonPrefixes><Prefix>{escape(key[:cut])}</Prefix></CommonPrefixes>")
                position = bisect_left(self.keys, key[:cut] + LAST_CHARACTER)
            else:
                entries.append(
                    f"<Contents><Key>{escape(key)}</Key><Size>{self.sizes[key]}</Size><ETag>{etag_of(key)}</ETag>"
                    "<LastModified>2025-01-01T00:00:00.000Z</LastModified></Contents>"
                )
                position += 1
        token = f"<NextContinuationToken>{position}</NextContinuationToken>" if position < end else ""
        return (
            f"<ListBucketResult><KeyCount>{len(entries)}</KeyCount><IsTruncated>{str(position < end).lower()}"
            f"</IsTruncated>{token}{''.join(entries)}</ListBucketResult>"
        )


def etag_of(key: str) -> str:
    """No object changes while it is served."""
    return f'"{hashlib.md5(key.encode()).hexdigest()}"'


class Connection(StreamRequestHandler):
    server: Bucket
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            while request := self.rfile.readline().decode():
                method, target, _ = request.split()
                lines = iter(lambda: self.rfile.readline().decode().strip().lower(), "")
                headers = dict(line.partition(": ")[::2] for line in lines)
                path, _, query = target.partition("?")
                key = unquote(path).removeprefix(f"/{BUCKET}").removeprefix("/")
                time.sleep(LATENCY_S)
                if method not in ("GET", "HEAD"):
                    return self._send_xml(method, "405 Method Not Allowed", _error("MethodNotAllowed"))
                if not key:
                    self._send_xml(method, "200 OK", self.server.listing(dict(parse_qsl(query))))
                elif key in self.server.sizes:
                    self._send_object(method, key, headers.get("range"))
                else:
                    self._send_xml(method, "404 Not Found", _error("NoSuchKey"))

    def _send_xml(self, method: str, status: str, xml: str) -> None:
        head = f"HTTP/1.1 {status}\r\nContent-Length: {len(xml.encode())}\r\n\r\n"
        self.wfile.write((head if method == "HEAD" else head + xml).encode())

    def _send_object(self, method: str, key: str, wanted: str | None) -> None:
        size, status = self.server.sizes[key], "200 OK"
        start, end = 0, size
        if wanted:
            first, last = wanted.removeprefix("bytes=").split("-")
            start, end = (int(first), min(int(last or size) + 1, size)) if first else (max(size - int(last), 0), size)
            if start >= end:
                return self._send_xml(method, "416 Range Not Satisfiable", _error("InvalidRange"))
            status = f"206 Partial Content\r\nContent-Range: bytes {start}-{end - 1}/{size}"
        self.wfile.write(
            f"HTTP/1.1 {status}\r\nContent-Length: {end - start}\r\nETag: {etag_of(key)}\r\n"
            "Last-Modified: Wed, 01 Jan 2025 00:00:00 GMT\r\n\r\n".encode()
        )
        if method == "GET" and size:
            with open(f"{self.server.folder}/{key}", "rb", buffering=0) as file:
                self.connection.sendfile(file, start, end - start)


def _error(code: str) -> str:
    return f"<Error><Code>{code}</Code></Error>"


@contextmanager
def slow_bucket(folder: Path) -> Iterator[dict[str, str]]:
    """Gives the environment in which s3://bucket is the folder."""
    with Bucket(folder) as bucket:
        (process := multiprocessing.get_context("fork").Process(target=bucket.serve_forever, daemon=True)).start()
        try:
            yield {
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{bucket.server_address[1]}",
                "AWS_EC2_METADATA_DISABLED": "true",
                "AWS_ACCESS_KEY_ID": "testing",
                "AWS_SECRET_ACCESS_KEY": "testing",
            }
        finally:
            process.kill()
