"""The README's chart has the figures of the tables."""

from xml.etree import ElementTree

import pytest

from benchmarks import chart

PAGE = """
## Ten published models

| Model | trivet ms | Speed | AVX2 (2) |
| --- | --- | --- | --- |
| `a<b` (1) | 5 | **0.50** | 9 |
| `c` | 7 | **2.00** | 9 |
| Geometric mean | | **1.00** | |

## Language models

| File | Prefill (llama.cpp) | Speed | Decode (llama.cpp) | Speed | 16 at once | Gain |
| --- | --- | --- | --- | --- | --- | --- |
| m-Q8_0.gguf | 4 (1) | 4.00 | 3 (2) | 1.50 | 9 | 3.0 |
| m-Q4_0.gguf | 9 (1) | 9.00 | 9 (1) | 9.00 | 9 | 1.0 |
| m-F16.gguf | 3 (1) | 3.00 | 2 (2) | 1.00 | 8 | 4.0 |
"""


def test_the_committed_chart_is_current():
    page = chart.TABLES.read_text(encoding="utf-8")
    assert [*map(len, chart.groups(page).values())] == [10, 4]
    current = chart.CHART.read_text(encoding="utf-8") == chart.draw(page)
    assert current, "run python -m benchmarks.chart"


def test_each_bar_is_as_long_as_its_speed():
    models, phases = chart.groups(PAGE).values()
    assert models == [("c", 2), ("a<b", 0.5)]
    assert dict(phases) == {
        "prefill, F16": 3,
        "prefill, Q8_0": 4,
        "decode, F16": 1,
        "decode, Q8_0": 1.5,
    }
    root = ElementTree.fromstring(chart.draw(PAGE))
    bars = root.findall("{*}rect")
    (level,) = {x.get("d").split()[0] for x in root.findall("{*}path")}
    unit = float(level[1:]) - float(bars[0].get("x"))
    assert [float(x.get("width")) / unit for x in bars] == pytest.approx([2, 0.5, 3, 4, 1, 1.5])
