"""moto's S3 server on loopback, which counts the bytes that it sends of each object, and can be made to fail."""

import logging
import os
import threading
from collections import Counter
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import fsspec
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from noisemill.common.streams import objects


class CountingStore:
    def __init__(self):
        self.sent = Counter()  # By bucket/key.
        self.interfere = lambda key: None  # Called before each GET. It may return a status to answer with.
        self._moto, self._lock = DomainDispatcherApplication(create_backend_app), threading.Lock()

    def __call__(self, request, start_response):
        key = request["PATH_INFO"].lstrip("/")
        is_fetch = request["REQUEST_METHOD"] == "GET" and "/" in key
        if is_fetch and (status := self.interfere(key)):
            start_response(f"{status} No", [("Content-Type", "application/xml")])
            code = "AccessDenied" if status == 403 else "BadGateway"
            return [f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()]
        body = b"".join(self._moto(request, start_response))
        with self._lock:
            self.sent[key] += len(body) * is_fetch
        return [body]

    @contextmanager
    def running(self):
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = make_server("127.0.0.1", 0, self, threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.environment = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "name-of-the-key",
            "AWS_SECRET_ACCESS_KEY": "a-secret-of-the-store",
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        with patch.dict(os.environ, self.environment), patch.object(objects, "RETRY_WAITS_S", (0, 0)):
            fsspec.get_filesystem_class("s3").clear_instance_cache()
            yield self
            fsspec.get_filesystem_class("s3").clear_instance_cache()
        server.shutdown()

    def reached_by(self, executor):
        """The tests' workers began before this server did, so each of their jobs is told of it."""
        told, environment = type(executor)(executor.progress, is_cluster=False), self.environment

        def call(function, item):
            if getattr(objects, "tested_at", None) != environment:  # A client remembers an earlier server's port.
                objects.tested_at = environment
                fsspec.get_filesystem_class("s3").clear_instance_cache()
            with patch.dict(os.environ, environment), patch.object(objects, "RETRY_WAITS_S", (0, 0)):
                return function(item)

        told.map = lambda function, *rest: executor.map(partial(call, function), *rest)
        return told
