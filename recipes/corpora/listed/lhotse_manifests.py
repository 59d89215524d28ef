"""A user's Lhotse manifests, of cuts or of recordings and supervisions, or a Shar folder."""

from collections.abc import Iterator

from pydantic import Field

from ....common.errors import UserError
from ....common.streams.locations import is_archive
from ....common.streams.tree import Tree
from ..base import Skip
from .cuts import Cut, CutSource, Recording, Supervision, parse, read_entries, whole_cut
from .shar import find_shards, gaps, read_shar
from .source import Entry


class LhotseSource(CutSource):
    """`path` is a Lhotse manifest of cuts or of recordings, or a Shar folder. Each supervision is a clip, with its
    speaker, text and language, and with its `gender` and `custom` fields as columns. A noise or an RIR needs no
    supervision, and its group is `custom.group` or else its recording's id.

    Only audio in files, at URLs or in Shar's tars is read. Mixed and padded cuts are refused, as is any transform but
    resampling.
    """

    supervisions: str | None = Field(
        default=None,
        description="The manifest of supervisions that goes with one of recordings, as a path from that one's folder.",
    )

    def _check_path(self, tree: Tree) -> None:
        if self._is_shar(tree):
            find_shards(self.path, tree)
        elif not tree.is_file(self.path):
            raise UserError(f"Source {self.name}: {self.path} is not a file. Correct its `path`, or `root`.")
        if self.supervisions and not tree.is_file(path := self._beside(self.supervisions)):
            raise UserError(
                f"Source {self.name}: {path} is not a file. Correct `supervisions`, a path from the manifest's folder."
            )

    def _is_shar(self, tree: Tree) -> bool:
        return (is_archive(self.path) or not tree.is_file(self.path)) and tree.is_folder(self.path)

    def _entries(self, root: str, tree: Tree) -> Iterator[Entry | Skip]:
        yield from super()._entries(root, tree)
        if self._is_shar(tree):
            yield from gaps(find_shards(self.path, tree))

    def _cuts(self, tree: Tree) -> Iterator[Cut]:
        """The manifest as cuts, whichever kind it holds."""
        recordings: dict[str, Recording] = {}
        is_shar = self._is_shar(tree)
        for place, entry in read_shar(find_shards(self.path, tree), tree) if is_shar else read_entries(self.path, tree):
            kind = entry.get("type")
            if "sources" in entry:
                recording = parse(Recording, entry, place)
                if recordings.setdefault(recording.id, recording) != recording:
                    raise UserError(f"{place}: a second recording has the id {recording.id}. Rename one.")
            elif kind is None or self.supervisions:
                raise UserError(
                    f"{place}: not a recording. Set `path` to a manifest of cuts alone, or to one of recordings "
                    "with `supervisions` naming its supervisions."
                )
            elif kind not in ("MonoCut", "MultiCut", "Cut") or not entry.get("recording"):
                raise UserError(
                    f"{place}: {entry.get('id')} is a {kind} with no recording of its own. Give the cuts from before "
                    "they were mixed or padded, or store their audio with save_audios."
                )
            else:
                yield parse(Cut, entry, place)
        if self.supervisions:
            for place, entry in read_entries(self._beside(self.supervisions), tree):
                supervision = parse(Supervision, entry, place)
                if supervision.recording_id not in recordings:
                    raise UserError(
                        f"{place}: {self.path} has no recording {supervision.recording_id}. "
                        "Give manifests that belong together, or run `lhotse fix` on them."
                    )
                yield whole_cut(recordings[supervision.recording_id], supervision)
        elif recordings and self.role == "speech" and not self.speaker:
            raise UserError(
                f"Source {self.name}: recordings do not say who speaks. Set its `supervisions` too, or its `speaker`."
            )
        else:
            yield from map(whole_cut, recordings.values())
