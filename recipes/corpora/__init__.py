"""One module per corpus. Each has a source class, whose `listing` says which files it holds."""

from functools import reduce
from operator import or_
from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, SerializeAsAny, field_validator

from ...common.errors import UserError
from ...common.extensions import OUTSIDE_NAME, Registry, is_outside
from ..fields import Section
from .base import BaseSource, Listing, Pair, Part, Skip, SourceFile, StoredSource, Workspace
from .public.source import PublicSource

__all__ = [
    "CORPORA",
    "PUBLIC_CORPORA",
    "BaseSource",
    "Listing",
    "Pair",
    "Part",
    "Skip",
    "Source",
    "SourceFile",
    "StoredSource",
    "Workspace",
]

_OURS = {
    "folder": "folder:FolderSource",
    "table": "listed.table:TableSource",
    "webdataset": "listed.webdataset_shards:WebDatasetSource",
    "kaldi": "listed.kaldi:KaldiSource",
    "lhotse": "listed.lhotse_manifests:LhotseSource",
    "lhotse-recipe": "listed.lhotse_recipe:LhotseRecipeSource",
    "shoebox": "simulated.shoebox:ShoeboxSource",
    "coloured": "simulated.coloured:ColouredSource",
    "common-voice": "public.common_voice:CommonVoiceSource",
    "demand": "public.demand:DemandSource",
    "dns2020": "public.dns2020:Dns2020Source",
    "dns2021": "public.dns2021:Dns2021Source",
    "dns5": "public.dns5:Dns5Source",
    "librispeech": "public.librivox:LibrispeechSource",
    "libritts": "public.librivox:LibrittsSource",
    "slr26": "public.openslr:Slr26Source",
    "slr28": "public.openslr:Slr28Source",
    "vctk": "public.vctk:VctkSource",
    "voicebank": "public.voicebank:VoicebankSource",
    "wham": "public.wham:WhamSource",
}
CORPORA = Registry("corpus", f"{__name__}:BaseSource", {name: f"{__name__}.{place}" for name, place in _OURS.items()})
# By key, which is also the default `path`.
PUBLIC_CORPORA: dict[str, type[PublicSource]] = {
    name: corpus for name in CORPORA.ours if issubclass(corpus := CORPORA.find(name), PublicSource)
}


class OutsideSource(BaseSource):
    """A class of your own, which checks its further keys itself."""

    model_config = ConfigDict(extra="allow")
    corpus: str = Field(pattern=f"^{OUTSIDE_NAME}$")


class _Kind(Section):
    model_config = ConfigDict(extra="ignore")
    corpus: str

    @field_validator("corpus")
    @classmethod
    def _check_corpus(cls, name: str) -> str:
        try:
            CORPORA.find(CORPORA.check(name))
        except UserError as error:
            raise ValueError(str(error)) from error
        return name


def _as_source(keys: Any) -> Any:
    """It imports the class that `corpus` names, so the keys must be the caller's, and never a dataset's."""
    if isinstance(keys, BaseSource):
        return keys
    corpus = CORPORA.find(name := _Kind.model_validate(keys).corpus)
    # The hints about a mistyped key know only our own keys.
    known = [field.alias or key for key, field in corpus.model_fields.items()]
    if is_outside(name) and corpus.model_config["extra"] == "forbid" and (unknown := keys.keys() - known):
        raise ValueError(f"{name} has no key {min(map(str, unknown))}. Its keys are {', '.join(known)}.")
    return corpus.model_validate(keys)


def _described(name: str) -> Any:
    return Annotated[CORPORA.find(name), Field(json_schema_extra={"properties": {"corpus": {"const": name}}})]


_DESCRIBED = reduce(or_, [*map(_described, CORPORA.ours), OutsideSource])
Source = Annotated[SerializeAsAny[BaseSource], BeforeValidator(_as_source, json_schema_input_type=_DESCRIBED)]
