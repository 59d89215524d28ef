import os

import pytest

from noisemill.common.errors import UserError
from noisemill.recipes.corpora.folder import audio_files
from noisemill.recipes.corpora.tree import find_landmarks


def reasons(listing):
    return {skip.path: skip.reason for skip in listing.skipped}


def test_every_entry_is_listed_read_or_counted(listed, touch, tmp_path):
    audio = ["s/a.wav", "s/b.3gp", "s/c.AIFC", "s/d", "s/e.xyz"]
    companions = ["README", ".DS_Store", "s/a.f0", "s/a.wav.peaks", "s/notes.txt", "s/cover.JPG", "s/more.zip"]
    touch(*audio, *companions, "s/a.txt", "s/._a.wav", ".git/config", "stray.xyz")
    os.mkfifo(tmp_path / "s/pipe.wav")
    (tmp_path / "s/up").symlink_to(tmp_path)
    (tmp_path / "s/self.wav").symlink_to("self.wav")
    (tmp_path / "s/b.txt").symlink_to("absent.txt")
    (tmp_path / "away").symlink_to(tmp_path / "not-mounted")
    listing, broken = listed("folder", "speech"), ["away", "s/b.txt", "s/self.wav"]
    assert [file.path for file in listing.files] == audio
    assert reasons(listing) == {
        **dict.fromkeys([*companions, "s/pipe.wav"], "not_audio"),
        **dict.fromkeys(broken, "broken_link"),
        "s/._a.wav": "sidecar",
        ".git": "hidden_folder",
        "s/up": "circular_link",
        "stray.xyz": "unexpected_name",
    }
    assert audio_files(tmp_path) == [tmp_path / name for name in sorted([*audio, *broken, "stray.xyz"])]


def test_a_subset_behind_a_broken_link_does_not_vanish(listed, tmp_path):
    (tmp_path / "train-clean-100").symlink_to(tmp_path / "not-mounted")
    with pytest.raises(UserError, match=r"train-clean-100 is a link to .*not-mounted"):
        listed("librispeech", "speech", "dev-clean/1/2/1-2-0000.flac")


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([], "x/x"),
        (["x/README.md", "x/.DS_Store", "x/__MACOSX/x/._a.wav", "x/docs/a.pdf"], "x/x"),
        (["x/a.wav", "x/b.wav"], "x"),
        (["x/reader/b.wav"], "x"),
    ],
)
def test_a_folder_in_its_namesake_is_the_subset_only_if_no_audio_lies_beside_it(touch, tmp_path, others, expected):
    touch("x/x/a.wav", *others)
    assert find_landmarks(str(tmp_path), ["x"]) == {"x": [str(tmp_path / expected)]}
