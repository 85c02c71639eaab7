"""List the cases, and say what is wrong with any that cannot be read.

examples:
  cbrun list
  cbrun list --cases-root ~/cases
  cbrun list --benchmark harbor --dataset ./tasks
"""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from cbrun.cli import options
from cbrun.errors import InputError
from cbrun.text import count, one_line

if TYPE_CHECKING:
    from cbrun.case import Source

log = logging.getLogger(__name__)


def configure(parser: ArgumentParser) -> None:
    options.add_source_options(parser)


def main(args: Namespace) -> int:
    from cbrun import benchmarks

    source = options.source_from(args)
    if source.benchmark == "codingbench":
        from cbrun.benchmarks.codingbench.folder import discover

        root = Path(source.location)
        rows = [_describe(root / name) for name in benchmarks.select(discover(root), source)]
    else:
        rows = _load(source)
    log.info("%s in %s", count(len(rows), "case"), source.location)
    # Not tabulate: importing it would take longer than all the rest of this command.
    table = [[one_line(cell, 1000) for cell in row] for row in [("case", "language", "steps", "reference", ""), *rows]]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
    return 0


def _describe(path: Path) -> tuple[str, ...]:
    from cbrun.benchmarks.codingbench.folder import read_case

    try:
        case = read_case(path)
    except InputError as error:
        return path.name, "-", "-", "-", f"broken: {error}"
    note = "starter" if case.starter else ""
    return path.name, case.language, str(len(case.steps) or 1), "yes" if case.final.code else "no", note


def _load(source: "Source") -> list[tuple[str, ...]]:
    from cbrun import benchmarks
    from cbrun.case import BrokenCase

    return [
        (case.id, "-", "-", "-", f"broken: {case.reason}")
        if isinstance(case, BrokenCase)
        else (
            case.id,
            case.tags.get("language", "-"),
            str(len(case.steps)),
            "yes" if all(step.reference for step in case.steps) else "no",
            "",
        )
        for case in benchmarks.load(source)
    ]
