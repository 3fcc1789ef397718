import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_operator_table_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "operator_table.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["updated_page"]()


def test_the_examples_of_tracing_run():
    page = (ROOT / "docs" / "tracing.md").read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(examples) >= 4
    exec("\n".join(examples), {})
