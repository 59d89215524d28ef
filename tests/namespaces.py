"""For tests that run `ray start`: namespaces that have no route outside and end with their first process."""

import os
import shutil
import subprocess

import pytest

from noisemill.pipeline.executor.embedded_ray import ENVIRONMENT

OWN_PROCESSES = ["--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
ISOLATED = ["unshare", "--map-root-user", "--net", *OWN_PROCESSES]
RAY_ENVIRONMENT = ENVIRONMENT | {"RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9", "GRPC_DNS_RESOLVER": "native"}


def require_namespaces():
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))) or subprocess.run([*ISOLATED, "true"]).returncode:
        stop = pytest.fail if os.environ.get("NOISEMILL_TEST_NAMESPACES") else pytest.skip
        stop("needs iproute2, and the right to make namespaces")


def make_guarded_home(folder):
    """With this as HOME, Ray asks no metadata address."""
    folder.mkdir(parents=True)
    (folder / "ray_bootstrap_config.yaml").write_text("{}")


def resolve_only(hosts, folder):
    """Commands to run in `folder`, after which names come from the lines of `hosts`, and from no name server."""
    files = {"hosts": hosts, "nsswitch.conf": "hosts: files\n", "resolv.conf": ""}
    for name, text in files.items():
        (folder / name).write_text(text)
    return [f"[ ! -e /etc/{name} ] || mount --bind {name} /etc/{name}" for name in files]
