"""Run folders made up without Docker, for the reports' tests and for timing them.

python tests/synthetic.py OUT_DIR [TRIALS] [LOG_MB]
"""

import io
import json
import random
import sys
import tarfile
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cbrun.records import Counts, FinalReport, HostVisit, TestResult, TokenUsage, TrialRecord
from cbrun.runfolder import Cell, Plan, read_run, try_name

OUTCOMES = {"1": "passed", "0": "failed", "E": "infra_error", "N": "not_run"}


def trial(case="case1", label="mine", result="1", *, cost=None, **fields):
    """`result` is 1 or 0, E for an infra_error, or N for a trial that has not run."""
    ran = {
        "reward": None if result == "E" else float(result == "1"),
        "outcome": OUTCOMES[result],
        "reason": {"1": "All tests passed.", "0": "A test failed."}.get(result, "The provider was down."),
        "terminal_status": "error" if result == "E" else "completed",
        "started_at": "2026-01-01T10:00:00Z",
        "finished_at": "2026-01-01T10:05:00Z",
        "token_usage": TokenUsage() if cost is None else TokenUsage(input_tokens=1000, output_tokens=50, cost_usd=cost),
    }
    names = {"case_id": case, "backend": label, "label": label, "config_hash": f"{label}-hash", "case_hash": "v1"}
    return TrialRecord(**{**names, "cbrun_version": "0", **({} if result == "N" else ran), **fields})


def grid(**agents):
    """`grid(a="1 0 11E")` gives the agent `a` three cases, the last with three attempts."""
    return [
        trial(f"case{number}", label, result, attempt=attempt)
        for label, cases in agents.items()
        for number, results in enumerate(cases.split(), 1)
        for attempt, result in enumerate(results, 1)
    ]


def write_run(folder, records, contents=lambda record: {}, **plan):
    """`contents` gives the other files of a record's folder, by name."""
    cells = {}
    for record in records:
        key = (record.case_id, record.case_hash, record.config_hash)
        blank = trial(record.case_id, record.label, "N", case_hash=record.case_hash, config_hash=record.config_hash)
        blank = replace(blank, dir=f"c{len(cells)} #?/agent", starter=record.starter)
        cell = cells.get(key) or Cell(blank=blank, attempts=1)
        cells[key] = replace(cell, attempts=max(cell.attempts, record.attempt))
        if record.started_at:
            record = replace(record, dir=f"{cell.blank.dir}/{try_name(record.attempt, record.tries)}")
            for name, content in {"trial.json": record, **contents(record)}.items():
                path = folder / record.dir / name
                path.parent.mkdir(parents=True, exist_ok=True)
                content = content.encode() if isinstance(content, str) else content
                path.write_bytes(content if isinstance(content, bytes) else msgspec.json.encode(content))
    folder.mkdir(parents=True, exist_ok=True)
    plan = Plan(**{"run_id": folder.name, "cells": tuple(cells.values()), **plan})
    (folder / "run.json").write_bytes(msgspec.json.encode(plan))
    return read_run(folder)


def archive(contents):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:gz", compresslevel=1) as tar:
        for name, data in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return out.getvalue()


def codex_log(turns, command="python3 -m pytest -q", output="3 passed\n", message="Done."):
    events = []
    for number in range(turns):
        item = {"id": f"item_{number}", "type": "command_execution", "command": f"{command} # {number}"}
        events.append({"type": "item.started", "item": item})
        events.append({"type": "item.completed", "item": {**item, "aggregated_output": output, "exit_code": 0}})
    events.append({"type": "item.completed", "item": {"id": "last", "type": "agent_message", "text": message}})
    return "".join(json.dumps(event) + "\n" for event in events)


def final_report(tests):
    return FinalReport(reward=0, reason="A test failed.", final=Counts.of(tests), tests=tuple(tests))


@cache
def _usual_files(failures):
    tests = [
        TestResult(id=f"tests/F01.py::test_{n}", status="failed", message="assert 1 == 2\n" * 20)
        if n < failures
        else TestResult(id=f"tests/F01.py::test_{n}", status="passed")
        for n in range(40)
    ]
    return {
        "agent.log": codex_log(20, output="collected 3 items\n" * 10),
        "final_report.json": msgspec.json.encode(final_report(tests)),
        "workspace.tar.gz": archive({f"src/module{n}.py": b"x = 1\n" * 200 for n in range(60)}),
    }


def large_run(folder, trials=10_000, log_mb=0):
    """Four agents with five attempts at each case. `log_mb` is the size of the log of the page's first trial."""
    draw, records = random.Random(0), []
    for index in range(trials):
        case, agent, attempt = index // 20, index // 5 % 4, index % 5 + 1
        passes = index > 0 and draw.random() < random.Random(case).random() * (0.7 + agent / 4)
        result = "E" if index and draw.random() < 0.02 else "01"[passes]
        failures = 0 if passes else draw.randint(1, 9)
        facts = {
            "attempt": attempt,
            "transcript": "codex",
            "solve_seconds": 300.0,
            "phase_seconds": {"images": 0.1, "solve": 300.0, "save": 0.3, "judge": 2.0},
            "hosts": (HostVisit(host="blocked.example", port=443, count=2, refused="blocked"),) * (index % 7 == 0),
            **({} if result == "E" else {"test_count": 40, "tests_passed": 40 - failures}),
        }
        records.append(trial(f"case{case:04}", f"made-up-{agent}", result, cost=draw.random() * (agent + 1), **facts))
    run = write_run(folder, records, lambda record: _usual_files(40 - (record.tests_passed or 40)))
    megabyte = (codex_log(1, output="x" * 800) * 1100).encode()[: 1 << 20].rpartition(b"\n")[0].ljust((1 << 20) - 1)
    with (folder / run.trials[0].dir / "agent.log").open("ab") as log:
        log.writelines([megabyte + b"\n"] * log_mb)
    return run


if __name__ == "__main__":
    large_run(Path(sys.argv[1]), *map(int, sys.argv[2:]))
