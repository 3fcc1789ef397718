import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_operator_table_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "operator_table.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["updated_page"]()
