"""Report on one or more runs, finished or still going.

examples:
  cbrun report benchmark/output/cbrun
  cbrun report runs/monday runs/tuesday --format md
  cbrun report runs/monday --public -o results.html
"""

import argparse
import logging
import sys
from pathlib import Path

FORMATS = ("table", "md", "csv", "json", "html")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="*", type=Path, metavar="RUN_DIR", help="a folder that was a run's --out")
    parser.add_argument("--suite", type=Path, metavar="FILE", help="report on the folder that this suite runs into")
    parser.add_argument("--format", choices=FORMATS, help="default: by the ending of -o, else table")
    parser.add_argument("--public", action="store_true", help="keep hidden tests' names and text out")
    parser.add_argument("--rows", choices=("trials", "agents"), help="what a row of CSV is (default: trials)")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="write here, not to standard output")


def main(args: argparse.Namespace) -> int:
    from cbrun import files
    from cbrun.errors import InputError
    from cbrun.report.formats import report
    from cbrun.report.public import public_run
    from cbrun.report.results import gather
    from cbrun.runfolder import PLAN, RECORD, REPORT, read_run

    output: Path | None = args.output
    ending = output.suffix.lower().removeprefix(".") if output else ""
    format = args.format or (ending if ending in FORMATS else "table")
    if args.rows and format != "csv":
        raise InputError("--rows is for --format csv.")
    folders: list[Path] = args.runs
    if args.suite:
        from cbrun.runs.request import read_suite

        folders = [*folders, read_suite(args.suite).out_folder]
    if not folders:
        raise InputError("name a run's folder, as in `cbrun report benchmark/output/cbrun`, or give --suite.")
    runs = [read_run(folder) for folder in folders]
    if output and output.name in (PLAN, RECORD, REPORT, "summary.json") and output.exists():
        raise InputError(f"{output} is one of a run's own records. Give -o another name.")
    runs = [public_run(run) for run in runs] if args.public else runs
    if format == "csv":  # The one format with no place for them.
        for note in gather(runs).notes:
            logging.getLogger(__name__).warning("%s", note)
    data = report(runs, format, home=output.parent if output else Path(), rows=args.rows or "trials").encode()
    if output is None:
        sys.stdout.buffer.write(data)
        return 0
    try:
        if output.exists() and not output.is_file():
            output.write_bytes(data)  # A device or a pipe must not be replaced.
        else:
            files.write_bytes(output.resolve(), data)
    except OSError as error:
        raise InputError(f"{output}: cannot be written: {error.strerror}.") from None
    return 0
