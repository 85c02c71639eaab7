"""Score a folder or a tar against a case, or judge a trial, a run or a predictions file again. No agent, no key.

examples:
  cbrun-judge --case case010 --workspace ./my-solution
  cbrun-judge --case case010 --workspace cases/case010/controls/one_bug --expect-reward 0
  cbrun-judge benchmark/output/cbrun --out rescored
  cbrun-judge --benchmark swebench --dataset rows.jsonl --predictions predictions.jsonl --out graded
"""

import logging
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from cbrun.cli import options
from cbrun.errors import InputError, Interrupted
from cbrun.text import count, one_line

if TYPE_CHECKING:
    from cbrun.records import TrialRecord
    from cbrun.runs.request import Request

log = logging.getLogger(__name__)


def configure(parser: ArgumentParser) -> None:
    parser.usage = "cbrun-judge (--case ID --workspace PATH | TRIAL_DIR | RUN_DIR | --predictions FILE) [options]"
    parser.add_argument("saved", nargs="?", type=Path, metavar="TRIAL_DIR | RUN_DIR", help="judge with today's tests")
    parser.add_argument("--workspace", type=Path, metavar="DIR_OR_TAR", help="what /app is to hold, or a control")
    parser.add_argument("--predictions", type=Path, metavar="FILE", help="anyone's predictions, or an output.jsonl")
    parser.add_argument("--expect-reward", type=int, choices=(0, 1), help="exit 1 on any other reward")
    add = options.group(parser, "results")
    add("--out", metavar="DIR", help="a new folder for the report, or for the new run")
    add("--jobs", type=int, metavar="N", help="submissions at once")
    options.add_source_options(parser)
    options.add_judge_options(parser)


def main(args: Namespace) -> int:
    import tempfile

    from msgspec.structs import replace

    from cbrun.interrupts import STOP

    if [args.saved, args.workspace, args.predictions].count(None) != 2:
        raise InputError(
            "give one of --workspace, --predictions, or a trial's or run's folder. See `cbrun-judge --help`."
        )
    request = options.request_from(args)
    with ExitStack() as stack:
        out = request.out if "out" in args else stack.enter_context(tempfile.TemporaryDirectory(prefix="cbrun-"))
        request = replace(request, out=out)
        if args.workspace:
            rewards = [_workspace(args.workspace, request)]
        else:
            from cbrun.runs.rescore import grade_predictions

            trials = _saved(args, request) if args.saved else grade_predictions(args.predictions, request)
            rewards = [trial.reward if trial.has_verdict else None for trial in trials]
    if STOP.is_set():
        raise Interrupted
    if args.expect_reward is not None and any(reward != args.expect_reward for reward in rewards):
        log.error("cbrun-judge: expected reward %d.", args.expect_reward)
        return 1
    return int(None in rewards)


def _workspace(path: Path, request: "Request") -> float | None:
    from cbrun import docker
    from cbrun.case import Case
    from cbrun.runs import lineup, plan
    from cbrun.trial.standalone import judge_workspace

    if request.cases == "all" or len(request.cases) != 1:
        raise InputError("--workspace needs one --case.")
    if not path.exists():
        raise InputError(f"{path}: there is no such folder or file.")
    if (out := request.out_folder).exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not empty, and nothing is ever overwritten. Give a new folder as --out.")
    (case,) = plan.load_cases(request.source(), named=request.cases)
    assert isinstance(case, Case)
    docker.engine()
    control = (path / "expect.json").is_file() and {child.name for child in path.iterdir()} == {"app", "expect.json"}
    report = judge_workspace(case, path / "app" if control else path, out, lineup.rules_of(request))
    for test in [test for test in report.tests if test.status in ("failed", "error")][:20]:
        log.info("%s %s", test.status, one_line(test.id))
    for finding in report.findings:
        log.info("%s: %s", "proof" if finding.proof else "needs review", one_line(finding.message, 600))
    print(f"reward={report.reward if report.reward is None else float(report.reward)}  {one_line(report.reason, 2000)}")
    return report.reward


def _saved(args: Namespace, request: "Request") -> "list[TrialRecord]":
    from msgspec.structs import replace
    from tabulate import tabulate

    from cbrun.runs import rescore

    original, old = rescore.open_original(args.saved)
    if request.cases and request.cases != "all":
        old = [trial for trial in old if trial.case_id in request.cases]
    if not old:
        raise InputError(f"{args.saved} has no trial of those cases.")
    if (
        original.folder.resolve() in (out := request.out_folder.resolve()).parents
        and "out" in args
        and original.plan.run_id
    ):
        raise InputError(f"{out} is inside the original run, which is never changed. Give another --out.")
    # The run's own judging flags hold, unless they are given anew.
    kept = ("test_timeout_sec", "timeout_multiplier", "allow_emulated")
    request = replace(request, **{name: original.plan.request.get(name) for name in kept if name not in args})
    given = {name: getattr(request, name) for name in ("enforce_denylist", "image", "allow_leakage") if name in args}
    given |= {"options": request.options} if "options" in args else {}
    given |= {"location": place} if (place := request.cases_root or request.dataset) else {}
    new = rescore.rescore(original, old, request, given)
    rows = [
        [one_line(was.case_id), one_line(was.label), was.attempt, _verdict(was), _verdict(now), "flipped" * flipped]
        for was, now in zip(old, new, strict=True)
        for flipped in [(was.outcome, was.reward) != (now.outcome, now.reward)]
    ]
    flips = [row for row in rows if row[-1]]
    shown = rows if len(rows) <= 40 else flips
    print(
        "\n" + tabulate(shown, ["case", "agent", "attempt", "was", "now", ""], disable_numparse=True) if shown else ""
    )
    print(f"{len(flips)} of {count(len(rows), 'verdict')} flipped.")
    return new


def _verdict(trial: "TrialRecord") -> str:
    return f"{trial.reward:g} {trial.outcome}" if trial.has_verdict else trial.outcome
