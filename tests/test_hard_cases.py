import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_table_of_hard_cases_says_what_opdef_gives():
    script = runpy.run_path(str(ROOT / "benchmarks" / "hard_cases.py"))
    page = (ROOT / "docs/guide/linear-algebra.md").read_text(encoding="utf-8")
    documented = dict(re.findall(r"^\| (.+?) \| (.+?) \|", page, re.MULTILINE))
    for case in script["cases"]():
        verdict = script["verdict"](script["Opdef"](), case)
        assert documented[case.title] == verdict == "right", case.title
