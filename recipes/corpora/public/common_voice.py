"""Mozilla's Common Voice, one language at a time, grouped by contributor."""

import os
import re
from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from ....common.errors import UserError
from ..base import Listing, Skip, SourceFile, Workspace
from ..cells import gender
from ..rows import read_rows
from ..tree import one_line
from .catalogue import Catalogue, Subset
from .source import Located, PublicSource

TABLES = ("validated", "train", "dev", "test", "other")
WANTED = frozenset({"path", "client_id", "sentence", "gender", "age", "accent", "accents"})


class CommonVoiceSource(PublicSource):
    """One language of any release of Mozilla's Common Voice, which must be fetched by hand. Groups are contributors, as
    `common-voice:CLIENT_ID`. It gives transcripts, and the columns `gender`, `age_group` and `accent`.
    """

    catalogue = Catalogue(
        "Common Voice",
        (
            "cv-corpus-11.0-2022-09-21/en/validated.tsv, where `en` is the source's `language`",
            "cv-corpus-11.0-2022-09-21/en/clips/common_voice_en_1.mp3",
        ),
        {name: Subset("speech", rf"{name}\.tsv", is_default=name == "validated") for name in TABLES},
        manual_steps=(
            "Mozilla gives it out at https://datacollective.mozillafoundation.org, to those who accept its terms. "
            "Get your language's Scripted Speech archive there, and unpack it in {folder}. Any release will do: "
            "HFMSE used 11.0, which may no longer be listed."
        ),
        ignored_folders="clips",
    )
    role: Literal["speech"]
    path: str = "common-voice"
    licence: str | None = "CC0 1.0"
    language: str = Field(default="en", description="The language's folder, such as `zh-CN`.")

    def listing(self, workspace: Workspace) -> Listing:
        listing = super().listing(workspace)
        # `validated` holds the clips of train, dev and test too.
        files: dict[str, SourceFile] = {}
        for file in listing.files:
            if files.setdefault(file.path, file).group != file.group:
                raise UserError(f"Source {self.name}: its tables give {file.path} two speakers. Restore them.")
        listing.files = sorted(files.values(), key=lambda file: file.path)
        return listing

    def _landmarks(self) -> Mapping[str, str]:
        return {name: f"{re.escape(self.language)}/{table}" for name, table in super()._landmarks().items()}

    def _list(self, subset: Located, listing: Listing) -> None:
        clips = os.path.join(os.path.dirname(subset.location), "clips")
        if not subset.tree.is_folder(clips):
            raise self._wrong_folder(f"{clips} is not a folder")
        for line, row in read_rows(subset.location, {"path"}, WANTED, subset.tree):
            if "client_id" not in row:
                raise UserError(f"{subset.location} has no column client_id. Restore the file from its archive.")
            if not re.fullmatch(r"[^/\0]+", row["path"]):
                raise UserError(f"{subset.location}, line {line}: its path names no clip. Restore it from its archive.")
            path = f"{self.language}/clips/{row['path']}"
            if row["client_id"]:
                group, text = f"common-voice:{row['client_id']}", one_line(row.get("sentence", ""))
                columns = {
                    "gender": gender(row.get("gender")),
                    "age_group": str(row.get("age", "")),
                    "accent": str(row.get("accents") or row.get("accent", "")),
                }
                location = f"{clips}/{row['path']}"
                listing.files.append(SourceFile(location, path, group, self.language, text, columns=columns))
            else:
                listing.skipped.append(Skip(path, "no_speaker"))
