import os

import pytest

from noisemill.common.patching import environment, replaced
from noisemill.pipeline.executor.embedded_ray import no_metadata_probes


class Library:
    @staticmethod
    def count():
        return 1


@pytest.mark.parametrize("owner", [Library, type("Heir", (Library,), {}), Library()])
def test_what_was_replaced_comes_back_after_an_error(owner):
    before = dict(vars(owner))
    with pytest.raises(KeyError), replaced(owner, "count", lambda: 0):
        assert owner.count() == 0
        raise KeyError
    assert dict(vars(owner)) == before and Library().count() == 1


def test_the_environment_comes_back_whole(monkeypatch):
    monkeypatch.setenv("NOISEMILL_FIRST", "before")
    before = dict(os.environ)
    with environment({"NOISEMILL_FIRST": "1", "NOISEMILL_SECOND": "2"}):
        assert (os.environ["NOISEMILL_FIRST"], os.environ["NOISEMILL_SECOND"]) == ("1", "2")
        os.environ["NOISEMILL_THIRD"] = "3"
    assert dict(os.environ) == before


def test_rays_guard_holds_and_refuses_a_ray_that_lacks_its_names(monkeypatch):
    """Ray is not started."""
    from ray._private.accelerators import TPUAcceleratorManager
    from ray._private.node import Node

    def guarded():
        return Node.start_api_server, TPUAcceleratorManager.get_current_node_num_accelerators

    theirs = guarded()
    with no_metadata_probes():
        assert {function.__module__ for function in guarded()} == {no_metadata_probes.__module__}
    assert guarded() == theirs
    monkeypatch.delattr(Node, "start_api_server")
    with pytest.raises(AttributeError, match="start_api_server"), no_metadata_probes():
        pass
