"""One module per corpus. Each has a source class, whose `listing` says which files it holds."""

from typing import Annotated

from pydantic import Field

from .common_voice import CommonVoiceSource
from .demand import DemandSource
from .dns5 import Dns5Source
from .dns2020 import Dns2020Source
from .dns2021 import Dns2021Source
from .folder import FolderSource
from .lhotse_manifests import LhotseSource
from .librivox import LibrispeechSource, LibrittsSource
from .openslr import Slr26Source, Slr28Source
from .public import PublicSource
from .shoebox import ShoeboxSource
from .table import TableSource
from .vctk import VctkSource
from .voicebank import VoicebankSource
from .wham import WhamSource

Source = Annotated[
    FolderSource
    | TableSource
    | LhotseSource
    | ShoeboxSource
    | CommonVoiceSource
    | DemandSource
    | Dns2020Source
    | Dns2021Source
    | Dns5Source
    | LibrispeechSource
    | LibrittsSource
    | Slr26Source
    | Slr28Source
    | VctkSource
    | VoicebankSource
    | WhamSource,
    Field(discriminator="corpus"),
]
# By key, which is also the default `path`.
PUBLIC_CORPORA: dict[str, type[PublicSource]] = {
    corpus.model_fields["path"].default: corpus
    for corpus in sorted(PublicSource.__subclasses__(), key=lambda corpus: corpus.__name__)
}
