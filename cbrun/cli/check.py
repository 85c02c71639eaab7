"""Prove that cases are sound, before money is spent on them.

examples:
  cbrun check --case case010
  cbrun check --all --cases-root ~/cases
  cbrun check --suite nightly.yaml --proven-only
"""

import logging
from argparse import ArgumentParser, Namespace
from collections import Counter

from cbrun.cli import options
from cbrun.errors import InputError
from cbrun.text import count, one_line

log = logging.getLogger(__name__)

REMARKS = {
    "defect": "with a proven defect",
    "inferred defect": "with an inferred defect",
    "weak test": "with a weak test",
    "error": "that could not be checked",
}


def configure(parser: ArgumentParser) -> None:
    options.add_source_options(parser)
    options.add_judge_options(parser)
    parser.add_argument(
        "--proven-only",
        action="store_true",
        help="exit 1 only for a defect that is proven to spoil verdicts; still show the others",
    )


def main(args: Namespace) -> int:
    from cbrun import benchmarks, docker, interrupts
    from cbrun.case import BrokenCase
    from cbrun.runs.check import check_case
    from cbrun.runs.lineup import rules_of

    request = options.request_from(args)
    options.require_cases(request)
    source = request.source()
    cases = benchmarks.load(source)
    for case in cases:
        if isinstance(case, BrokenCase) and case.id in source.ids:
            raise InputError(case.reason)
    docker.engine()
    log.info("Checking %s from %s", count(len(cases), "case"), source.location)
    totals: Counter[str] = Counter()
    for case in cases:
        print(one_line(case.id), flush=True)
        with interrupts.deferred():
            results = check_case(case, source, rules_of(request))
        widths = max(len(result.status) for result in results), max(len(result.check) for result in results)
        for result in results:
            print(f"  {result.status:<{widths[0]}}  {result.check:<{widths[1]}}  {one_line(result.message, 4000)}")
        totals.update({result.status for result in results})
    found = [f"{totals[status]} {words}" for status, words in REMARKS.items() if totals[status]]
    print(f"{count(len(cases), 'case')}: {', '.join(found) or 'no defect found'}.")
    return int(any(totals[status] for status in (("defect", "error") if args.proven_only else REMARKS)))
