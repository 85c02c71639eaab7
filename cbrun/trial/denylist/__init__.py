"""The scan of a saved workspace for banned imports. docs/denylist.md has the rules."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from cbrun.case import Denylist
from cbrun.images.shims import normal_name
from cbrun.records import Finding
from cbrun.render import render
from cbrun.text import one_line

SKIPPED = {".git", ".venv", "venv", "__pycache__", "node_modules", ".pytest_cache", ".mypy_cache", "dist", "build"}
SKIPPED |= {".tox", "site-packages"}
MAX_SOURCE_BYTES = 4 << 20
"""A syntax tree takes up to a hundred times its source."""
MAX_FINDINGS = 200
BLOCK = 1 << 18


def scan(archive: Path, denylist: Denylist) -> list[Finding]:
    """A finding is proof, unless it is about a file too large to parse."""
    tokens = [token for token in map(str.strip, denylist.import_ban) if re.search(r"\w", token)]
    if not tokens:
        return []
    from isal import igzip

    from cbrun.trial.denylist.matching import needle

    with igzip.open(archive) as stream:
        if not _holds(stream, set(map(needle, tokens))):
            return []
    with igzip.open(archive) as stream:
        found = set(_findings(stream, tokens, {normal_name(name) for name in (*tokens, *denylist.install_ban)}))
    return sorted(found, key=lambda f: (not f.proof, f.file, f.line or 0, f.message))[:MAX_FINDINGS]


def fix_request(findings: Iterable[Finding]) -> str:
    """The message that sends the agent back to work."""
    places = [f"{one_line(f.file or '')}:{f.line}: {f.message}" for f in findings if f.proof]
    return render("prompts/denylist_fix.md.j2", places=places)


def install_warnings(log: bytes) -> tuple[str, ...]:
    """From the shims' log. The agent can write to that file, so only well-formed lines count."""
    refusals = dict.fromkeys(re.findall(r"(?m)^([a-z]{1,12}) ([a-z0-9-]{1,200})$", log.decode("ascii", "replace")))
    return tuple(f"{tool} refused to install {name}, which is on the denylist." for tool, name in refusals)[:50]


def _holds(stream: Any, needles: set[bytes]) -> bool:
    data, overlap = b"", max(map(len, needles))
    while block := stream.read(BLOCK):
        data = data[-overlap:] + block
        if any(each in data for each in needles):
            return True
    return False


def _files(stream: Any) -> Iterator[tuple[list[str], IO[bytes], int]]:
    """Regular files only: a link is never followed."""
    import tarfile

    with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 15, errors="replace") as archive:
        while member := archive.next():
            archive.members.clear()  # pyright: ignore[reportAttributeAccessIssue]
            parts = [part for part in member.name.split("/") if part not in ("", ".")]
            if member.isreg() and parts and (content := archive.extractfile(member)):
                yield parts, content, member.size


def _findings(stream: Any, tokens: list[str], banned: set[str]) -> Iterator[Finding]:
    from cbrun.trial.denylist.imports import SUFFIXES, Use, uses
    from cbrun.trial.denylist.matching import MANIFESTS, VENDORED, Workspace, matches, needle, path_root

    workspace, needles = Workspace(), set(map(needle, tokens))
    suspects: list[tuple[str, str, Use, bool]] = []
    defined: set[str] = set()
    for parts, content, size in _files(stream):
        workspace.note(parts)
        if not SKIPPED.isdisjoint(parts[:-1]):
            continue
        file, language, source = "/".join(parts), SUFFIXES.get(parts[-1].rpartition(".")[2].lower()), b""
        if parts[-1] in MANIFESTS:
            workspace.add_manifest(parts, content.read(BLOCK))
        if "." not in parts[-1]:
            script = re.match(rb"#![^\n]*(python|node)", source := content.read(200))
            language = {b"python": "python", b"node": "javascript"}[script[1]] if script else None
        if not language:
            continue
        workspace.add(parts, language)
        if size > MAX_SOURCE_BYTES:
            if _holds(content, needles):
                message = f"holds a word of the denylist, and is too large to parse (over {MAX_SOURCE_BYTES >> 20} MB)"
                yield Finding(kind="denylist", message=message, file=file)
            continue
        source += content.read()
        if not any(each in source for each in needles):
            continue
        found = list(uses(language, source, {path_root(token, language) for token in tokens} - {""}))
        local = {use.name for use in found if use.kind in ("defines", "binds")}
        for use in found:
            if use.kind == "defines" and VENDORED.isdisjoint(parts):
                defined.add(use.name)
            if use.kind == "path" and use.name.partition("::")[0] in local:
                continue
            # In Rust, another file's definition is in scope only through a glob import.
            shares = use.kind == "path" and (language == "cpp" or b"::*" in source)
            suspects += [(file, token, use, shares) for token in tokens if matches(token, use, language)][:1]
    for file, token, use, shares in suspects:
        if not (shares and use.name.partition("::")[0] in defined) and not workspace.owns(file, use, banned):
            verb = {"path": "uses", "header": "includes"}.get(use.kind, "imports")
            message = f'{verb} "{one_line(use.name.removesuffix("::"), 120)}", and "{token}" is on the denylist'
            yield Finding(kind="denylist", message=message, proof=True, file=file, line=use.line)
