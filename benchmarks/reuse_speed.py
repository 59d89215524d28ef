"""A first build against one that reuses it with nothing changed, each as a whole command.

    python benchmarks/reuse_speed.py RECIPE

Give a recipe with the light encoders, already downloaded: heavier ones would flatter the ratio. The exit status is 1
if the second build takes a fifth of the first's time or more, computes an embedding, or writes other shards.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from noisemill.pipeline.dataset.folder import Dataset

MAX_RATIO = 0.2
BUILD = (sys.executable, "-c", "from noisemill.cli.main import main; main()", "build", "--json")


def timed_build(*arguments: object) -> tuple[float, dict[str, Any]]:
    started = time.perf_counter()
    result = subprocess.run([*BUILD, *map(str, arguments)], stdout=subprocess.PIPE, check=True)
    return time.perf_counter() - started, json.loads(result.stdout)


def measure(recipe: str, folder: Path) -> bool:
    first_s, _ = timed_build(recipe, "--out", old := folder / "v1")
    second_s, summary = timed_build(recipe, "--out", new := folder / "v2", "--reuse", old)
    is_same = Dataset(old).description.shards == Dataset(new).description.shards
    computed, ratio = sum(summary["computed_embeddings"].values()), second_s / first_s
    print(f"The first build took {first_s:.1f} s, and the second {second_s:.1f} s: {ratio:.3f} (under {MAX_RATIO}).")
    print(f"The second computed {computed:,} embeddings, and wrote {'the same' if is_same else 'OTHER'} shards.")
    return ratio < MAX_RATIO and is_same and not computed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", metavar="RECIPE")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not measure(parser.parse_args().recipe, Path(scratch)))
