"""A build hook that gives an editable install the bytecode that pip gives any other.

Under PYTHONDONTWRITEBYTECODE, compiling our modules would otherwise take half of each warm start.
"""

import compileall
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class EditableBytecode(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            compileall.compile_dir(Path(self.root, "src"), quiet=2)
