import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_operator_table_is_current():
    tool = runpy.run_path(str(ROOT / "tools" / "operator_table.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["updated_page"]()


@pytest.mark.parametrize("name", ["tracing.md", "kernels.md"])
def test_the_examples_run(name):
    page = (ROOT / "docs" / name).read_text(encoding="utf-8")
    examples = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert len(examples) >= 4
    exec("\n".join(examples), {})
