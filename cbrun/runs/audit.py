"""Looks into the image that an agent gets, for hidden files and for the product that it is to build."""

import hashlib
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath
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
from cbrun.runs.completeness import sources
from cbrun.trial.job import Rules
from cbrun.trial.standalone import judge_workspace

TELLING_BYTES = 64
"""A shorter source file may equal another by chance."""


class Audit(NamedTuple):
    leaks: list[str]
    installed: list[str]
    provided: set[str]
    """Those of the tests' Python imports that the environment satisfies."""


def audit(case: Case, folder: CaseFolder, imported: Collection[str], empty: Path, out: Path, rules: Rules) -> Audit:
    """`imported` holds the top-level Python modules that the hidden tests use."""
    milestones = (*folder.steps, folder.final)
    tests = {
        m.folder / p: text for m in milestones for p, text in sources(hidden_files(folder, m), "tests/final").items()
    }
    code = {
        m.code / p: text for m in milestones if m.code for p, text in sources(Bundle.copy(m.code, "c"), "c").items()
    }
    known = {hashlib.sha256(t).hexdigest(): (p, len(t)) for p, t in (code | tests).items() if len(t) >= TELLING_BYTES}

    denylist, packages = folder.denylist, banned_packages(folder)
    accepted = {each.import_root for each in denylist.runtime_equivalents} if denylist else set()
    banned = {name for name in denylist.import_ban if name.isidentifier()} - accepted if denylist else set()
    tops = {
        re.sub(r"^src/|(/__init__)?\.py$", "", str(p.relative_to(m.code)))
        for m in milestones
        for p in code
        if m.code and p.is_relative_to(m.code)
    }
    product = banned | (tops & set(imported))
    ecosystem = denylist.ecosystem.strip().lower() if denylist else ""
    named = re.findall(r"""[\w./-]*python[\d.]*(?=["']?\s)""", folder.final.manifest.test_command)
    script = render(
        "codingbench/audit.sh.j2",
        tools=TOOLS,
        sizes=sorted({size for _, size in known.values()}),
        pythons=dict.fromkeys([*named, "python3"]),
        modules=sorted(name for name in {*imported, *banned} if name.isidentifier()),
        packages=[name for name in packages if name not in accepted],
        programs=[] if ecosystem in ("pip", "conda", "npm") else [name for name in packages if name not in accepted],
    )
    # A grading without hidden files runs in the agent's image, as it is.
    grading = Grading(read=_lines, commands=(Command(name="audit.sh", script=script),))
    report = judge_workspace(replace(case, steps=(Step(prompt=None, grading=grading),)), empty, out, rules)
    lines = [line.split(maxsplit=2) for line in report.details.get("lines", ())]
    if not lines or lines[-1][0] != "done":
        raise InfraError(f"The image could not be searched: {report.reason} See {out / 'judge.log'}.")

    leaks, installed, provided = [], {}, set[str]()
    for kind, name, place in (line for line in lines if len(line) == 3):
        if kind == "file" and name in known:
            original = known[name][0]
            if original in tests:
                leaks.append(f"{place} is a copy of {original.relative_to(folder.path)}")
            else:
                installed.setdefault("code", f"{place} is a copy of {original.relative_to(folder.path)}")
        elif kind in ("module", "standard") and not (kind == "module" and name in product):
            provided.add(name)
        elif kind in ("module", "package", "program") or (kind == "npm" and ecosystem not in ("pip", "conda")):
            installed.setdefault(name, f"{name} is installed in {PurePosixPath(place)}")
    return Audit(leaks, list(installed.values()), provided)


def _lines(evidence: Evidence) -> FinalReport:
    lines = evidence.output.read_text(errors="replace").splitlines()
    return FinalReport(reward=0, reason=f"The search exited with {evidence.exit_code}.", details={"lines": lines})
