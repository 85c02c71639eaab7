"""Write a case or a run in another format. Nothing is overwritten.

examples:
  cbrun export harbor --case case010 --out tasks/case010
  cbrun export predictions benchmark/output/cbrun --out predictions.jsonl
  cbrun export openhands benchmark/output/cbrun --out output.jsonl
  cbrun export atif benchmark/output/cbrun --out trajectories
  cbrun export public benchmark/output/cbrun --out shareable
"""

from argparse import ArgumentParser, Namespace
from importlib import import_module
from pathlib import Path

from cbrun.cli import options
from cbrun.errors import InputError, suggest

FORMATS = ("harbor", "predictions", "openhands", "atif", "public")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("format", help=", ".join(FORMATS))
    parser.add_argument("run", nargs="?", type=Path, metavar="RUN_DIR", help="for every format but harbor")
    parser.add_argument("--out", dest="target", required=True, type=Path, metavar="PATH", help="what to write")
    parser.add_argument(
        "--with-ca-bundle",
        action="store_true",
        help="harbor: let the task's builds trust this machine's certificates, as behind a proxy that inspects TLS",
    )
    options.add_source_options(parser)


def main(args: Namespace) -> int:
    if args.format not in FORMATS:
        raise InputError(f'there is no export format "{args.format}". {suggest(args.format, FORMATS)}')
    if args.format == "harbor":
        if args.run:
            raise InputError("a Harbor task is made from a case, not a run: cbrun export harbor --case ID --out DIR")
        return _cases(args)
    if not args.run:
        raise InputError(f"name the run folder: cbrun export {args.format} RUN_DIR --out PATH")
    from cbrun.runfolder import read_run

    getattr(import_module(f"cbrun.report.{args.format}"), f"export_{args.format}")(read_run(args.run), args.target)
    return 0


def _cases(args: Namespace) -> int:
    """One case becomes `--out` itself, and several become its children."""
    from cbrun.benchmarks.harbor.export import export_harbor
    from cbrun.case import Case
    from cbrun.report.paths import refuse_to_overwrite
    from cbrun.runs.plan import load_cases
    from cbrun.trial.job import Rules

    request = options.request_from(args)
    options.require_cases(request)
    cases = load_cases(request.source(), named=request.cases)
    sound = [case for case in cases if isinstance(case, Case)]
    for case in sound:
        out = args.target if len(cases) == 1 and request.cases != "all" else args.target / case.id
        refuse_to_overwrite(out)
        solve_sec, judge_sec = Rules().solve_sec(case.steps[0]), Rules().judge_sec(case.steps[0].grading)
        export_harbor(case, out, solve_sec=solve_sec, judge_sec=judge_sec, with_ca_bundle=args.with_ca_bundle)
    return int(len(sound) < len(cases))
