"""Installs a package with a Python of its own. conda-forge's brings its libraries, so it runs in any glibc image."""

import asyncio
import json
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import rattler

LAUNCHER = '''#!{python} -I
"""Runs a script with this toolkit's Python, which ignores the task's PYTHONPATH and never gets on its PATH."""
import importlib.metadata, os, runpy, sys

if sys.argv[1:] == ["--version"]:
    print(importlib.metadata.version({package!r}))
else:
    del sys.argv[0]
    sys.path.append(os.path.dirname(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
'''

request = json.loads(Path(sys.argv[1]).read_text())
folder = Path(request["folder"])
prefix, python = folder / "python", folder / "python/bin/python"
machine, subdir = {"amd64": ("x86_64", "linux-64"), "arm64": ("aarch64", "linux-aarch64")}[request["arch"]]
site = prefix / f"lib/python{request['python']}/site-packages"


async def install_python(cache: Path) -> None:
    glibc = rattler.GenericVirtualPackage(
        rattler.PackageName("__glibc"), rattler.Version("2.28"), rattler.BuildString("0")
    )
    records = await rattler.solve(
        ["conda-forge"],
        [f"python {request['python']}.*"],
        gateway=rattler.Gateway(cache_dir=cache),
        platforms=[subdir, "noarch"],
        virtual_packages=[glibc],
    )
    await rattler.install(records, prefix, cache_dir=cache, platform=rattler.Platform(subdir), show_progress=False)


with tempfile.TemporaryDirectory() as scratch:
    asyncio.run(install_python(Path(scratch)))
packages = [f"{request['package']}=={request['version']}"]
packages += [extra.replace("{version}", request["version"]) for extra in request["extra_packages"]]
target = [f"--target={site}", f"--python-version={request['python']}", f"--python-platform={machine}-manylinux_2_28"]
excludes = Path(sys.argv[1]).with_name("left-out.txt")
excludes.write_text("\n".join(request["left_out"]))
subprocess.run(
    ["uv", "pip", "install", "--quiet", "--no-cache", f"--excludes={excludes}", *target, *packages], check=True
)
for unused in ("include", "share/man", "share/doc", "conda-meta"):
    shutil.rmtree(prefix / unused, ignore_errors=True)
if platform.machine() == machine:
    # The folder is read-only in a trial, so Python would compile every module at every start. A copy resets file times.
    compile_all = ["-m", "compileall", "-qq", "-f", "-j0", "--invalidation-mode=unchecked-hash"]
    subprocess.run([python, *compile_all, site.parent], check=False)

launcher = folder / "bin" / request["command"]
launcher.parent.mkdir()
launcher.write_text(LAUNCHER.format(python=python, package=request["package"]))
launcher.chmod(0o755)
