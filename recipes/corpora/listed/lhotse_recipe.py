"""Any corpus that Lhotse can prepare from a local folder. `lhotse_preparing` runs its recipe, in another process."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pydantic import Field, JsonValue

from ....common.errors import UserError
from ....common.streams.locations import is_loose
from ....common.streams.tree import Tree
from ..base import Skip
from ..tree import walk
from .cuts import Cut, CutSource, Recording, Supervision, parse, read_entries, whole_cut
from .lhotse_preparing import PREPARED, PROBLEM
from .source import Entry

# Corpora whose speakers' ids are also another's. Any other's namespace is its recipe's name.
NAMESPACES = dict.fromkeys(("librispeech", "libritts", "librittsr", "librilight", "hifitts", "mls"), "librivox") | {
    "commonvoice": "common-voice"
}
# What a recipe would download, and the options of which any one prevents that.
DOWNLOADS = {
    "switchboard": ("its transcripts", ("transcripts_dir",)),
    "callhome_english": ("its annotations", ("transcript_dir", "rttm_dir")),
    "sbcsae": ("new alignments", ("omit_realignments",)),
    "gale_mandarin": ("its list of test recordings", ()),
}
# These convert, mix or move audio files, partly through libraries that the guard cannot see into.
WRITERS = frozenset({"csj", "ksponspeech", "librimix"})
BY_HAND = "Prepare it with Lhotse yourself, and read the manifests with `corpus: lhotse`."


class LhotseRecipeSource(CutSource):
    """Any corpus that Lhotse can prepare from the local folder `path`. Its recipe runs at each plan or build, and may
    not download, run programs or write to the corpus. Speakers are Lhotse's, in the namespace of the recipe's name by
    default, or in `librivox` or `common-voice` where they are those corpora's.

    `switchboard` needs the option `transcripts_dir`, `callhome_english` needs `transcript_dir` or `rttm_dir`, and
    `sbcsae` needs `omit_realignments: true`. `voxpopuli` needs its `asr_LANG.tsv.gz` in `path`, and `voxceleb` takes
    VoxCeleb2. Prepare VoxCeleb1, `gale_mandarin`, `csj`, `ksponspeech` and `librimix` with Lhotse yourself, and use
    `corpus: lhotse`. This source has run only on small made-up corpora.
    """

    path_is_folder = True
    recipe: str = Field(
        pattern=r"^[a-z][a-z0-9_-]*$", description="The name of Lhotse's recipe, such as `ami` for `prepare_ami`."
    )
    options: dict[str, JsonValue] = Field(
        default={},
        description="That function's arguments, such as `dataset_parts`. Paths among them start from `path`.",
    )

    def check(self) -> None:
        if not is_loose(self.path):
            raise UserError(
                f"Source {self.name}: Lhotse's recipes need a local folder, and {self.path} is a URL or an archive. "
                "Copy or unpack it there."
            )
        super().check()
        start = f"Source {self.name}: Lhotse's {self.recipe} recipe would"
        if self._recipe in WRITERS:
            raise UserError(f"{start} write audio files, and a source is only read. {BY_HAND}")
        if self._recipe in DOWNLOADS:
            what, options = DOWNLOADS[self._recipe]
            if not any(map(self.options.get, options)):
                fix = f"Set {' or '.join(options)} in its `options`." if options else BY_HAND
                raise UserError(f"{start} download {what}, and a build downloads nothing. {fix}")

    @property
    def _recipe(self) -> str:
        return self.recipe.replace("-", "_")

    @property
    def _namespace(self) -> str:
        return self.namespace or NAMESPACES.get(self._recipe, self._recipe)

    def _entries(self, root: str, tree: Tree) -> Iterator[Entry | Skip]:
        entries = list(super()._entries(root, tree))
        yield from entries
        used = {entry.file.location for entry in entries if isinstance(entry, Entry)}
        used |= set(map(os.path.realpath, used))
        for file in walk(self.path):
            if file.location not in used and (file.skip_reason or os.path.realpath(file.location) not in used):
                yield Skip(file.path, file.skip_reason or "not_selected")

    def _cuts(self, tree: Tree) -> Iterator[Cut]:
        with tempfile.TemporaryDirectory(prefix="noisemill-lhotse-") as scratch:
            self._prepare(Path(scratch))
            for _, entry in read_entries(os.path.join(scratch, PREPARED), tree):
                place = f"Source {self.name}, recording {entry['recording']['id']}"
                recording = parse(Recording, entry["recording"], place)
                for supervision in entry["supervisions"] or [None]:
                    yield whole_cut(recording, supervision and parse(Supervision, supervision, place))

    def _prepare(self, scratch: Path) -> None:
        request = json.dumps({"recipe": self._recipe, "path": self.path, "options": self.options})
        # A recipe that goes through a set then does so in the same order each time.
        environment = {**os.environ, "PYTHONHASHSEED": "0", "TMPDIR": str(scratch)}
        # As a file, so that it needs no PYTHONPATH; -P keeps this folder's modules from hiding others.
        command = [sys.executable, "-B", "-P", str(Path(__file__).with_name("lhotse_preparing.py")), request]
        done = subprocess.run(command, cwd=scratch, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
        start = f"Source {self.name}: Lhotse's {self.recipe} recipe"
        if (scratch / PROBLEM).exists():
            problem = (scratch / PROBLEM).read_text(encoding="utf-8").partition("\n")[0]
            raise UserError(f"{start} {problem}" + f" {BY_HAND}" * problem.startswith("would"))
        if done.returncode:
            last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise UserError(f"{start} ended with status {done.returncode}: {last}")
