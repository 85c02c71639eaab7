"""Score a folder or a tar against a case, or judge a trial, a run or a predictions file again. No agent, no key.

examples:
  cbrun-judge --case case010 --workspace ./my-solution
  cbrun-judge --case case010 --workspace cases/case010/controls/one_bug --expect-reward 0
  cbrun-judge benchmark/output/cbrun --out rescored
  cbrun-judge --benchmark swebench --dataset rows.jsonl --predictions predictions.jsonl --out graded
"""

import logging
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from cbrun.cli import options
from cbrun.errors import InputError, Interrupted
from cbrun.text import count, one_line

if TYPE_CHECKING:
    from cbrun.records import TrialRecord
    from cbrun.runs.request import Request
    from cbrun.runs.rescore import Rescored

log = logging.getLogger(__name__)

MAX_ROWS = 40
"""Of more trials, only those with a remark are listed."""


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
    from cbrun.runs.request import read_suite

    if "suite" in args and not (args.saved or args.workspace or args.predictions):
        args.saved = read_suite(Path(args.suite)).out_folder
    if [args.saved, args.workspace, args.predictions].count(None) != 2:
        raise InputError(
            "give one of --workspace, --predictions, or a trial's or run's folder. See `cbrun-judge --help`."
        )
    request = options.request_from(args)
    options.greet_engine()
    with ExitStack() as stack:
        out = request.out if "out" in args else stack.enter_context(tempfile.TemporaryDirectory(prefix="cbrun-"))
        request = replace(request, out=out)
        if args.workspace:
            rewards = [_workspace(args.workspace, request, keeps_logs="out" in args)]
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


def _workspace(path: Path, request: "Request", *, keeps_logs: bool) -> float | None:
    from cbrun import docker
    from cbrun.case import Case
    from cbrun.runfolder import RECORD, WORKSPACE
    from cbrun.runs import lineup, plan
    from cbrun.trial.standalone import judge_workspace

    if request.cases == "all" or len(request.cases) != 1:
        raise InputError("--workspace needs one --case.")
    if not path.exists():
        raise InputError(f"{path}: there is no such folder or file.")
    if not (path.is_dir() or path.is_file()):
        raise InputError(f"{path} is a pipe or a device. Save it as a file first.")
    if (path / RECORD).is_file() and (path / "scripts" / "replay.sh").is_file():
        raise InputError(f"{path} is a trial's folder. Give it without --workspace, or give its workspace.tar.gz.")
    if (out := request.out_folder).exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not empty, and nothing is ever overwritten. Give a new folder as --out.")
    if keeps_logs:
        _refuse_inside(out, path)
    (case,) = plan.load_cases(request.source(), named=request.cases)
    assert isinstance(case, Case)
    if case.steps[-1].grading.where == "live":
        raise InputError(f"{case.id} is graded in the live solve container, so it cannot score a saved workspace.")
    docker.engine()
    control = (path / "expect.json").is_file() and {child.name for child in path.iterdir()} == {"app", "expect.json"}
    report = judge_workspace(case, path / "app" if control else path, out, lineup.rules_of(request))
    for test in [test for test in report.tests if test.status in ("failed", "error")][:20]:
        log.info("%s %s", test.status, one_line(test.id))
    for finding in report.findings:
        log.info("%s: %s", "proof" if finding.proof else "needs review", one_line(finding.message, 600))
    if report.judge_error and not keeps_logs:
        # The reason names a log that is about to be deleted.
        for written in sorted(out.glob("*.log")):
            log.info("%s", written.read_bytes()[-4000:].decode(errors="replace").strip())
    if report.reward == 0 and path.is_file() and (top := _only_folder(out / WORKSPACE)):
        log.warning("All of %s is in the folder %s. If that is the workspace, pack it with `tar -C`.", path, top)
    reward = "null" if report.reward is None else float(report.reward)
    print(f"reward={reward}  {one_line(report.reason, 2000)}")
    return report.reward


def _only_folder(archive: Path) -> str | None:
    """`tar -cf work.tar work` puts the files one level below where the tests look."""
    import tarfile

    with suppress(OSError, EOFError, tarfile.TarError), tarfile.open(archive) as members:
        parts = [PurePosixPath(member.name).parts for member in members if not member.isdir()]
        if len(tops := {part[:1] for part in parts}) == 1 and all(len(part) > 1 for part in parts):
            return one_line(tops.pop()[0])
    return None


def _refuse_inside(out: Path, original: Path) -> None:
    if out.resolve().is_relative_to(original.resolve()):
        raise InputError(f"{out} is inside {original}, which is never changed. Give another --out.")


def _saved(args: Namespace, request: "Request") -> "list[TrialRecord]":
    from cbrun.runs import rescore

    original, old = rescore.open_original(args.saved)
    if request.cases and request.cases != "all":
        old = [trial for trial in old if trial.case_id in request.cases]
    if not old:
        raise InputError(f"{args.saved} has no trial of those cases.")
    if "out" in args:
        _refuse_inside(request.out_folder, original.folder if original.plan.run_id else args.saved)
    given = {name: getattr(request, name) for name in ("enforce_denylist", "image", "allow_leakage") if name in args}
    given |= {"options": request.options} if "options" in args else {}
    given |= {"location": place} if (place := request.cases_root or request.dataset) else {}
    results = rescore.rescore(original, old, request, given)
    _print_changes(results)
    return [result.now for result in results]


def _print_changes(results: "list[Rescored]") -> None:
    from tabulate import tabulate

    rows = [
        [one_line(was.case_id), one_line(was.label), was.attempt, _verdict(was), _verdict(now), _change(was, now, kept)]
        for was, now, kept in results
    ]
    if shown := rows if len(rows) <= MAX_ROWS else [row for row in rows if row[-1]]:
        print("\n" + tabulate(shown, ["case", "agent", "attempt", "was", "now", ""], disable_numparse=True))
    judged = [result.now for result in results if result.now.has_verdict and not result.kept]
    flips, others = sum(row[-1] == "flipped" for row in rows), len(results) - len(judged)
    rest = f" {count(others, 'trial')} could not be judged again." if others else ""
    print(f"{flips} of {count(len(judged), 'verdict')} flipped.{rest}")
    if any(trial.steps for trial in judged):
        print("Of a trial in steps, only the last grading ran again. The earlier steps keep their rewards.")


def _change(was: "TrialRecord", now: "TrialRecord", kept: str | None) -> str:
    if kept:
        return f"kept: {kept}"
    if was.has_verdict != now.has_verdict:
        return "new verdict" if now.has_verdict else "no verdict"
    return "flipped" if now.has_verdict and (was.outcome, was.reward) != (now.outcome, now.reward) else ""


def _verdict(trial: "TrialRecord") -> str:
    return f"{trial.reward:g} {trial.outcome}" if trial.has_verdict else trial.outcome
