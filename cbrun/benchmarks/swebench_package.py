"""The official `swebench` package: each repository's test script and log parser."""

import importlib
import importlib.metadata
import importlib.util
import os
import sys
import threading
from functools import cache
from types import ModuleType

from cbrun.errors import InputError, missing_extra

VERSION = "4.1.0"
_importing = threading.Lock()


@cache
def harness(name: str) -> ModuleType:
    """One module of `swebench.harness`. "constants" is quick; the others take most of a second.

    The `__init__` files of the two packages are not run. They import a cloud client, and configure logging.
    """
    with _importing:
        for package in ("swebench", "swebench.harness"):
            if package not in sys.modules:
                if not (spec := importlib.util.find_spec(package)) or not spec.origin:
                    raise missing_extra("swebench", "SWE-bench")
                if (found := importlib.metadata.version("swebench")) != VERSION:
                    raise InputError(
                        f"cbrun grades with swebench {VERSION}, not {found}: pip install swebench=={VERSION}"
                    )
                sys.modules[package] = importlib.util.module_from_spec(spec)
        # The harness would load the nearest .env file, and so change the keys of a run that is under way.
        os.environ["PYTHON_DOTENV_DISABLED"] = "1"
        try:
            return importlib.import_module(f"swebench.harness.{name}")
        finally:
            del os.environ["PYTHON_DOTENV_DISABLED"]
