import pytest
import typer

from noisemill.cli.commands.info import show_skip
from noisemill.cli.main import app
from noisemill.common.wording import counted
from noisemill.training.evaluation.metrics import METRICS


@pytest.mark.parametrize(("number", "words"), [(1, "1 shard"), (2, "2 shards"), (1200, "1,200 shards")])
def test_a_count_has_a_real_plural(number, words):
    assert counted(number, "shard") == words


@pytest.mark.parametrize(("reason", "meaning"), [("empty", "It has no bytes"), ("too_sad", "The corpus gives")])
def test_a_skip_has_its_meaning_beside_its_name(reason, meaning, capsys):
    show_skip(reason, 2, "a.wav")
    assert capsys.readouterr().out.startswith(f"Left out 2 as {reason}, such as a.wav: {meaning}")


def test_every_command_argument_and_metric_is_described():
    for command in typer.main.get_command(app).commands.values():
        assert command.help and all(parameter.help for parameter in command.params), command.name
    assert all(METRICS.find(name).__doc__ for name in METRICS.ours)
