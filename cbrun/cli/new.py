"""Write a small, sound case to start from.

examples:
  cbrun new case100
  cbrun new my-parser --cases-root ~/cases
"""

import logging
import os
import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from cbrun.errors import InputError

log = logging.getLogger(__name__)


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the case's id, which is its folder's name")
    parser.add_argument(
        "--cases-root", metavar="DIR", help="where to put it (default: CBRUN_CASES_ROOT, else ./benchmark/cases)"
    )


def main(args: Namespace) -> int:
    from cbrun.bundle import Bundle
    from cbrun.files import PACKAGE
    from cbrun.render import words

    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", args.id, re.ASCII):
        raise InputError(f'"{args.id}" cannot be an id. Start with a letter or digit, and use only those and . _ -')
    root = Path(args.cases_root or os.environ.get("CBRUN_CASES_ROOT") or "benchmark/cases").expanduser()
    case = root / args.id
    try:
        root.mkdir(parents=True, exist_ok=True)
        case.mkdir()
        Bundle.copy(PACKAGE / "templates/new-case", ".").write_to(case)
    except OSError as error:
        advice = "Choose another id" if case.exists() else "Choose another --cases-root"
        raise InputError(f"{error.filename}: cannot be created: {error.strerror}. {advice}.") from None
    print(case)
    if not args.cases_root and not os.environ.get("CBRUN_CASES_ROOT"):
        log.info("In this folder, cbrun takes its cases from %s instead of the starters.", root)
    check = words(["cbrun", "check", "--cases-root", str(root), "--case", args.id])
    log.info("Make it yours (see docs/writing-cases.md), and prove it after each change:\n  %s", check)
    return 0
