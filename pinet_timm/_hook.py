"""Register the models as soon as timm is imported, so that `pinet --help` need not load torch."""

import importlib
import importlib.util
import sys
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_REGISTRY = "pinet_timm.models.registry"


class _AfterTimm(MetaPathFinder):
    searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "timm" or self.searching:
            return None
        self.searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching = False
        run_timm = spec.loader.exec_module

        def run_and_register(module: ModuleType) -> None:
            run_timm(module)
            importlib.import_module(_REGISTRY)

        # The finder stays installed: libraries look timm's spec up without importing it.
        spec.loader.exec_module = run_and_register
        return spec


def register_with_timm() -> None:
    if "timm" in sys.modules:
        importlib.import_module(_REGISTRY)
    else:
        sys.meta_path.insert(0, _AfterTimm())
