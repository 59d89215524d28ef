"""One module per corpus. Each has a source class, whose `listing` says which files it holds."""

from typing import Annotated

from pydantic import Field

from .folder import FolderSource
from .shoebox import ShoeboxSource

Source = Annotated[FolderSource | ShoeboxSource, Field(discriminator="corpus")]
