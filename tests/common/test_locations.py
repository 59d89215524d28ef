from pathlib import Path

import fsspec
import pytest
from upath import UPath

from noisemill.common.files import address_of, lies_inside, locate, without_credentials


@pytest.mark.parametrize(
    ("given", "public"),
    [
        ("sftp://me:hunter2@127.0.0.1:2222/runs/a", "sftp://127.0.0.1:2222/runs/a"),
        ("ftp://127.0.0.1/runs/a", "ftp://127.0.0.1/runs/a"),
        ("https://me:hunter2@127.0.0.1/a.wav?sig=hunter2", "https://127.0.0.1/a.wav"),
        ("s3://bucket/lr=1/a@b.wav", "s3://bucket/lr=1/a@b.wav"),
    ],
)
def test_a_url_is_opened_with_its_credentials_and_shown_without(given, public):
    assert address_of(UPath(given)) == given
    assert without_credentials(UPath(given)) == public
    assert without_credentials(f"Cannot read {given} today") == f"Cannot read {public} today"


def test_what_lies_inside_a_folder():
    for folder in (UPath("s3://bucket/v1"), UPath("s3://bucket/v1/")):
        inside = [name for name in ("v1", "v1/out", "v10") if lies_inside(UPath(f"s3://bucket/{name}"), folder)]
        assert inside == ["v1", "v1/out"]
    assert lies_inside(Path("out"), Path("/")) and not lies_inside(UPath("s3://bucket/v1"), Path("/"))


def test_a_listing_does_not_hide_what_another_machine_writes_later(url):
    (folder := locate(url)).joinpath("first").write_bytes(b"1")
    assert [path.name for path in folder.iterdir()] == ["first"]
    fsspec.filesystem("s3", skip_instance_cache=True).pipe_file(f"{url}/second", b"2")
    assert (folder / "second").exists()
