"""The layer of an `:agent` image that turns down installs of a denylist's packages. See docs/denylist.md."""

import hashlib
import re

from cbrun.bundle import NOTHING, Bundle
from cbrun.case import Denylist
from cbrun.render import render

HOME = "/opt/cbrun-shims"
LOG = "/cbrun/denylist.log"
"""One line for each refusal."""
FILES = ("check.sh", "hook.py", "install.sh", "names.awk", "shim.sh")


def normal_name(requirement: str) -> str:
    """A package's name without extras, version or URL, in lower case, with `-` for punctuation."""
    name = re.split(r"(?<=.)[\[@<>=!~;\s]", requirement.strip().lower())[0]
    return re.sub(r"[^a-z0-9]+", "-", name).strip("-")


def shim_layer(denylist: Denylist) -> tuple[str, Bundle]:
    """Dockerfile lines that run as root, and their part of the build context. It names no banned package."""
    names = {normal_name(name) for name in denylist.install_ban} - {""}
    if not names:
        return "", NOTHING
    files = {f"cbrun-shims/{name}": render(f"shims/{name}.j2", home=HOME, log=LOG) for name in FILES}
    files["cbrun-shims/hashes"] = "".join(sorted(f"{hashlib.sha256(name.encode()).hexdigest()}\n" for name in names))
    return render("shims.Dockerfile.j2", home=HOME), Bundle.of(files)
