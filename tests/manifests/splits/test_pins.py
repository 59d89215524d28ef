import random
from dataclasses import replace

import pytest

from noisemill.common.errors import UserError
from noisemill.manifests.splits.splitting import make_splits
from noisemill.recipes.schema import Recipe
from support import made_up_clips, made_up_recipe


def held(clips, *pins, others=None, **keys):
    splits = {"fractions": {"train": 1, "test": 0}, "pin": {"test": pins, **(others or {})}}
    recipe = made_up_recipe(splits=splits, embeddings={"speaker": None})
    assert Recipe.model_validate(recipe.model_dump(mode="json")) == recipe
    return make_splits(clips, recipe, **keys).splits[1].groups


@pytest.mark.parametrize("seed", range(8))
def test_a_glob_or_filter_pins_just_what_it_matches(seed):
    rng, clips = random.Random(seed), made_up_clips(30, 25, 4, seed)
    sirens = rng.sample(clips["noise"], 5)
    clips["noise"] = [replace(c, columns={"category": "siren" if c in sirens else "rain"}) for c in clips["noise"]]
    digit = rng.randrange(10)
    groups = held(clips, {"where": "category = 'siren'"}, f"speaker:*{digit}", "room:[12]")
    assert set(groups["noise"]) == {clip.group for clip in sirens}
    assert set(groups["speaker"]) == {f"speaker:{digit + tens}" for tens in (0, 10, 20)}
    assert groups["room"] == ["room:1", "room:2"]


def test_a_name_with_glob_characters_is_that_group_alone():
    clips = made_up_clips(5, 3, 3)
    clips["speaker"] = [replace(c, group="speaker:[12]") if c.group == "speaker:0" else c for c in clips["speaker"]]
    assert held(clips, "speaker:[12]")["speaker"] == ["speaker:[12]"]


def test_patterns_pass_over_official_groups_and_names_may_be_of_emptied_ones():
    groups = held(made_up_clips(5, 3, 3), "speaker:[01]", "gone:1", reserved={"speaker:0"}, emptied={"gone:1"})
    assert groups["speaker"] == ["speaker:1"]


@pytest.mark.parametrize(
    ("pin", "message"),
    [
        ("din:*", r"pin.test: no usable file belongs to a group that matches din:\*"),
        ("4*", "written namespace:id; the closest is speaker:4"),
        ({"where": "duration_s > 99"}, "pin.test: no usable file meets the filter `duration_s > 99`"),
        ({"where": "kind = 'a'"}, "(?s)pin.test: .*no column kind.*The columns are source, "),
        ({"where": "source = 'room'"}, "room:1 in two splits: in test by the filter `source = 'room'`, and in train"),
        ("*:1", r"room:1 in two splits: in test by \*:1, and in train by room:1\*"),
        ("speaker:0*", r"speaker:0 is kept for an official test set, and speaker:0\* matches no other"),
    ],
)
def test_mistakes(pin, message):
    with pytest.raises(UserError, match=message):
        held(made_up_clips(5, 3, 3), pin, others={"train": ["room:1*"]}, reserved={"speaker:0"})
