"""Looks into the image that an agent gets, for hidden files and for the product that it is to build."""

import hashlib
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from cbrun.benchmarks.codingbench.cases import hidden_files
from cbrun.benchmarks.codingbench.environment import banned_packages
from cbrun.benchmarks.codingbench.folder import CaseFolder
from cbrun.bundle import Bundle
from cbrun.case import TOOLS, Case, Command, Evidence, Grading, Step
from cbrun.errors import InfraError
from cbrun.records import FinalReport
from cbrun.render import render
from cbrun.runs.completeness import is_test_code, sources
from cbrun.trial.job import Rules
from cbrun.trial.standalone import judge_workspace

TELLING_BYTES = 64
"""A shorter file may equal another by chance."""
MAX_FILES = 5000


class Audit(NamedTuple):
    leaks: list[str]
    installed: list[str]
    doubts: list[str]
    """What may be either, or harmless: hidden data can be public too, and a program can share a package's name."""
    provided: set[str]
    """Those of the tests' Python imports that the environment satisfies."""


class Known(NamedTuple):
    kind: str
    """One of test, reference and data."""
    name: str
    size: int


def audit(case: Case, folder: CaseFolder, imported: Collection[str], empty: Path, out: Path, rules: Rules) -> Audit:
    """`imported` holds the top-level Python modules that the hidden tests use."""
    code = sources(Bundle.copy(folder.final.code, "code"), "code") if folder.final.code else {}
    known, denylist = _known(folder, code), folder.denylist
    ecosystem = denylist.ecosystem.strip().lower() if denylist else ""
    python = ecosystem in ("", "pip", "conda")
    accepted = {each.import_root for each in denylist.runtime_equivalents} if denylist else set()
    packages = [name for name in banned_packages(folder) if name not in accepted]
    product = {re.sub(r"^src/|(/__init__)?\.py$", "", name) for name in code} & set(imported)
    product |= set(denylist.import_ban) - accepted if denylist and python else set()
    named = re.findall(r"""[\w./-]*python[\d.]*(?=["']?\s)""", folder.final.manifest.test_command)
    script = render(
        "codingbench/audit.sh.j2",
        tools=TOOLS,
        sizes=sorted({file.size for file in known.values()}),
        pythons=dict.fromkeys([*named, "python3"]),
        modules=sorted(name for name in {*imported, *product} if name.isidentifier()),
        distributions=packages if python else [],
        packages=packages if ecosystem in ("", "npm") else [],
        programs=[] if ecosystem in ("pip", "conda", "npm") else packages,
    )
    # A grading without hidden files runs in the agent's image, as it is.
    grading = Grading(read=_lines, commands=(Command(name="audit.sh", script=script),))
    report = judge_workspace(replace(case, steps=(Step(prompt=None, grading=grading),)), empty, out, rules)
    lines = [line.split(maxsplit=2) for line in report.details.get("lines", ())]
    if lines[-1:] != [["done"]]:
        raise InfraError(f"The image could not be searched: {report.reason}")

    found, copied = Audit([], [], [], set()), dict[Known, str]()
    for kind, name, place in (line for line in lines if len(line) == 3):
        if kind == "file" and (file := known.get(name)):
            copied[file] = f"{place} is a copy of {file.name}"
        elif kind == "standard" or (kind == "module" and name not in product):
            found.provided.add(name)
        elif kind in ("module", "package", "program"):
            (found.doubts if kind == "program" else found.installed).append(f"{name} is installed in {place}")
    # A reference may well hold a file of boilerplate or of a library. Half of it is the product.
    most = 2 * sum(file.size for file in copied if file.kind == "reference") >= sum(map(len, code.values()))
    for file, said in copied.items():
        lists = {"test": found.leaks, "data": found.doubts, "reference": found.installed if most else []}
        lists[file.kind].append(said)
    return found


def _known(folder: CaseFolder, code: dict[str, bytes]) -> dict[str, Known]:
    """The files that the image should not have, by their sha256. Data comes last, since there may be no end of it."""
    listed = [("reference", f"the reference's {name}", content) for name, content in code.items()]
    for milestone in (*folder.steps, folder.final):
        for entry in hidden_files(folder, milestone).entries:
            name = entry.path.removeprefix("tests/final/")
            if isinstance(entry.content, bytes):
                kind = "test" if is_test_code(name, milestone) else "data"
                listed.append((kind, str((milestone.folder / name).relative_to(folder.path)), entry.content))
    telling = sorted((each for each in listed if len(each[2]) >= TELLING_BYTES), key=lambda each: each[0] == "data")
    return {hashlib.sha256(text).hexdigest(): Known(kind, name, len(text)) for kind, name, text in telling[:MAX_FILES]}


def _lines(evidence: Evidence) -> FinalReport:
    lines = evidence.output.read_text(errors="replace").splitlines()
    return FinalReport(reward=0, reason=f"The search exited with {evidence.exit_code}.", details={"lines": lines})
