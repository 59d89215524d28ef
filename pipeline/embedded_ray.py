"""Starts a private Ray on this machine that listens on loopback only and contacts nothing."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from ..recipes.errors import UserError

ENVIRONMENT = {
    # Without this Ray swaps 127.0.0.1 for the machine's routable address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Workers read what the driver has already downloaded.
    "HF_HUB_OFFLINE": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


@contextmanager
def embedded_ray(workers: int | None) -> Iterator[None]:
    """`workers` is the number of CPUs to use; None takes all. GPUs are found as CUDA_VISIBLE_DEVICES allows."""
    with patch.dict(os.environ, ENVIRONMENT):
        import ray
        from ray._private import node, ray_constants
        from ray._private.accelerators import TPUAcceleratorManager

        if ray.is_initialized():
            raise UserError("Ray is already running in this process. Call ray.shutdown() first.")
        # patch.object raises if a name is gone, so another Ray version fails here rather than start unguarded.
        with (
            # The API server asks the cloud metadata addresses who it runs on, even with usage statistics off.
            patch.object(node.Node, "start_api_server", lambda *_, **__: None),
            # So does the detection of a TPU's kind, on a machine that has one.
            patch.object(TPUAcceleratorManager, "get_current_node_num_accelerators", lambda: 0),
            # In case Ray was imported before the environment was set.
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            warnings.catch_warnings(action="ignore", category=FutureWarning),
        ):
            ray.init(
                address="local",  # Never the cluster that RAY_ADDRESS or an earlier `ray start` names.
                num_cpus=workers,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                _node_ip_address="127.0.0.1",
            )
    try:
        yield
    finally:
        ray.shutdown()
