"""Which network interface the ranks talk over.

Gloo would take the address of the machine's name. Debian and Ubuntu make that 127.0.1.1, which no other can reach.
"""

import ipaddress
import os
import socket
from contextlib import suppress
from pathlib import Path

VARIABLE = "GLOO_SOCKET_IFNAME"
ROUTES = Path("/proc/net/route")


def talk_from(address: str) -> None:
    """Over the interface that has this address, unless the user has named one."""
    import psutil

    for name, addresses in psutil.net_if_addrs().items():
        if any(assigned.address == address for assigned in addresses):
            os.environ.setdefault(VARIABLE, name)


def talk_towards(master: str) -> None:
    """For a job on several machines, whose first is `master`."""
    with suppress(OSError):  # A name that is not known is for the rendezvous to report.
        if master == "localhost" or not _is_loopback(socket.gethostname()):
            return
        if not _is_loopback(master):
            talk_from(_own_address_towards(master))
        elif socket.gethostbyname(master) != master:  # This is the master, whose name tells nothing here.
            routes = [line.split() for line in ROUTES.read_text().splitlines()]
            for name, *_ in (route for route in routes if route[1] == "00000000"):  # The default route.
                os.environ.setdefault(VARIABLE, name)


def _is_loopback(host: str) -> bool:
    return ipaddress.ip_address(socket.gethostbyname(host)).is_loopback


def _own_address_towards(host: str) -> str:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 1))  # It looks up the route, and sends nothing.
        return probe.getsockname()[0]
