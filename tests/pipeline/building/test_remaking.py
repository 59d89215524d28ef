"""The recipe by which `build --split` makes a split again."""

from types import SimpleNamespace

from noisemill.pipeline.building.remaking import _recorded_recipe
from noisemill.pipeline.dataset.records.description import RecordedRecipe
from support import LIGHT_ENCODERS, NO_ENCODERS, made_up_recipe


def test_enrolments_come_from_the_records_and_new_negatives_from_the_given_recipe():
    built = made_up_recipe(embeddings=NO_ENCODERS, groups={"enrolment_seconds": 3})
    description = SimpleNamespace(recipe=RecordedRecipe.model_validate(built.model_dump(mode="json")), encoders={})
    index = SimpleNamespace(column_names=["noisy_crc32"])
    records = SimpleNamespace(name="test", index=index, origin=SimpleNamespace(description=description))
    given = made_up_recipe(embeddings=LIGHT_ENCODERS, groups={"negatives": 5})
    groups = _recorded_recipe(records, given, is_frozen=False).groups
    assert (groups.enrolment_seconds, groups.negatives) == (3, 5)
