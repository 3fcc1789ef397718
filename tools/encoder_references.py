"""Records what sentence-transformers makes of tiny encoders: python tools/encoder_references.py

It needs that package and pytest. The weights are not kept, since the tests draw the same ones.
"""

import json
import sys
import tempfile
from pathlib import Path

from sentence_transformers import CrossEncoder, SentenceTransformer

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from support.encoders import CASES, QUERY, TEXTS, write_encoder  # noqa: E402


def reference(case: dict) -> list:
    with tempfile.TemporaryDirectory() as scratch:
        folder = str(write_encoder(Path(scratch), **case))
        if "labels" in case:
            found = CrossEncoder(folder, device="cpu").predict([(QUERY, text) for text in TEXTS])
        else:
            found = SentenceTransformer(folder, device="cpu").encode(TEXTS)
    return found.astype(float).round(6).tolist()


if __name__ == "__main__":
    lines = [f"{json.dumps(name)}: {json.dumps(reference(case))}" for name, case in CASES.items()]
    page = TESTS / "llm" / "embedding" / "references.json"
    page.write_text("{\n" + ",\n".join(lines) + "\n}\n")
