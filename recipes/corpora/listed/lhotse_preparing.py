"""A program that runs one of Lhotse's `prepare_*` functions, and writes its recordings into the working directory.

Meanwhile nothing may reach the network, start a program or change a file elsewhere. That guards against what Lhotse's
recipes do in good faith, and is no sandbox. It cannot be undone, so this is a process of its own.
A list of safe recipes could not replace it: what a recipe fetches depends on its options, its folder and the release.
"""

import difflib
import inspect
import json
import os
import pkgutil
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

PREPARED, PROBLEM, OUTPUT = "prepared.jsonl", "problem.txt", "manifests"
NETWORK_EVENTS = frozenset(
    {
        "urllib.Request",
        "socket.connect",
        "socket.sendto",
        "socket.sendmsg",
        "socket.getaddrinfo",
        "socket.gethostbyname",
    }
)
PROGRAM_EVENTS = frozenset({"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"})
# The positions of the paths that each changes.
CHANGING_EVENTS = {
    **dict.fromkeys(
        ("os.mkdir", "os.remove", "os.rmdir", "os.truncate", "os.chmod", "os.utime", "shutil.rmtree"), (0,)
    ),
    **dict.fromkeys(("os.link", "os.symlink"), (1,)),
    "os.rename": (0, 1),
}
WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Where `path` is not the first argument. For VoxCeleb1, Lhotse always downloads a list of trials.
PATH_ARGUMENTS = {"voxceleb": "voxceleb2_root", "speechcommands": "corpus_dir"}
# Files that a recipe downloads unless its output folder has them. They may lie in the corpus's folder.
BROUGHT_ALONG = {"voxpopuli": "asr_*.tsv.gz"}


class RefusalError(Exception):
    """Its words follow "Lhotse's X recipe"."""


def objection(event: str, arguments: tuple[Any, ...], scratch: Path) -> str | None:
    """What is wrong with an audit event of Python's."""
    if event in NETWORK_EVENTS:
        address = f" {arguments[0]}" if isinstance(arguments[0], str) else ""
        return f"would download{address}, and a build downloads nothing."
    if event in PROGRAM_EVENTS:
        return f"would run the program {arguments[0]!r}, and none is run."
    is_writing = event == "open" and arguments[2] & WRITING_FLAGS
    for path in (arguments[position] for position in ((0,) if is_writing else CHANGING_EVENTS.get(event, ()))):
        if isinstance(path, int) or (event == "os.mkdir" and os.path.isdir(path)):
            continue
        if (real := Path(os.path.realpath(os.fsdecode(path)))) != Path(os.devnull) and not real.is_relative_to(scratch):
            return f"would write to {real}, and a source is only read."
    return None


def guard(scratch: Path) -> None:
    """It holds in forked workers too. A refusal is noted, since a recipe may catch the error and go on."""
    import soundfile

    def refuse(problem: str) -> None:
        _note(scratch, problem)
        raise RefusalError(problem)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if problem := objection(event, arguments, scratch):
            refuse(problem)

    open_audio = soundfile.SoundFile.__init__

    def open_to_read(self: Any, file: Any, mode: str = "r", *others: Any, **keys: Any) -> None:
        if mode != "r" and isinstance(file, str | os.PathLike):  # libsndfile opens it, with no audit event.
            self._file = None
            refuse("would write audio files, and a source is only read.")
        open_audio(self, file, mode, *others, **keys)

    soundfile.SoundFile.__init__ = open_to_read
    sys.addaudithook(hook)


def find_recipe(name: str) -> Callable[..., Any]:
    recipes = import_module("lhotse.recipes")
    modules = {module.name for module in pkgutil.iter_modules(recipes.__path__)} - {"utils"}
    for module in (recipes, *([import_module(f"lhotse.recipes.{name}")] if name in modules else [])):
        if function := getattr(module, f"prepare_{name}", None):
            return function
    names = modules | {key.removeprefix("prepare_") for key in vars(recipes) if key.startswith("prepare_")}
    close = difflib.get_close_matches(name, names - {name}, n=1)
    raise RefusalError("does not exist. " + (f"Did you mean {close[0]}?" if close else "Correct `recipe`."))


def arguments_for(name: str, function: Callable[..., Any], folder: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    first = PATH_ARGUMENTS.get(name) or next(iter(parameters))
    ours = {first: folder, "output_dir": Path(OUTPUT).absolute(), "absolute_paths": True}
    if "List[" in str(parameters[first].annotation):
        ours[first] = [folder]
    free = [key for key in parameters if key not in ours]
    if unknown := options.keys() - free:
        raise RefusalError(f"takes no option {min(unknown)}. Its options are: {', '.join(free) or 'none'}.")
    if needed := [key for key in free if parameters[key].default is inspect.Parameter.empty and key not in options]:
        raise RefusalError(f"needs {needed[0]}. Add it to the source's `options`.")

    def located(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [located(key, item) for item in value]
        if not (path := folder / os.path.expanduser(str(value))).exists():
            raise RefusalError(f"finds no {path}. Correct options.{key}, a path from the source's folder.")
        return path

    paths = {
        key: located(key, value)
        for key, value in options.items()
        if value and "Path" in str(parameters[key].annotation)
    }
    return {**options, **paths, **{key: value for key, value in ours.items() if key in parameters}}


def recordings_in(result: Any) -> Iterator[dict[str, Any]]:
    """Each recording with its supervisions, however the result is nested: by part, language or microphone."""
    from lhotse import RecordingSet, SupervisionSet

    if not isinstance(result, Mapping | tuple | list):
        return
    values = list(result.values() if isinstance(result, Mapping) else result)
    # Further sets, such as DIHARD's `uem`, mark no speech.
    marks = [result["supervisions"]] if isinstance(result, Mapping) and "supervisions" in result else values
    supervisions = defaultdict(list)
    for supervision in (segment for manifest in marks if isinstance(manifest, SupervisionSet) for segment in manifest):
        said = {
            key: getattr(supervision, key) for key in ("id", "recording_id", "channel", "text", "language", "speaker")
        }
        times = {"start": float(supervision.start), "duration": float(supervision.duration)}
        supervisions[supervision.recording_id].append(said | times)
    for value in values:
        if isinstance(value, RecordingSet):
            yield from (
                {"recording": recording.to_dict(), "supervisions": supervisions[recording.id]} for recording in value
            )
        else:
            yield from recordings_in(value)


def _written_manifests() -> list[list[Any]]:
    """Some recipes for large corpora return nothing, and only write."""
    from lhotse import load_manifest

    files = sorted(Path(OUTPUT).glob("*recordings*.jsonl.gz"))
    pairs = [(file, file.with_name(file.name.replace("recordings", "supervisions"))) for file in files]
    return [[load_manifest(file) for file in pair if file.exists()] for pair in pairs]


def _sphere_info(path: str | Path) -> Any:
    """From the header. Lhotse would decode the file with sph2pipe, and libsndfile refuses a compressed one."""
    with open(path, "rb") as file:
        header = dict(re.findall(rb"^(\w+) -i (\d+)", file.read(1024), re.MULTILINE))
    channels, frames, rate = (int(header[key]) for key in (b"channel_count", b"sample_count", b"sample_rate"))
    return SimpleNamespace(channels=channels, frames=frames, samplerate=rate, duration=frames / rate, video=None)


def _note(scratch: Path, problem: str) -> None:
    with (scratch / PROBLEM).open("a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(" ".join(problem.split()) + "\n")


def prepare(recipe: str, path: str, options: Mapping[str, Any]) -> None:
    scratch, folder = Path.cwd(), Path(path)
    try:
        function = find_recipe(recipe)
        arguments = arguments_for(recipe, function, folder, options)
        os.mkdir(OUTPUT)
        for file in folder.glob(BROUGHT_ALONG[recipe]) if recipe in BROUGHT_ALONG else ():
            Path(OUTPUT, file.name).symlink_to(file)
        vars(import_module("lhotse.audio.backend"))["sph_info"] = _sphere_info
        guard(scratch)
        result = function(**arguments)
        with open(PREPARED, "w", encoding="utf-8") as prepared:
            for recording in recordings_in(result or _written_manifests()):
                prepared.write(json.dumps(recording, default=str) + "\n")
        if not os.path.getsize(PREPARED):
            raise RefusalError(f"finds no recordings in {folder}. Check the source's `path` and `options`.")
    except RefusalError as error:
        _note(scratch, str(error))
    except Exception as error:  # A recipe meets a wrong folder with whatever error comes first.
        cause = f"{type(error).__name__}: {error}"[:1000]
        _note(scratch, f"failed on {folder} ({cause}). Check the source's `path` and `options` against Lhotse's docs.")


if __name__ == "__main__":
    prepare(**json.loads(sys.argv[1]))
