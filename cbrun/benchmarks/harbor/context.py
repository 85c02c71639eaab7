"""A task's files, chosen as Docker and Harbor choose them, and its Dockerfile made to build behind a proxy."""

import posixpath
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from cbrun import files
from cbrun.bundle import NOTHING, Bundle, Entry
from cbrun.errors import InputError
from cbrun.render import render

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

WHOLE = ".cbrun-context"
"""A second copy of the context, without the files that the builder adds to its root."""
WHOLE_CONTEXT = re.compile(r"""(?<=[\s"])(?:\.?/|\.|(?:\.?/)?(\.?\*[^\s"]*+))(?=[\s"]+[\s,\\"]*[^\s\]"\\])""")


def instructions(dockerfile: str) -> Iterator[tuple[str, str]]:
    """Each instruction's keyword and text. Comments and here-documents have no keyword. The texts join to the whole."""
    escape = "`" if re.match(r"(#.*=.*\n)*?#\s*escape\s*=\s*`", dockerfile, re.IGNORECASE) else "\\"
    lines = iter(re.findall(r".*\n|.+", dockerfile))
    for line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            yield "", line
            continue
        parts = [line]
        while line.rstrip().endswith(escape) and (part := next(lines, "")):
            parts.append(part)
            line = part if part.strip() and not part.lstrip().startswith("#") else line
        text = "".join(parts)
        keyword = text.split()[0].upper()
        yield keyword, text
        # Quoted text is matched only to be passed over.
        markers = re.findall(r"""(?<!\S)\d*<<(-?)["']?([\w.-]+)["']?|"(?:[^"\\]|\\.)*"|'[^']*'""", text, re.DOTALL)
        for dash, end in markers if keyword in ("RUN", "COPY", "ADD") else ():
            while end and (line := next(lines, "")):
                yield "", line
                end = "" if line.rstrip("\n").lstrip("\t" if dash else "") == end else end


def with_trust(dockerfile: str) -> str:
    """Give each stage the host's CA bundle, and keep that file out of `COPY . …`."""

    def changed(keyword: str, text: str) -> str:
        if keyword == "FROM":
            return text.removesuffix("\n") + "\n" + render("trust.Dockerfile.j2")
        if keyword in ("COPY", "ADD") and "--from" not in text:
            return WHOLE_CONTEXT.sub(lambda match: f"{WHOLE}/{match[1] or ''}", text)
        return text

    return "".join(changed(keyword, text) for keyword, text in instructions(dockerfile))


def build_context(folder: Path, dockerfile: str, *, exact: bool) -> Bundle:
    """Docker applies `.dockerignore` only to a folder, and cbrun sends it an archive."""
    lists = [path for name in ("Dockerfile.dockerignore", ".dockerignore") if (path := folder / name).is_file()]
    rules = _docker_rules(lists[0]) if lists else []

    def ignored(path: str) -> bool:
        return next((not keep for keep, pattern in reversed(rules) if pattern.match(path)), False)

    # An exception can bring back a file from inside an ignored folder.
    prunable = not any(keep for keep, _ in rules)
    everything = Bundle.copy(folder, ".", lambda path: prunable and ignored(path), exact=exact)

    def load() -> list[Entry]:
        kept = [entry for entry in everything.entries if not ignored(entry.path)]
        second = [entry._replace(path=f"{WHOLE}/{entry.path}") for entry in kept if WHOLE in dockerfile]
        top = [Entry(WHOLE, None, 0o755)] if WHOLE in dockerfile else []
        return [*(entry for entry in kept if entry.path != ".dockerignore"), *top, *second]

    return Bundle(load)


def _docker_rules(path: Path) -> list[tuple[bool, re.Pattern[str]]]:
    """Unlike git's, Docker's patterns all start at the root, and a last slash means nothing."""
    wildcards = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    rules = []
    for line in files.read_text(path, 1 << 20).splitlines():
        if line.strip() and not line.startswith("#"):
            pattern = posixpath.normpath(line.strip().removeprefix("!").strip()).lstrip("/")
            tokens = re.findall(r"\*\*/?|\[[^\]]+\]|\\?.", pattern)
            parts = [wildcards.get(t) or (t if t[0] == "[" and t[1:] else re.escape(t[-1])) for t in tokens]
            try:
                rules.append((line.strip().startswith("!"), re.compile("".join(parts) + r"(/|\Z)", re.DOTALL)))
            except re.error:
                raise InputError(f'{path}: "{line}" is no valid pattern.') from None
    return rules


def upload(folder: Path, to: str, *, exact: bool) -> Bundle:
    """`tests/` or `solution/`, less what a `.harborignore` names. The deepest list that speaks of a path decides."""

    @cache
    def rules(parent: PurePosixPath) -> "GitIgnoreSpec | None":
        if not (path := folder / parent / ".harborignore").is_file():
            return None
        from pathspec import GitIgnoreSpec

        try:
            return GitIgnoreSpec.from_lines(files.read_text(path, 1 << 20).splitlines())
        except (ValueError, re.error) as error:
            raise InputError(f"{path}: {error}.") from None

    def skip(name: str) -> bool:
        path, slash = PurePosixPath(name), "/" * (folder / name).is_dir()
        lists = [(spec, f"{path.relative_to(parent)}{slash}") for parent in path.parents if (spec := rules(parent))]
        verdicts = [spec.check_file(inner).include for spec, inner in lists]
        return path.name == ".harborignore" or next((said for said in verdicts if said is not None), False)

    if not folder.is_dir():
        return NOTHING
    script = folder / {"/tests": "test.sh", "/solution": "solve.sh"}[to]
    if script.is_file():
        if skip(script.name):
            raise InputError(f"{folder / '.harborignore'} leaves out {script.name}, which the task needs.")
        # A fixture may hold CRLF on purpose, unless the script beside it shows that Windows saved the folder.
        exact = exact and not re.search(rb"\A\xef\xbb\xbf|\r\n", script.read_bytes())
    copied = Bundle.copy(folder, to, skip, exact=exact)

    def runnable(entry: Entry) -> Entry:
        has_shebang = isinstance(entry.content, bytes) and entry.content.startswith(b"#!")
        is_script = has_shebang or f"/{entry.path}" == f"{to}/{script.name}"
        return entry._replace(mode=entry.mode | 0o755) if is_script else entry

    return Bundle(lambda: [runnable(entry) for entry in copied.entries])
