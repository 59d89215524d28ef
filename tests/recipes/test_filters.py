import pyarrow as pa
import pytest

from noisemill.common.errors import UserError
from noisemill.recipes.filters import matching

TABLE = pa.table(
    {
        "group": ["a:1", "a:2", "b:group"],
        "id": ["007", "7", None],
        "mos": [4.5, 2.0, None],
        "ok": [True, False, None],
        "end": [1, 2, 3],
        "kinds": [["rain"], ["siren", "rain"], []],
        "split": ["train"] * 3,
        "own_split": ["x", "y", "x"],
        "blank": [None] * 3,
        "none": [[]] * 3,
    }
)


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("id = '007'", [0]),
        ("id <> '007'", [1]),
        ("id is distinct from '007'", [1, 2]),
        ("MOS between 1 and 3 or mos is null", [1, 2]),
        ("ok", [0]),
        ("ok = false and -mos * 2 < 0", [1]),
        ("group in ('a:1', 'b:group')", [0, 2]),
        ("Group like 'a:%' and group not ilike '%2' and group glob '*:?'", [0]),
        ('"end" % 2 = 1 -- odd ones', [0, 2]),
        ("'siren' in kinds", [1]),
        ("list_has_any(kinds, ['rain']) and kinds[1] = 'rain'", [0]),
        ("try_cast(id as double) = 7", [0, 1]),
        ("coalesce(mos, 5) > 4 and regexp_matches(upper(trim(group)), '^[AB]')", [0, 2]),
        ("blank = 'x' or blank > 1 or 'x' in none or none[1] = 'x' or coalesce(blank, '') = ''", [0, 1, 2]),
        ("case when ok then 'a' else null end = 'a' and cast(mos as varchar) = '4.5'", [0]),
        ("try_cast('2020-01-0' || \"end\" as date) > '2020-01-02'", [2]),
        ("own_split = 'x' and \"split\" = 'train'", [0, 2]),
    ],
)
def test_a_filter_chooses_rows(condition, rows):
    assert matching(TABLE, condition, "keep") == [row in rows for row in range(3)]


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("qc = 'ok'", "no column qc"),
        ('id = "x"', "single quotes"),
        ("id = 7", "id is text, but 7 is a number"),
        ("id in (7.0, 8.5)", "id is text"),
        ("mos = 2 or 21", "21 is a number, where a condition"),
        ("id = '7' or 't'", "'t' is text, where a condition"),
        ("not mos", "mos is a number, where"),
        ("case when mos then ok end", "mos is a number, where"),
        ("\"end\" > '1.6'", "'1.6' is text"),
        ("mos between 1 and '3'", "'3' is text"),
        ("mos in (1, '2')", "'2' is text"),
        ("\"end\" + '1' > 2", "'1' is text"),
        ("trim(id) = 7", r"trim.?\(id\) is text, but 7 is a number"),
        ("id || '' = 3 + 4", "is text, but .3 . 4. is a number"),
        ("id = mos", "id is text, but mos is a number"),
        ("coalesce(id, 0) = 7", "id is text, but 0 is a number"),
        ("case id when 7 then true end", "id is text"),
        ("7 in kinds", "kinds is text, but 7 is a number"),
        ("ok = 2", "ok is true or false, but 2 is a number"),
        ("split = 'x'", "own_split for yours"),
        ("mos", "neither true nor false"),
        ("mos = 'high'", "'high' is text"),
        ("", "SQL condition|one condition"),
        ("mos >", "SQL condition"),
        ("ok) or (true", "SQL condition"),
        ("ok, ok", "more than one"),
        ("ok; select 1", "more than one"),
        ("ok limit 1", "more than one"),
        ("ok union select true", "more than one"),
        ("ok mos", "it has mos"),
        ("ok from 'absent.csv'", "more than one"),
        ("id in (select * from read_csv('absent.csv'))", "a subquery"),
        ("row_number() over () = 1", "a window"),
        ("random() < 0.5", "random is not among"),
        ("now() is null", "now is not among"),
        ("current_date is null", "no column current_date"),
        ("mos > avg(mos)", "avg is not among"),
        ("repeat(id, 1000000000) = ''", "repeat is not among"),
        ("id like '%_%_%_%_%_x'", "wildcards"),
        pytest.param("ok or " * 5000 + "ok", "longer than", id="long"),
    ],
)
def test_a_mistake_names_its_cause_and_the_columns(condition, cause):
    with pytest.raises(UserError, match=f"(?s)^keep: .*({cause}).*The columns are group, id, mos"):
        matching(TABLE, condition, "keep")
