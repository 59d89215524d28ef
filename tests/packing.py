"""Makes archives and remote folders of files given as bytes, and counts what is fetched from them."""

import io
import tarfile
import uuid
import zipfile
from collections import Counter

import fsspec
import pyarrow as pa
from fsspec.implementations.memory import MemoryFileSystem


def packed(name, files):
    """The bytes of the archive that `name` calls for."""
    data = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(data, "w") as archive:
            for member, content in files.items():
                archive.writestr(member, content)
        return data.getvalue()
    compression = {"gz": "gz", "tgz": "gz", "bz2": "bz2", "xz": "xz"}.get(name.rpartition(".")[2], "")
    with tarfile.open(fileobj=data, mode=f"w:{compression}") as tar:
        for member, content in files.items():
            (entry := tarfile.TarInfo(member)).size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return pa.compress(data.getvalue(), "zstd", asbytes=True) if name.endswith(".zst") else data.getvalue()


def put(folder, files):
    """Under a path or a URL. A dictionary becomes an archive."""
    for name, content in files.items():
        store, path = fsspec.url_to_fs(f"{folder}/{name}")
        if "://" not in str(folder):
            store.makedirs(path.rpartition("/")[0], exist_ok=True)
        with store.open(path, "wb") as file:
            file.write(packed(name, content) if isinstance(content, dict) else content)
    return str(folder)


def remote(files):
    return put(f"memory://{uuid.uuid4().hex}", files)


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}


def count_fetches(monkeypatch):
    """The bytes that are fetched from memory:// from now on, by the object's last name."""
    fetched, cat_file = Counter(), MemoryFileSystem.cat_file

    def counting(store, path, *args, **keys):
        data = cat_file(store, path, *args, **keys)
        fetched[path.rpartition("/")[2]] += len(data)
        return data

    monkeypatch.setattr(MemoryFileSystem, "cat_file", counting)
    return fetched
