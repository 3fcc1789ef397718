import re

import pytest

import trivet
from trivet.frontends.checkpoints import opened


@pytest.fixture
def refused():
    """Checks that a source cannot be opened and its tensors listed, for a cause and with a fix."""

    def check(source, words, kind=trivet.ModelError):
        with pytest.raises(kind, match=rf"(?s)(?=.*\nFix: ).*{re.escape(words)}"):
            assert opened(source).digest

    return check
