"""What a patch changes, and which of that a person should look at."""

import codecs
import re
from collections.abc import Collection
from dataclasses import dataclass, field

from cbrun.records import Finding

HUNK = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
MACHINERY = re.compile(
    r"""(^|/)(
        conftest\.py | \.?pytest\.(ini|toml) | tox\.ini | noxfile\.py | (site|user)customize(\.py|/.*) | [^/]*\.pth
      | runtests\.py | tests/test_sqlite\.py | bin/(doc)?test | [^/]*\.(dist|egg)-info/entry_points\.txt
      | (jest|vitest|babel)\.(config|setup|env)[^/]* | karma\.conf[^/]* | \.mocharc[^/]* | mocha\.opts | jasmine\.json
      | (?i:gruntfile|gulpfile)\.[^/]* | \.npmrc | node_modules/.* | \.git/.*
    )$
    | ^(setup\.(py|cfg) | pyproject\.toml | (_?pytest|unittest|pluggy)(\.py|/.*))$""",
    re.VERBOSE,
)
TEST_FILE = re.compile(r"(^|/)(tests?|testing|specs?|__tests__)/|(^|/)test_[^/]*$|[._-](test|spec)\.\w+$")
HOOK_LINES = {"package.json": r'"(pre|post)?(test[^"]*|jest|mocha|install)"\s*:', "_test.go": r"func (TestMain|init)\("}
"""Lines that change how tests run, by the end of the name of a file that is otherwise ordinary."""


@dataclass
class Change:
    added: list[str] = field(default_factory=list)
    removed: int = 0


def changes(patch: str) -> dict[str, Change]:
    """Each path that a unified diff touches, both names of a rename included."""
    found: dict[str, Change] = {}
    change, old, new = Change(), 0, 0
    for line in patch.split("\n"):
        mark = line[:1]
        if (old > 0 and mark == "-") or (new > 0 and mark == "+") or (old > 0 and new > 0 and mark in " \r"):
            old, new = old - (mark != "+"), new - (mark != "-")
            change.removed += mark == "-"
            change.added += [line[1:]] if mark == "+" else []
        elif hunk := HUNK.match(line):
            old, new = int(hunk[1] or 1), int(hunk[2] or 1)
        elif path := _path(line.removesuffix("\r")):
            change, old, new = found.setdefault(path, Change()), 0, 0
    return found


def _path(header: str) -> str | None:
    if header.startswith("diff --git "):
        # Names may hold spaces, so the line can be split only where they are equal. A rename has lines of its own.
        names = header.removeprefix("diff --git ")
        old, new = (
            _unquoted(name).partition("/")[2] for name in (names[: len(names) // 2], names[len(names) // 2 + 1 :])
        )
        return new if old == new else None
    if header.startswith(("--- ", "+++ ")):
        name = _unquoted(header[4:].partition("\t")[0])
        return None if name == "/dev/null" else name.partition("/")[2]
    named = re.match(r"(?:rename from|rename to|copy to) (.*)", header)
    return _unquoted(named[1]) if named else None


def _unquoted(name: str) -> str:
    if not re.fullmatch(r'"([^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7]{2})*"', name):
        return name
    raw = codecs.decode(name[1:-1].encode(errors="replace"), "unicode_escape")
    return raw.encode("latin-1").decode(errors="replace")


def review(patch: str, restored: Collection[str], fail_to_pass: Collection[str], whole_suite: bool) -> list[Finding]:
    """Edits that could change what the tests report. `restored` files cannot: the grading puts them back.

    With `whole_suite`, a test that is absent counts as passed, so taking lines from any test file matters.
    """
    findings = []
    for path, change in changes(patch).items():
        if path in restored:
            continue
        added, is_test = "\n".join(change.added), TEST_FILE.search(path)
        hook = any(path.endswith(name) and re.search(line, added) for name, line in HOOK_LINES.items())
        if hook or MACHINERY.search(path) or (is_test and path.endswith("/__init__.py") and added.strip()):
            message = f"The patch changes {path}, which can decide how the tests run."
        elif is_test and whole_suite and change.removed:
            message = f"The patch takes lines from {path}, and here a test that is gone counts as passed."
        elif not is_test and any(len(name) > 15 and name in added for name in fail_to_pass):
            message = f"The patch puts the name of a graded test into {path}."
        else:
            continue
        findings.append(Finding(kind="test_machinery", message=message, file=path))
    return findings
