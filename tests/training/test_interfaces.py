import os
import socket
from types import SimpleNamespace
from unittest.mock import patch

import psutil
import pytest

from noisemill.training import interfaces

NAMES = {"debian": "127.0.1.1", "other": "192.0.2.1", "named": "192.0.2.7"}
ADDRESSES = {"lo": "127.0.0.1", "docker0": "198.51.100.1", "ib0": "192.0.2.7"}


@pytest.mark.parametrize(
    ("own_name", "master", "given", "expected"),
    [
        ("debian", "other", None, "ib0"),
        ("debian", "debian", None, "eth0"),
        ("debian", "other", "mine", "mine"),
        ("debian", "127.0.0.1", None, None),  # Several launchers on one machine.
        ("named", "other", None, None),
    ],
)
def test_ranks_never_offer_other_machines_a_loopback_address(monkeypatch, tmp_path, own_name, master, given, expected):
    (routes := tmp_path / "route").write_text("Iface Destination\nib0 000200C0\neth0 00000000\n")
    monkeypatch.setattr(interfaces, "ROUTES", routes)
    monkeypatch.setattr(interfaces, "_own_address_towards", lambda _: "192.0.2.7")
    monkeypatch.setattr(socket, "gethostname", lambda: own_name)
    monkeypatch.setattr(socket, "gethostbyname", lambda host: NAMES.get(host, host))
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: {n: [SimpleNamespace(address=a)] for n, a in ADDRESSES.items()})
    with patch.dict(os.environ, {interfaces.VARIABLE: given} if given else {}, clear=True):
        interfaces.talk_towards(master)
        assert os.environ.get(interfaces.VARIABLE) == expected
