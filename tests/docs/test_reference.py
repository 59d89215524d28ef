import runpy

import manual


def test_the_reference_is_what_the_code_generates():
    generated = runpy.run_path(str(manual.ROOT / "docs/reference/generate.py"))["files"]()
    assert set(manual.ROOT.glob("docs/reference/*.md")) <= generated.keys()
    assert [path.name for path, text in generated.items() if path.read_text() != text] == [], "Run: make reference"
