"""What shapes a sample beside its plan: our code and the libraries."""

import hashlib
from functools import cache
from importlib import import_module
from importlib.metadata import distributions
from itertools import islice
from pathlib import Path

from ...common.seeding import digest

MIXING_PACKAGES = ("noisemill.common", "noisemill.recipes", "noisemill.manifests", "noisemill.pipeline")
LIBRARIES = (
    "noisemill", "audiomentations", "av", "funasr", "kaldi-native-fbank", "lhotse", "numpy", "pyarrow",
    "pyroomacoustics", "ray", "scipy", "soundfile", "soxr", "torch", "transformers", "webdataset",
)  # fmt: skip


def library_versions() -> dict[str, str]:
    import av
    import soundfile

    bundled = {"ffmpeg": av.ffmpeg_version_info, "libsndfile": soundfile.__libsndfile_version__}
    # One that is missing stops only the recipe that needs it.
    return {name: package.version for name in LIBRARIES for package in islice(distributions(name=name), 1)} | bundled


@cache
def mixing_version() -> str:
    """After any change to either, audio is made again and not taken to be the same."""
    folders = [Path(import_module(package).__path__[0]) for package in MIXING_PACKAGES]
    files = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    return digest(library_versions(), [hashlib.sha256(path.read_bytes()).hexdigest() for path in files])
