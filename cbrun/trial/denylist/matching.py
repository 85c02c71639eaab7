"""Whether an import names a banned thing, and whether that thing is the solution's own."""

import posixpath
import re
import sys
from pathlib import PurePosixPath

from cbrun.images.shims import normal_name
from cbrun.trial.denylist.imports import Use

VENDORED = {"vendor", "vendored", "_vendor", "third_party", "third-party", "thirdparty", "3rdparty", "external"}
VENDORED |= {"extern", "deps", "_deps", "node_modules", "site-packages", "dist-packages"}
MANIFESTS = {
    "package.json": ("specifier", rb'"name"\s*:\s*"([^"]+)"'),
    "go.mod": ("package", rb'(?m)^\s*module\s+"?([^\s"]+)'),
    "Cargo.toml": ("path", rb"""(?m)^\s*name\s*=\s*["']([^"']+)"""),
}


def needle(token: str) -> bytes:
    """Bytes that every file with a finding for the token holds."""
    return (token.strip("/") if "/" in token else max(re.split(r"[.:\\-]", token), key=len)).encode()


def path_root(token: str, language: str) -> str:
    """The first word of a token as a `::` name, or nothing. In Rust, a crate's plain name is one too."""
    root = token.removeprefix("::").partition("::")[0].replace("-", "_")
    return root if root.isidentifier() and ("::" in token or language == "rust") else ""


def matches(token: str, use: Use, language: str) -> bool:
    name = use.name
    if use.kind == "path":
        return bool(path_root(token, language)) and name.startswith(token.strip(":").replace("-", "_") + "::")
    if use.kind in ("module", "member"):
        before, found, after = f".{name}.".partition(f".{token}.")
        if use.kind == "member":  # `from a import b` is `import a.b` only if that completes the token.
            return bool(found) and not after and ("." in token or before.rpartition(".")[2] in VENDORED)
        return bool(found) and before[1:].partition(".")[0] not in sys.stdlib_module_names
    if use.kind in ("defines", "binds"):
        return False
    if token.endswith("/") or "\\" in token:
        return f"/{token}" in f"/{name}"
    # A path into a folder of copied libraries, such as ../node_modules/x, names what follows that folder.
    parts = name.split("/")
    name = "/".join(parts[max((at + 1 for at, part in enumerate(parts) if part in VENDORED), default=0) :])
    if use.kind == "specifier":
        return any(f"{form}/".startswith(f"{token}/") for form in (name, re.sub("^(node|npm):", "", name)))
    return name.startswith(token) and (name[len(token) :][:1] in ("", "/", ".") or not token[-1].isalnum())


class Workspace:
    """What the solution itself provides. Folders of copied libraries, and what an installer placed, are not its own."""

    def __init__(self) -> None:
        self.files: set[str] = set()
        self.folders: set[str] = set()
        self.packages: set[str] = set()
        """The names of its Python packages, wherever they are."""
        self.tails: set[str] = set()
        """Each way to name a C header: a/b/c.h, b/c.h and c.h."""
        self.installed: set[tuple[str, str]] = set()
        """A folder, and the normal name of a package that pip or npm put there."""
        self.projects: set[tuple[str, str, str]] = set()
        """From the manifests: the kind of import, the project's name and its folder."""

    def note(self, parts: list[str]) -> None:
        """Any regular file, even in a folder that the scan skips."""
        if len(parts) > 1 and parts[-2].endswith(".dist-info"):
            self.installed.add(("/".join(parts[:-2]), normal_name(parts[-2].partition("-")[0])))
        elif parts[-1] == "package.json" and "node_modules" in parts[-4:-2]:
            self.installed.add(("node_modules", normal_name("/".join(parts[:-1]).rpartition("node_modules/")[2])))

    def add(self, parts: list[str], language: str | None) -> None:
        if VENDORED.isdisjoint(parts[:-1]):
            self.files.add("/".join(parts))
            self.folders.update("/".join(parts[:end]) for end in range(len(parts)))
            if parts[-1] == "__init__.py":
                self.packages.update(parts[-2:-1])
            if language in ("c", "cpp"):
                self.tails.update("/".join(parts[start:]) for start in range(len(parts)))

    def add_manifest(self, parts: list[str], text: bytes) -> None:
        kind, pattern = MANIFESTS[parts[-1]]
        if VENDORED.isdisjoint(parts[:-1]):
            for name in re.findall(pattern, text):
                self.projects.add((kind, name.decode(errors="replace"), "/".join(parts[:-1])))

    def owns(self, file: str, use: Use, banned: set[str]) -> bool:
        """`banned` has the normal names of the upstream packages."""
        name = use.name
        if not VENDORED.isdisjoint(re.split(r"[./]", name)[:-1]) and name not in self.tails:
            return False
        if use.kind in ("module", "member"):
            top, _, below = name.partition(".")
            part_of_own = (
                bool(below)
                and top in self.packages
                and not any(f"{ban}-".startswith(f"{normal_name(top)}-") for ban in banned)
            )
            return not top or part_of_own or self._has_module(file, top, banned)
        if use.kind == "header":
            return name in self.tails or posixpath.normpath(f"{file}/../{name}") in self.files
        if use.kind == "specifier" and name.startswith("."):
            return True
        for kind, project, folder in self.projects:
            if kind == use.kind == "path" and name.startswith(project.replace("-", "_") + "::"):
                return True
            if kind != use.kind or not f"{name}/".startswith(f"{project}/"):
                continue
            if kind == "package" and (folder + name.removeprefix(project)).strip("/") in self.folders:
                return True
            if kind == "specifier" and ("node_modules", normal_name(project)) not in self.installed:
                return True
        return False

    def _has_module(self, file: str, top: str, banned: set[str]) -> bool:
        """Look where Python would: beside the file or above it, but never inside a package."""
        bases = [str(up) for up in PurePosixPath(file).parents if f"{up}/__init__.py" not in self.files]
        for root in {posixpath.normpath(f"{base}/{sub}") for base in bases for sub in ("", "src", "lib", "python")}:
            folder, path = "" if root == "." else root, posixpath.normpath(f"{root}/{top}")
            if normal_name(top) in banned and any((folder, name) in self.installed for name in banned):
                continue
            # A folder without __init__.py does not hide a standard module.
            loose = path in self.folders and top not in sys.stdlib_module_names
            if loose or not self.files.isdisjoint([f"{path}.py", f"{path}.pyx", f"{path}/__init__.py"]):
                return True
        return False
