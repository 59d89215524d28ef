import pytest

from noisemill.common.errors import UserError
from noisemill.recipes.loading import load_recipe

MINIMAL = """\
sources:
  - {name: talk, role: speech, corpus: folder, path: audio/speech}
  - {name: din, role: noise, corpus: folder, path: audio/noise}
  - {name: sim, role: rir, corpus: shoebox}
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "recipe.yaml").write_text(MINIMAL)
    return tmp_path / "recipe.yaml"


def test_defaults(path):
    recipe = load_recipe(path).model_dump(mode="json")
    assert recipe["mix"] == {
        "snr_over": "sample",
        "noises": [1, 1],
        "extra_noise_db": [-10, 0],
        "distortions": None,
        "babble_probability": 0,
        "babble_talkers": [4, 7],
        "talker_probability": 0,
        "talker_db": [0, 10],
        "talker_share": {"choices": [0.25, 0.5, 0.75, 1, 1, 1]},
        "absent_probability": 0,
        "clean_probability": 0,
        "noise_only_probability": 0,
        "speed": [1, 1],
        "snr_db": [-5, 20],
        "level_dbfs": [-35, -15],
        "reverb_probability": 0.4,
        "target": "direct",
        "copies": 1,
        "min_seconds": 1,
        "max_seconds": 12,
    }
    assert recipe["splits"]["fractions"] == {"train": 0.8, "valid": 0.1, "test": 0.1}
    assert recipe["groups"] == {"positives": 2, "negatives": 8, "enrolment_seconds": None}
    chosen = {kind: {key: choice[key] for key in ("encoder", "model")} for kind, choice in recipe["embeddings"].items()}
    assert chosen == {
        "semantic": {"encoder": "qwen2-audio", "model": "Qwen/Qwen2-Audio-7B"},
        "speaker": {"encoder": "campplus", "model": "funasr/campplus"},
    }


def test_paths_are_relative_to_the_recipe(path):
    (path.parent / "models/qwen").mkdir(parents=True)
    recipe = load_recipe(path, ["embeddings.semantic.model=models/qwen"])
    assert recipe.sources[0].path == str(path.parent / "audio/speech")
    assert recipe.embeddings.semantic.model == str(path.parent / "models/qwen")


def test_a_shipped_recipe_is_relative_to_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_recipe("folders", ["root=audio"]).sources[0].path == str(tmp_path / "audio/speech")
    with pytest.raises(UserError, match="shipped name: folders"):
        load_recipe("folder")


def test_overrides(path):
    overrides = ["mix.snr_db={choices: [0, 5]}", "sources.2.rooms=7", "embeddings.semantic.encoder=whisper"]
    recipe = load_recipe(path, [*overrides, "embeddings.speaker=null", "sources.0.language=no"])
    assert recipe.mix.snr_db.choices == (0, 5)
    assert (recipe.sources[2].rooms, recipe.sources[0].language) == (7, "no")
    assert recipe.embeddings.semantic.model == "openai/whisper-tiny"
    assert (recipe.groups.positives, recipe.groups.negatives) == (0, 0)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_the_same_recipe(path, encoding):
    expected = load_recipe(path)
    path.write_bytes(MINIMAL.replace("\n", "\r\n").encode(encoding))
    assert load_recipe(path) == expected


def test_without_rooms_only_an_explicit_reverb_probability_is_an_error(path):
    path.write_text(MINIMAL.rsplit("  - ", 1)[0])
    assert load_recipe(path).mix.reverb_probability == 0
    with pytest.raises(UserError, match=r"mix\.reverb_probability: no source has role: rir"):
        load_recipe(path, ["mix.reverb_probability=0.4"])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("mix.snr=3", "mix.snr: unknown key. Did you mean snr_db?"),
        ("copies=3", "copies: this key does not belong here"),
        ("sources.0.pth=x", "sources.0.pth: unknown key. Did you mean path?"),
        ("sources.0={name: a, role: speech, corpus: folder}", "sources.0.path: this key is required"),
        ("sources.0={name: a, role: speech}", "sources.0.corpus: this key is required"),
        ("sources.0.corpus=vtck", "sources.0.corpus: should be one of"),
        ("sources.0.role=noise", "no source has role: speech"),
        ("sources.0.name=din", "two sources are named din"),
        ("sources.0.name=../x", "sources.0.name: '../x' cannot be a name"),
        ("sources.0.name=2021", "Put it in quotes"),
        ("sources.0.group_pattern=p.*", "sources.0.group_pattern: needs exactly one pair"),
        ("sources.0.group_pattern=(", "sources.0.group_pattern: is not a regular expression"),
        ("sources.2.rt60_s=[1, 30]", "sources.2.rt60_s: 30 is out of range"),
        ("sources.9.name=x", "position from 0 to 2"),
        ("mix.snr_db=[20, -5]", "mix.snr_db: the low end comes first"),
        ("mix.snr_db=[0, 5, 10]", "mix.snr_db: should be a number or [low, high]"),
        ("mix.snr_db=[0, .inf]", "mix.snr_db.1: should be a finite number"),
        ("mix.snr_db={choices: []}", "mix.snr_db.choices"),
        ("mix.snr_db=[0, 80]", "16-bit audio ends at"),
        ("mix.level_dbfs=[15, 35]", "full scale is 0"),
        ("mix.min_seconds=20", "min_seconds (20) is above max_seconds"),
        ("mix.target=dry", "mix.target: should be 'direct', 'early' or 'reverberant'"),
        ("splits.fractions={train: 80, test: 20}", "splits.fractions: these add up to 100"),
        ("splits.pin={dev: [a]}", "pin.dev is not one of the splits"),
        ("splits.pin={test: [a], valid: [a]}", "puts a in two splits"),
        ("embeddings.speaker.encoder=whisper", "embeddings.speaker.encoder: should be"),
        ("seed", "expected key=value"),
    ],
)
def test_a_mistake_names_its_key(path, override, message):
    with pytest.raises(UserError) as error:
        load_recipe(path, [override])
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "seed: 1\nseed: 2\n", 'line 6: not valid YAML: found duplicate key "seed"'),
        (MINIMAL + "mix:\n\tcopies: 2\n", "line 6.*There is a tab"),
        ("seed:\xc2\xa01\n" + MINIMAL, "There is a no-break space"),
        ("", "expected YAML keys and values"),
        (MINIMAL + "# caf\xe9\n", "UTF-8"),
    ],
)
def test_a_file_that_is_not_a_recipe(path, text, message):
    path.write_bytes(text.encode("latin-1"))
    with pytest.raises(UserError, match=message):
        load_recipe(path)
