"""A report in each of its formats."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from cbrun.records import SCHEMA_VERSION
from cbrun.report import tables
from cbrun.report.results import Entry, Results, gather
from cbrun.report.summary import overview
from cbrun.runfolder import Run
from cbrun.text import CONTROL, printable

TRIAL_COLUMNS = """
    attempt tries reward needs_review judge_timed_out tests_passed test_count terminal_status fault reason
    solve_seconds judge_seconds backend model cli_version reasoning_effort benchmark starter network config_hash
    case_id case_hash started_at dir
""".split()  # noqa: SIM905


def report(runs: Sequence[Run], format: str, *, home: Path = Path(), rows: str = "trials") -> str:
    if format == "html":
        from cbrun.report.page import page

        return page(runs, home)
    results = gather(runs)
    if format == "table":
        return tables.as_text(tables.long_form(results)) + "\n"
    if format == "md":
        return tables.as_markdown(tables.long_form(results, width=None)) + "\n"
    if format == "csv":
        return as_csv(map(_trial_row, results.entries) if rows == "trials" else overview(results)["agents"])
    return as_json(_document(results))


def as_json(value: Any) -> str:
    """JSON lets some control codes stand raw, and a terminal would act on them."""
    text = msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    return CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def as_csv(records: Iterable[dict[str, Any]]) -> str:
    """Nested keys are joined with dots. What is unknown is left empty."""
    rows = [_flat(record) for record in records]
    out = io.StringIO()
    writer = csv.DictWriter(out, list({name: None for row in rows for name in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def _document(results: Results) -> dict[str, Any]:
    """summary.json's shape, with the names under which the report groups each trial."""
    trials = [
        {
            **msgspec.structs.asdict(entry.trial),
            "agent": entry.agent,
            "case": entry.case,
            "run_id": entry.run.plan.run_id,
        }
        for entry in results.entries
    ]
    return {"schema_version": SCHEMA_VERSION, "aggregate": overview(results), "trials": trials}


def _trial_row(entry: Entry) -> dict[str, Any]:
    earlier = [cost for one in entry.earlier_tries if (cost := one.token_usage.cost_usd) is not None]
    return {
        "case": entry.case,
        "agent": entry.agent,
        "outcome": entry.status,
        **{name: getattr(entry.trial, name) for name in TRIAL_COLUMNS},
        **msgspec.structs.asdict(entry.trial.token_usage),
        "earlier_tries_cost_usd": sum(earlier) if earlier else None,
        "run_id": entry.run.plan.run_id,
    }


def _flat(record: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for name, value in record.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = _inert(value) if isinstance(value, str) else value
    return flat


def _inert(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@＝＋－＠")) or text.startswith(("\t", "\n")) else text
