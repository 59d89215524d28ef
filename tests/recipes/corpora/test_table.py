import json
from itertools import permutations

import pytest

from noisemill.common.errors import UserError
from noisemill.recipes.corpora.base import Pair

CLEAN = 'path,speaker,text\nwav/a.wav,007,"Well, ""é""; 你好"\nwav/b.wav,NA,\n'
EXPECTED = [("wav/a.wav", "x:007", 'Well, "é"; 你好'), ("wav/b.wav", "x:NA", None)]


@pytest.fixture
def table(listed, touch, tmp_path):
    def run(content, role="speech", name="t.csv", **keys):
        touch("wav/a.wav", "wav/b.wav", name)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return listed("table", role, path=name, **keys).files

    return run


def summary(files):
    return [(file.path, file.group, file.text) for file in files]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        'Path;SPEAKER; Text ;;\n;;;;\nwav/b.wav;NA;;;\n\nwav/a.wav;007;"Well, ""é""; 你好";;\n;;;;\n',
        'sep=;\nMy recordings, 2024\n\npath;speaker;text\nwav\\a.wav;="007";"Well, ""é"";\n你好"\n./wav/b.wav;NA\n',
        'path\tspeaker\ttext\nwav/a.wav\t007\tWell, "é"; 你好\nwav/b.wav\tNA\t\n',
        'path\tspeaker\ttext\nwav/a.wav\t"007"\t"Well, ""é""; 你好"\nwav/b.wav\tNA\t\n',
        ',text,Speaker ID,age,path\n0, "Well, ""é""; 你好", 007 ,9, wav/a.wav\n1,,NA,9,wav/b.wav',
        'path|speaker|text\nwav/a.wav|007|Well, "é"; 你好\nwav/b.wav|NA|\n',
        '"path"|"speaker"|"text"\n"wav/a.wav"|"007"|"Well, ""é"";\n你好"\n"wav/b.wav"|"NA"|""\n',
        'path\tspeaker\ttext\nwav/a.wav\t007\t"Well, ""é"";\n你好"\nwav/b.wav\tNA\t\n',
        CLEAN + CLEAN,
    ],
)
def test_a_table_as_spreadsheets_save_it(table, content):
    assert summary(table(content)) == EXPECTED


def test_json_lines(table):
    rows = [{"Path": "wav/a.wav", "speaker": "007", "text": EXPECTED[0][2]}, {"path": "wav/b.wav", "speaker": "NA"}]
    assert summary(table("\ufeff" + "\r\n\r\n".join(map(json.dumps, rows)), name="t.jsonl")) == EXPECTED
    assert table('{"path": "wav/a.wav", "speaker": 1.10, "text": null}', name="t.jsonl")[0].group == "x:1.10"
    with pytest.raises(UserError, match="line 1: not a JSON object"):
        table(json.dumps(rows), name="t.json")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("path,speaker\nwav/a.wav,1\n".encode("utf-16-le"), "not UTF-8"),
        ("path,speaker\nwav/a.wav,Zoé\n".encode("cp1252"), "not UTF-8"),
        ("", "It is empty"),
        ("path,speaker\n", "lists no speech"),
        ("wav/a.wav,007\n", "no header names a column path"),
        ("path,talker\nwav/a.wav,1\n", "no column speaker.*columns:"),
        ("path,speaker,Speaker\nwav/a.wav,1,2\n", "two columns are named speaker"),
        ("path,speaker\nwav/a.wav,1\nwav/b.wav,\n", "line 3: speaker is empty"),
        ("path,speaker\nwav/a.wav,007\nwav/b.wav,7\n", "line 3: speaker '7' is spelled '007' on line 2"),
        ("path,speaker\nwav/a.wav,7\nwav/b.wav,7.0\n", "'7.0' is spelled '7'"),
        ("path,speaker\nwav/a.wav,p225\nwav/b.wav,P225\n", "'P225' is spelled 'p225'"),
        ("path,speaker\nwav/a.wav,1.23457E+15\n", "a spreadsheet has turned"),
        ("path,speaker\nwav/a.wav,#NAME?\n", "a spreadsheet has turned"),
        ("path,speaker,text\nwav/a.wav,1,Well, no\n", "line 2: it has more cells"),
        ('path,speaker,text\nwav/a.wav,1,"Well\nwav/b.wav,2,no"\n', "line 2: a quotation mark is not closed"),
        ('text,path,speaker\n"Well,wav/a.wav,1\nno",wav/b.wav,2\n', "line 2: a quotation mark is not closed"),
        ("path,speaker\nwav/a.wav,1\nwav/a.wav,2\n", "line 2 and line 3 both list wav/a.wav"),
        ("path,speaker\na.wav,1\n", "none of the files.*audio_root"),
        ("path,speaker\nmemory://absent/a.wav,1\n", "none of the files.*memory://absent/a.wav"),
        ("path,speaker\npipe:cat a.wav,1\n", "nothing is run"),
        ("path,speaker\nC:\\wav\\a.wav,1\n", "not a file's path on this machine"),
        ("path,speaker,start\nwav/a.wav,1,3\n", "offset_s: start"),
        ("path;speaker;offset_s\nwav/a.wav;1;1,234\n", "may be thousands"),
        ("path,speaker,offset_s\nwav/a.wav,1,0:03\n", "offset_s is '0:03'"),
        ("path,speaker,duration_s\nwav/a.wav,1,-1\n", "must be 0 or more"),
        ("path,speaker,end\nwav/a.wav,1,3\n", "end_s: end"),
        ("path,speaker,offset_s,end_s\nwav/a.wav,1,3,2\n", "ends at 2 s, and starts at 3 s"),
        ("path,speaker,offset_s,duration_s,end_s\nwav/a.wav,1,1,2,2\n", "do not add up"),
        ("path,speaker,offset_s,end_s\nwav/a.wav,1,,2\n", "a start or an end, but not both"),
        ("path,speaker,offset_s,end_s\nwav/a.wav,1,2,\n", "a start or an end, but not both"),
        ("path,speaker\nwav/a.wav,anna\nwav/b.wav,anna.\n", "'anna.' is spelled 'anna'"),
        ("path,speaker,offset_s\nwav/a.wav,1,1e308\n", "which is the limit"),
        ("path,speaker,channel\nwav/a.wav,1,0.5\n", "channels from 0"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(table, content, cause):
    with pytest.raises(UserError, match=cause):
        table(content)


def test_paths_are_never_absolute(table, tmp_path):
    absolute = CLEAN.replace("wav/", f"{tmp_path}/wav/")
    assert summary(table(absolute)) == summary(table(CLEAN, name="lists/t.csv", audio_root="..")) == EXPECTED
    for content in (absolute, CLEAN.replace("wav/", "../wav/")):
        files = table(content, name="lists/t.csv")
        assert [(file.path, file.location) for file in files] == [(n, f"{tmp_path}/{n}") for n, *_ in EXPECTED]


@pytest.mark.parametrize("added", ["../other/c.wav", "c.wav", "/elsewhere/c.wav", "memory://bucket/c.wav"])
def test_a_row_in_another_folder_renames_no_other_file(table, added):
    files = table(CLEAN.replace("wav/", "../wav/") + f"{added},9,\n", name="lists/t.csv")
    assert summary(file for file in files if file.group != "x:9") == EXPECTED
    assert [file.path for file in files if file.group == "x:9"] == [added.removeprefix("memory:").lstrip("./")]


def test_names_follow_a_link_to_audio_root_and_stay_apart(table, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    files = table(CLEAN.replace("wav/", f"{tmp_path}/link/wav/"), audio_root="link/wav")
    assert [file.path for file in files] == ["a.wav", "b.wav"]
    files = table("path,speaker\n../wav/a.wav,1\nwav/a.wav,2\n", name="lists/t.csv")
    assert {file.group: file.path for file in files} == {"x:1": f"{tmp_path}/wav/a.wav"[1:], "x:2": "wav/a.wav"}


@pytest.mark.parametrize("texts", [('"Come in," she said.', '"Yes."'), ('"It was late,', 'and we left."'), ('"So', "")])
def test_bars_with_raw_quotation_marks_keep_them_in_any_order(table, texts):
    rows = [{"path": f"wav/{name}.wav", "speaker": name, "text": text} for name, text in zip("ab", texts, strict=True)]
    for headings in permutations(rows[0]):
        content = "\n".join(["|".join(headings), *("|".join(map(row.get, headings)) for row in rows)])
        assert tuple(file.text or "" for file in table(content)) == texts


def test_a_key_that_only_some_rows_have_is_read_in_any_order(table):
    rows = [{"path": "wav/a.wav", "label": "a"}, {"path": "wav/b.wav", "label": "b", "offset": 1, "duration": 2}]
    columns = {"speaker": "label", "offset_s": "offset", "duration_s": "duration"}
    for content in ("\n".join(map(json.dumps, order)) for order in permutations(rows)):
        assert stretches(table(content, name="t.json", columns=columns)) == [None, (1, 2)]
        with pytest.raises(UserError, match=r"no column who. Correct columns.speaker"):
            table(content, name="t.json", columns=columns | {"speaker": "who"})


RECORDING = {"id": "r", "sources": [{"type": "file", "channels": [0], "source": "a.wav"}], "duration": 4}
SPANS = [(0, 3), (3.5, 0), (3.5, 0), (4, 0)]
SUPERVISIONS = [
    {"id": f"u{number}", "recording_id": "r", "start": start, "duration": duration, "speaker": "a", "text": str(number)}
    for number, (start, duration) in enumerate(SPANS)
]
CUT = {"id": "c", "type": "MonoCut", "start": 0, "duration": 4, "recording": RECORDING, "supervisions": SUPERVISIONS}


@pytest.mark.parametrize(
    ("corpus", "keys", "files"),
    [
        ("table", {}, {"t.csv": ["path,speaker,start_s,end_s", *(f"a.wav,a,{at},{at + span}" for at, span in SPANS)]}),
        ("table", {}, {"t.csv": ["path,speaker,offset_s,duration_s", *(f"a.wav,a,{at},{span}" for at, span in SPANS)]}),
        ("lhotse", {}, {"cuts.jsonl": [json.dumps(CUT)]}),
        (
            "lhotse",
            {"supervisions": "s.json"},
            {"r.json": [json.dumps([RECORDING])], "s.json": [json.dumps(SUPERVISIONS)]},
        ),
        (
            "kaldi",
            {"path": ".", "speaker": "a"},
            {"wav.scp": ["r a.wav"], "segments": [f"u{n} r {at} {at + span}" for n, (at, span) in enumerate(SPANS)]},
        ),
    ],
)
def test_a_stretch_of_no_length_is_too_short_and_the_rest_is_read(listed, touch, tmp_path, corpus, keys, files):
    touch("a.wav")
    for name, lines in files.items():
        (tmp_path / name).write_text("\n".join(lines))
    listing = listed(corpus, "speech", **{"path": next(iter(files))} | keys)
    assert stretches(listing.files) == [(0, 3)]
    assert [(skip.path[:9], skip.reason) for skip in listing.skipped] == [
        (f"a.wav#{start:.1f}", "too_short") for start, _ in SPANS[1:]
    ]


def test_own_headings_stretches_and_namespaces(table):
    content = "Audio;who;start;len;channel\nwav/a.wav;p1;0;1,5;\nwav/a.wav;vctk:p232;1,5;2;1\nwav/b.wav;p1;;;\n"
    columns = {"path": "audio", "speaker": "Who", "offset_s": "start", "duration_s": "len"}
    files = table(content, columns=columns, namespace="lab", language="de")
    assert [(f.group, f.language, f.part and (f.part.offset_s, f.part.duration_s, f.part.channel)) for f in files] == [
        ("lab:p1", "de", (0, 1.5, None)),
        ("vctk:p232", "de", (1.5, 2, 1)),
        ("lab:p1", "de", None),
    ]
    with pytest.raises(UserError, match=r"no column words. Correct columns.text"):
        table(content, columns=columns | {"text": "words"})


def stretches(files):
    return [file.part and (file.part.offset_s, file.part.duration_s) for file in files]


@pytest.mark.parametrize(
    ("header", "keys"),
    [
        ("offset_s,end_s", {}),
        ("Start_s,End_s", {}),
        ("start,end", {"columns": {"offset_s": "start"}}),
        ("begin,stop", {"columns": {"offset_s": "begin"}}),
        ("Start Time (s),End Time (s)", {"columns": {"offset_s": "start time (s)"}}),
        ("onset,offset", {"columns": {"offset_s": "onset", "end_s": "offset"}}),
    ],
)
def test_a_stretch_ends_where_the_table_says(table, header, keys):
    content = f"path,speaker,{header},device\nwav/a.wav,a,0,2.5,x\nwav/a.wav,a,2.5,5,x\nwav/a.wav,b,6.2,11.2,x\n"
    assert stretches(table(content, **keys)) == [(0, 2.5), (2.5, 2.5), (6.2, 5)]


@pytest.mark.parametrize(
    "heading", ["end", "Stop", "end_ms", "endTime", "End (samples)", "segment-end", "tmax", "to", "duration", "len_ms"]
)
def test_an_unused_column_that_looks_like_a_bound_is_refused_until_it_is_dismissed(table, heading):
    content = f"path,speaker,offset_s,{heading}\nwav/a.wav,a,1,3\n"
    with pytest.raises(UserError, match=r"may mark a stretch.*ignore_columns"):
        table(content)
    assert stretches(table(content, ignore_columns=[heading])) == [(1, None)]


def test_columns_that_bound_nothing_are_ignored(table):
    content = "path,speaker,duration,gender,legend,start_date,dc_offset,total\nwav/a.wav,a,1,2,3,4,5,6\n"
    assert stretches(table(content)) == [None]
    assert stretches(table("path,speaker,start,end\nwav/a.wav,a,1,2\n", columns={"offset_s": None})) == [None]
    assert stretches(table("path,speaker,offset_s,end_s,duration\nwav/a.wav,a,1,3,2\n")) == [(1, 2)]


def test_noise_and_rooms(table):
    assert [file.group for file in table("path\nwav/a.wav\nwav/b.wav\n", "noise")] == ["x:wav/a.wav", "x:wav/b.wav"]
    assert [file.group for file in table("path,room\nwav/a.wav,hall\nwav/b.wav,hall\n", "rir")] == ["x:hall"] * 2


def test_pairs(table, tmp_path):
    content = "noisy,clean,speaker,noise,snr,test_set\nwav/a.wav,wav/c.wav,1,demand:TBUS,-2.5,\nwav/b.wav,,,,,field\n"
    assert [(file.group, file.pair) for file in table(content, "pairs")] == [
        ("x:1", Pair(f"{tmp_path}/wav/c.wav", None, ("demand:TBUS",), -2.5)),
        ("x:unknown", Pair(None, "field")),
    ]
    assert [file.pair.test_set for file in table(content, "pairs", test_set="lab")] == ["lab", "field"]
    with pytest.raises(UserError, match="line 3: clean is empty"):
        table(content.replace("field", ""), "pairs")
    with pytest.raises(UserError, match=r"line 3: test_set '../up' cannot be a name"):
        table(content.replace("field", "../up"), "pairs")
