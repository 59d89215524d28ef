"""A Ray cluster on three hosts that have only an S3 server in common.

The test runs this file as a script, in namespaces that have no route outside and end with it.
"""

import gzip
import io
import json
import os
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import boto3
import psutil
import pyarrow.parquet as pq
import pytest
from botocore.exceptions import BotoCoreError, ClientError
from namespaces import ISOLATED, OWN_PROCESSES, RAY_ENVIRONMENT, make_guarded_home, require_namespaces, resolve_only
from packing import files_in, put

from noisemill.pipeline.audit.verdict import audit_datasets
from noisemill.pipeline.building.output.output_folder import CLIP_STORE
from noisemill.pipeline.dataset.folder import Dataset
from support import COMMAND, clean_voice, map_here, source, write, write_corpus, write_recipe

TESTS = Path(__file__).parents[1]
BRIDGE, NETWORK = "10.25.0.1", "10.25.0.0/24"
ADDRESSES = {"store": "10.25.0.2", "head": "10.25.0.3", "survivor": "10.25.0.4", "victim": "10.25.0.5"}
WORKERS = ("survivor", "victim")
PRIVATE_FOLDERS = "/tmp /tmp/home /tmp/work /var/tmp /dev/shm"
BUCKET, SECRET = "corpora", "a-secret-that-no-object-may-hold"
RECIPE = {"quality": ..., "mix": {"copies": 32}, "shards": {"samples": 3}}  # About 200 shards.
RATES = (22050, 44100, 48000)
PATIENCE_SECONDS = 400
ENVIRONMENT = RAY_ENVIRONMENT | {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://store:8333",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "tester",  # SeaweedFS takes its one account from these two as well.
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",  # Ray's loopback mode admits no worker.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": "the-token-of-this-cluster",
    # A dead node refuses each check at once. A busy one still has Ray's 10 s to answer each.
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_failure_threshold": "6",
    # For a loaded machine.
    "RAY_raylet_start_wait_time_s": str(PATIENCE_SECONDS),
    "RAY_agent_register_timeout_ms": str(1000 * PATIENCE_SECONDS),
    "RAY_worker_niceness": "0",
}


@pytest.mark.slow
def test_hosts_that_share_no_folder_lose_a_worker_and_build_the_local_bytes(build, tmp_path):
    if not (weed := os.environ.get("NOISEMILL_TEST_WEED")):
        pytest.skip("set NOISEMILL_TEST_WEED to the path of SeaweedFS's weed")
    require_namespaces()
    corpus = write_corpus(tmp_path / "corpus", clean_voice)
    for seed, rate in enumerate(RATES, 100):
        write(corpus / f"speech/at{rate}/0.wav", clean_voice(2, seed, rate), rate)
    put(tmp_path / "sources/speech", files_in(corpus / "speech"))
    put(tmp_path / "sources", {"noise.tar.gz": files_in(corpus / "noise"), "rir.zip": files_in(corpus / "rir")})
    local = build(corpus, **RECIPE)

    # Neither the developer's credentials nor a proxy.
    inherited = {name: value for name, value in os.environ.items() if name.startswith(("LD_", "OMP_", "OPENBLAS_"))}
    paths = {
        "PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}",
        "PYTHONPATH": ":".join(filter(None, [os.environ.get("PYTHONPATH"), str(TESTS)])),
        "HOME": str(tmp_path),
    }
    command = [*ISOLATED, sys.executable, __file__, Path(weed).resolve()]
    subprocess.run(command, cwd=tmp_path, env=inherited | paths | ENVIRONMENT, check=True, timeout=3 * PATIENCE_SECONDS)

    ours, theirs = files_in(tmp_path / "fetched"), files_in(local.folder)
    shards = [name for name in theirs if name.endswith(".tar")]
    at_kill = json.loads((tmp_path / "at_kill.json").read_text())
    # More shards were left than the two workers could have had in hand.
    assert len(WORKERS) <= sum(name.endswith(".tar") for name in at_kill) < len(shards) - len(WORKERS)
    assert any(name.startswith(CLIP_STORE) for name in at_kill)
    assert not any(name.startswith(CLIP_STORE) for name in ours)
    assert ours.keys() == theirs.keys()
    # The manifests and the caches name the sources' locations, so they differ.
    assert [name for name in [*shards, "index.parquet", "splits.csv"] if ours[name] != theirs[name]] == []
    assert audit_datasets([Dataset(tmp_path / "fetched")], map_here).is_sound
    texts = {name: unpacked(name, data) for name, data in ours.items()}
    assert all(f"at{rate}".encode() in texts["index.parquet"] for rate in RATES)  # The screen has let them in.
    assert [name for name in ours if SECRET.encode() in ours[name] + texts[name]] == []


def unpacked(name, data):
    if name.endswith(".parquet"):
        return str(pq.read_table(io.BytesIO(data)).to_pydict()).encode()
    return gzip.decompress(data) if name.endswith(".gz") else data


def shell(*lines):
    return ["bash", "-e", "-c", "\n".join(lines)]


def output_of(*lines):
    return subprocess.check_output(shell(*lines), text=True, timeout=PATIENCE_SECONDS)


def wait_until(condition, process):
    """For as long as `process` lives."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert process.poll() is None, f"{process.args} ended with {process.returncode}"
        assert time.monotonic() < deadline, f"waited too long for {process.args}"
        time.sleep(0.2)


def check_no_way_out(run):
    assert [route["dst"] for route in json.loads(run("ip -json -4 route"))] == [NETWORK]
    assert "via" not in (routes := run("ip route show table all")) and "default" not in routes, routes
    assert run("cat /etc/resolv.conf 2> /dev/null || true") == ""


class Host:
    """Its /tmp is the folder of its name here."""

    def __init__(self, name, weed):
        self.name, self.folder = name, Path(name).resolve()
        make_guarded_home(self.folder / "home")
        (self.folder / "work").mkdir()
        output_of(
            f"ip netns add {name}",
            f"ip link add {name} up master switch type veth peer name eth0 netns {name}",
        )
        # Programs may be installed in a folder that is about to be hidden.
        programs = {Path(path) for path in (*sys.path, sys.prefix, sys.base_prefix, TESTS.parent, weed.parent)}
        hidden = sorted(path for path in programs if path.is_dir() and Path("/tmp") in path.parents)
        mounts = [["mount", "--rbind", "--mkdir", str(path), f"{name}/{path.relative_to('/tmp')}"] for path in hidden]
        here = shlex.quote(os.getcwd())
        set_up = shell(
            f"hostname {name}; ip link set lo up; ip link set eth0 up; ip address add {ADDRESSES[name]}/24 dev eth0",
            *map(shlex.join, mounts),
            f"mount --rbind {name} /tmp",
            f'for folder in /var/tmp /dev/shm {here}; do mount --mkdir -t tmpfs private "$folder"; done',
            f"for folder in {PRIVATE_FOLDERS}; do touch $folder/{name}.mark; done",
            "cd /; echo ready; sleep infinity & wait",
        )
        command = ["nsenter", f"--net=/run/netns/{name}", "unshare", *OWN_PROCESSES, *set_up]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        assert self.process.stdout.readline() == b"ready\n"
        [self.init] = psutil.Process(self.process.pid).children()

    def start(self, line, **options):
        enter = ["nsenter", f"--target={self.init.pid}", "--mount", "--uts", "--net", "--pid"]
        return subprocess.Popen([*enter, *shell("export HOME=/tmp/home; cd /tmp/work", line)], **options)

    def run(self, line):
        process = self.start(line, stdout=subprocess.PIPE, text=True)
        output, _ = process.communicate(timeout=PATIENCE_SECONDS)
        assert process.returncode == 0, f"{self.name}: {line}\n{output}"
        return output

    def start_ray(self, options):
        address = ADDRESSES[self.name]
        self.run(f"ray start {options} --node-ip-address {address} --num-gpus 0 --object-store-memory {2**27} >&2")

    def count_shards_begun(self):
        logs = self.folder.glob("ray/session_2*/logs/worker-*.out")
        return sum(log.read_text().count("mix_shard") for log in logs)  # Ray notes each task as it starts.

    def kill(self):
        """The kernel sends SIGKILL to all the rest, and reports the first process's end only after theirs."""
        self.init.kill()
        self.process.wait(PATIENCE_SECONDS)


def start_hosts(weed):
    assert output_of("ip link show up") == "", "this network is not a new one"
    names = "".join(f"{address} {name}\n" for name, address in {"localhost": "127.0.0.1", **ADDRESSES}.items())
    output_of(
        *resolve_only(names, Path()),
        "mount -t tmpfs private /run",  # For `ip netns`.
        f"ip link set lo up; ip link add switch up type bridge; ip address add {BRIDGE}/24 dev switch",
    )
    check_no_way_out(output_of)
    hosts = {name: Host(name, weed) for name in ADDRESSES}
    for name, host in hosts.items():
        check_no_way_out(host.run)
        marks = host.run(f"find {PRIVATE_FOLDERS} -maxdepth 1 -name '*.mark'").split()
        assert marks == [f"{folder}/{name}.mark" for folder in PRIVATE_FOLDERS.split()]
        assert host.run(f"ls -A {shlex.quote(os.getcwd())}") == ""  # It holds the corpus, and each host's /tmp.
        assert host.run("hostname; cat ~/ray_bootstrap_config.yaml") == f"{name}\n{{}}"
    return hosts


def upload_sources(s3):
    """False until the server is ready."""
    with suppress(BotoCoreError, ClientError):
        if not s3.list_buckets()["Buckets"]:
            s3.create_bucket(Bucket=BUCKET)
        for name, data in files_in(Path("sources")).items():
            s3.put_object(Bucket=BUCKET, Key=f"sources/{name}", Body=data)
        return True
    return False


def list_output(s3):
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix="v1/")
    return [entry["Key"].removeprefix("v1/") for page in pages for entry in page["Contents"]]


def build_on_three_hosts(weed):
    hosts = start_hosts(weed)
    server = hosts["store"].start(
        f"{shlex.quote(str(weed))} server -master.telemetry=false -master.peers=none -ip={ADDRESSES['store']} -s3 "
        "-dir=. -master.volumeSizeLimitMB=256 -volume.max=32 -volume.minFreeSpace=0 &> weed.log"
    )
    head, s3 = hosts["head"], boto3.client("s3")
    head.start_ray("--head --port 6379 --num-cpus 0 --include-dashboard false --disable-usage-stats")
    for name in WORKERS:
        hosts[name].start_ray("--address head:6379 --num-cpus 1")
    wait_until(lambda: upload_sources(s3), server)

    sources = [source("speech"), source("noise", path="noise.tar.gz"), source("rir", path="rir.zip")]
    write_recipe(head.folder / "work/recipe.yaml", f"s3://{BUCKET}/sources", sources=sources, **RECIPE)
    building = head.start(f"noisemill build recipe.yaml --out s3://{BUCKET}/v1 --address head:6379")
    # With one CPU, a worker that begins its second shard has written its first.
    wait_until(lambda: all(hosts[name].count_shards_begun() >= 2 for name in WORKERS), building)
    hosts["victim"].kill()
    Path("at_kill.json").write_text(json.dumps(list_output(s3)))
    assert building.wait(PATIENCE_SECONDS) == 0
    put("fetched", {name: s3.get_object(Bucket=BUCKET, Key=f"v1/{name}")["Body"].read() for name in list_output(s3)})


if __name__ == "__main__":
    build_on_three_hosts(Path(sys.argv[1]))
