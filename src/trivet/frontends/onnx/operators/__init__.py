"""ONNX's operators as functions over the builder, one module per family.

Importing this package imports every module in it, and each registers its own operators.
"""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_module.name)
