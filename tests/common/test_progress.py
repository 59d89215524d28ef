import io
import queue

from rich.console import Console

from noisemill.common import progress as module
from noisemill.common.progress import ProgressLog, progress_bars, stage


def timed_log(**options):
    now = [0.0]
    log = ProgressLog(Console(file=io.StringIO(), get_time=lambda: now[0]), **options)
    return log, now, lambda: [line[20:] for line in log.console.file.getvalue().splitlines()]


def test_a_log_says_what_how_far_how_fast_and_how_long_is_left():
    log, now, lines = timed_log()
    bar = log.add_task("Writing [b]train", total=5000, completed=1000)
    now[0] = 100
    log.advance(bar, 250)
    log.log_running()
    now[0] = 1000
    log.update(bar, completed=5000)
    with stage(log, "Splitting"):
        now[0] = 1061
        log.log_running()
    log.log_running()
    assert lines() == [
        "Writing [b]train: 1,000/5,000 (20%)",
        "Writing [b]train: 1,250/5,000 (25%), 2.5/s, 0:25:00 left",
        "Writing [b]train: 5,000/5,000 (100%), 4/s, done in 0:16:40",
        "Splitting: started",
        "Splitting: 0:01:01 so far",
        "Splitting: 1/1 (100%), done in 0:01:01",
        "Still working",
    ]


def test_what_a_resumed_download_already_had_is_not_speed():
    log, now, lines = timed_log(in_bytes=True)
    log.update(bar := log.add_task("Fetching"), completed=8e9, total=10e9)
    now[0] = 100
    log.update(bar, completed=9e9, total=10e9)
    log.log_running()
    assert lines()[-1] == "Fetching: 9.0 GB/10.0 GB (90%), 10.0 MB/s, 0:01:40 left"


def test_without_a_terminal_lines_come_while_nothing_advances(monkeypatch, capsys):
    monkeypatch.setattr(module, "LOG_SECONDS", 0.01)
    lines = queue.Queue()
    monkeypatch.setattr(module, "say", lambda _, line: lines.put(line))
    with progress_bars() as progress:
        progress.add_task("Embedding", total=3)
        while "so far" not in lines.get(timeout=60):
            pass
    assert capsys.readouterr().out == ""


def test_a_tracked_loop_is_counted_as_it_goes_and_logged_as_done():
    log, _, lines = timed_log()
    assert [log.tasks[0].completed for _ in log.track(range(3), description="Reading test")] == [0, 1, 2]
    log.log_running()
    assert lines()[1:] == ["Reading test: 3/3 (100%), done in 0:00:00", "Still working"]
