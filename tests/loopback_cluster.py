"""A two-node Ray cluster on loopback, under the guard. It prints its address, and loses a node on a line of input."""

import os
import sys

from noisemill.pipeline.executor.embedded_ray import ENVIRONMENT, no_metadata_probes

os.environ.update(ENVIRONMENT)

from ray.cluster_utils import Cluster

# So that a dead node is noticed in seconds.
HEALTH_CHECKS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 4}

with no_metadata_probes():
    cluster = Cluster()
    try:
        cluster.add_node(node_ip_address="127.0.0.1", include_dashboard=False, _system_config=HEALTH_CHECKS)
        worker = cluster.add_node(node_ip_address="127.0.0.1", include_dashboard=False)
        print(cluster.address, flush=True)
        if sys.stdin.readline():
            cluster.remove_node(worker, allow_graceful=False)
            print("killed", flush=True)
            sys.stdin.read()
    finally:
        cluster.shutdown()
