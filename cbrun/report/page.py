"""One HTML page that needs no server and no network. Its data is JSON, which its script only ever shows as text."""

import base64
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from cbrun import __version__, files
from cbrun.render import render
from cbrun.report import tables
from cbrun.report.excerpts import embedded, excerpts
from cbrun.report.public import public_run
from cbrun.report.results import Entry, gather
from cbrun.report.summary import leaderboard
from cbrun.runfolder import Run
from cbrun.text import one_line

ASSETS = files.PACKAGE / "templates" / "report"


def write_page(runs: Sequence[Run], path: Path, *, public: bool = False) -> None:
    files.write_bytes(path, page([public_run(run) for run in runs] if public else runs, path.parent).encode())


def page(runs: Sequence[Run], home: Path) -> str:
    """`home` is the folder that the page's links start from."""
    results = gather(runs)
    board = leaderboard(results)
    entries = sorted(results.entries, key=lambda entry: (_urgency(entry), entry.case, entry.agent, entry.trial.attempt))
    agents = {row.label: index for index, row in enumerate(board)}
    starters = {entry.case: entry.trial.starter for entry in entries}
    cases = {name: index for index, name in enumerate(sorted(starters))}
    roots = {id(run): os.path.relpath(run.folder.resolve(), home.resolve()) for run in runs}
    extras = excerpts(entries)
    data = {
        "agents": [
            {
                "label": one_line(row.label, 200),
                "rate": row.pass_rate,
                "cost": row.cost_per_trial_usd,
                "lowerBound": row.token_usage.cost_lower_bound,
            }
            for row in board
        ],
        "cases": [one_line(name, 200) + "*" * starters[name] for name in cases],
        "trials": [
            {"agent": agents[entry.agent], "case": cases[entry.case], **_facts(entry, roots[id(entry.run)]), **extra}
            for entry, extra in zip(entries, extras, strict=True)
        ],
    }
    style, script = ((ASSETS / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    return render(
        "report/page.html.j2",
        title=", ".join(dict.fromkeys(run.folder.resolve().name for run in runs if not run.plan.public)),
        public=all(run.plan.public for run in runs),
        version=__version__,
        finished=max((entry.trial.finished_at or "" for entry in entries), default="")[:10],
        sizes={"agent": len(board), "case": len(cases), "trial": len(entries)},
        board=board,
        figures=tables.figures(board),
        notes=tables.notes(results, board),
        legend=tables.legend(results),
        tables=tables,
        text=one_line,
        data=embedded(data).decode(),
        style=style,
        script=script,
        hashed=lambda source: base64.b64encode(hashlib.sha256(source.encode()).digest()).decode(),
    )


def _urgency(entry: Entry) -> int:
    if entry.status == "passed" and entry.trial.needs_review:
        return 1
    return {"failed": 0, "infra_error": 2, "unscored": 3, "passed": 4, "not_run": 5}[entry.status]


def _facts(entry: Entry, root: str) -> dict[str, Any]:
    trial, usage = entry.trial, entry.trial.token_usage
    has_files = entry.folder and not entry.run.plan.public
    facts = {
        "attempt": trial.attempt,
        "status": entry.status,
        "mark": tables.cell([entry]),
        "reason": one_line(trial.reason, 400),
        "review": trial.needs_review or None,
        "timedOut": trial.judge_timed_out or None,
        "tries": trial.tries if trial.tries > 1 else None,
        "ending": trial.terminal_status,
        "tests": f"{trial.tests_passed or 0}/{trial.test_count}" if trial.test_count else None,
        "cost": None if usage.cost_usd is None else tables.dollars(usage.cost_usd, usage.partial),
        "tokens": [usage.input_tokens, usage.cached_input_tokens, usage.output_tokens] if usage.input_tokens else None,
        "seconds": {name: round(seconds, 1) for name, seconds in trial.phase_seconds.items()} or None,
        "href": quote(os.fsencode(f"{root}/{trial.dir}/".removeprefix("./"))) if has_files else None,
    }
    return {name: value for name, value in facts.items() if value is not None}
