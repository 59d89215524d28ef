"""The cluster's commands in docs/scale.md, as they stand, in namespaces with only loopback that end with the test."""

import json
import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest
from namespaces import ISOLATED, RAY_ENVIRONMENT, make_guarded_home, require_namespaces, resolve_only

from support import COMMAND, assert_same_files, write_recipe

PAGE = Path(__file__).parents[2] / "docs/scale.md"
MACHINES = {"# On the head": "head", "# On each worker": "worker", "# On your own machine": "outside"}
TRAIN = (
    'noisemill train ss-fmse-small --data "$SHARED/v1" --address auto --set model.semantic=null '
    "--set model.speaker=null --set trainer.steps=2 --set trainer.warmup_steps=1 --set trainer.previews=0 "
    "--set trainer.batch_seconds=4 --set model.backbone.layers=1"
)
BEYOND_THE_PAGE = f"""# On the head
ss --listening --tcp --numeric --no-header > listeners.log
{TRAIN} --out "$SHARED/run" --workers 2
{TRAIN} --out "$SHARED/waiting" --gpus 1 2> waiting.log &
until grep --quiet Waiting waiting.log; do kill -0 $!; sleep 0.2; done
kill -TERM $!
wait $! || echo $? > waiting.status
"""


@pytest.mark.slow
def test_the_documented_commands_start_a_cluster_and_build_on_it(corpus, tmp_path):
    require_namespaces()
    write_recipe(tmp_path / "recipe.yaml", corpus)
    for machine in MACHINES.values():
        make_guarded_home(tmp_path / machine)
    blocks = re.findall(r"```sh\n(# On .*?)```", PAGE.read_text(), re.DOTALL)
    script = ["ip link set lo up", "hostname head", *resolve_only("127.0.0.1 localhost head\n", tmp_path)]
    for number, block in enumerate([*blocks, BEYOND_THE_PAGE]):
        machine = MACHINES[block.splitlines()[0]]
        # Ray's loopback mode admits no worker. A worker takes the address that leads to the head, which is loopback.
        variables = f'HOME="$SHARED/{machine}" RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER={int(machine == "worker")}'
        script.append(f"{variables} bash -e -c {shlex.quote(block)} > {number}.log || {{ cat {number}.log; exit 1; }}")
        script.append('export TOKEN="$(cat head/.ray/auth_token)"')
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as logs:  # pytest's own is too long for a socket.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        environment |= RAY_ENVIRONMENT | {
            "RAY_TMPDIR": logs,
            "RAY_OVERRIDE_RESOURCES": json.dumps({"CPU": 1, "GPU": 0, "object_store_memory": 2**28}),
            "PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}",
            "HEAD": "head",  # Ray would swap 127.0.0.1 itself for a routable address.
            "SHARED": str(tmp_path),
        }
        with (tmp_path / "errors.log").open("w") as errors:
            command = [*ISOLATED, "bash", "-e", "-c", "\n".join(script)]
            result = subprocess.run(command, cwd=tmp_path, env=environment, stdout=errors, stderr=errors, timeout=900)
    assert result.returncode == 0, (tmp_path / "errors.log").read_text()
    listeners = [line.split()[3] for line in (tmp_path / "listeners.log").read_text().splitlines()]
    assert listeners and all(re.search(r"127\.0\.0\.1|\[::1]", address) for address in listeners), listeners
    assert (tmp_path / "v1/dataset.json").exists()
    assert_same_files(tmp_path / "v2", tmp_path / "v1")
    assert "for 2 steps" in (tmp_path / f"{len(blocks)}.log").read_text()
    assert "Waiting for 1 of 1 GPU: Ray has 0" in (tmp_path / "waiting.log").read_text()
    assert (tmp_path / "waiting.status").read_text() == "143\n", (tmp_path / "waiting.log").read_text()
