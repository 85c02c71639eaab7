"""Runs as `python3 -c`. It reads the gateway's modules from standard input, so no image has to hold them.

Arguments: the slots' folder, "desktop" or "native", and MODULE:SIZE for each module.
"""

import sys
from types import ModuleType

for name, size in (argument.split(":") for argument in sys.argv[3:]):
    module = sys.modules[f"cbrun.trial.gateway.{name}"] = ModuleType(f"cbrun.trial.gateway.{name}")
    exec(compile(sys.stdin.buffer.read(int(size)), f"{name}.py", "exec"), vars(module))
sys.modules["cbrun.trial.gateway.proxy"].main(*sys.argv[1:3])
