"""Lets a test change a dataset's records as a faulty build would: with checksums to match."""

import hashlib
import json

from noisemill.pipeline.description import encode_json, seal


def reseal_records(folder, change=lambda description: None):
    """Call it after changing any record. `change` edits the values of dataset.json, and may lower the format."""
    description = json.loads((folder / "dataset.json").read_bytes())
    change(description)
    if description["format_version"] < 3:
        description = {key: value for key, value in description.items() if key not in ("checksums", "sha256")}
    else:
        present = [path for path in description["checksums"] if (folder / path).exists()]
        checksums = {path: hashlib.sha256((folder / path).read_bytes()).hexdigest() for path in present}
        description = seal({**description, "checksums": checksums})
    (folder / "dataset.json").write_bytes(encode_json(description))
    return folder
