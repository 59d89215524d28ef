"""The entry point, which turns a user's mistake into one message, and a signal into an orderly stop."""

import signal
import sys
from typing import Annotated

import typer

from ..common.errors import Interrupted, UserError, message_of
from .commands import (
    audit,
    build,
    check,
    demo,
    diff,
    download,
    enhance,
    evaluate,
    export,
    info,
    plan,
    report,
    schema,
    sweep,
    train,
)

INTERRUPTED, TERMINATED = 128 + signal.SIGINT, 128 + signal.SIGTERM
COMMANDS = (
    demo, download, plan, build, info, diff, check, audit, export, schema, report, train, enhance, evaluate, sweep,
)  # fmt: skip

app = typer.Typer(
    help="Build speech-enhancement datasets, and train and score models on them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in COMMANDS:
    app.add_typer(module.app)


def _show_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"noisemill {version('noisemill')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    from ..common.limits import check_platform

    check_platform()


def main() -> None:
    is_terminated = False

    def stop_as_on_ctrl_c(*_: object) -> None:
        nonlocal is_terminated
        if not is_terminated:  # Schedulers and wrappers repeat it, which must not cut the tidying short.
            is_terminated = True
            raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, stop_as_on_ctrl_c)
    try:
        app()
    except (UserError, OSError) as error:
        from ..common.files import without_credentials

        print(f"noisemill: {without_credentials(message_of(error))}", file=sys.stderr)
        sys.exit(INTERRUPTED if isinstance(error, Interrupted) else 2)
    finally:
        if is_terminated:  # Whatever a library has turned the interruption into.
            sys.exit(TERMINATED)
