"""Judging saved work again, or anyone's predictions, as a new run. The original is never changed."""

import logging
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cbrun import __version__, benchmarks, docker, files, runfolder
from cbrun.case import BrokenCase, Case, Source
from cbrun.errors import InputError
from cbrun.records import TrialRecord
from cbrun.runfolder import PLAN, RECORD, REPORT, Cell, Plan, Run, try_name
from cbrun.runs import execute, ledger, lineup, plan
from cbrun.runs.plan import Work
from cbrun.runs.request import Request
from cbrun.text import count
from cbrun.trial.job import Job
from cbrun.trial.replay import link_or_copy, take_over
from cbrun.trial.session import new_run_id
from cbrun.trial.trial import SOLVED

log = logging.getLogger(__name__)


def open_original(path: Path) -> tuple[Run, list[TrialRecord]]:
    """A run folder, or one trial's folder inside a run."""
    if not (path / RECORD).is_file():
        if not (path / PLAN).is_file():
            raise InputError(f"{path} is neither a trial's folder (with {RECORD}) nor a run's (with {PLAN}).")
        run = runfolder.read_run(path)
        return run, run.trials
    record = runfolder.read_record(path / RECORD, TrialRecord)
    folder = path.resolve().parents[2] if len(path.resolve().parents) > 2 else path
    if (folder / PLAN).is_file() and (folder / record.dir).resolve() == path.resolve():
        return Run(folder=folder, plan=runfolder.read_plan(folder), trials=[record], earlier_tries=[]), [record]
    record = replace(record, dir=path.resolve().name)
    return Run(folder=path.resolve().parent, plan=Plan(run_id=""), trials=[record], earlier_tries=[]), [record]


def rescore(
    original: Run, trials: Sequence[TrialRecord], request: Request, flags: dict[str, object]
) -> list[TrialRecord]:
    """The new records, in the order of `trials`. `flags` are the parts of the Source that the user gave anew."""
    if original.plan.public:
        raise InputError(f"{original.folder} is a public export, which has no workspaces to judge.")
    rules, out, folders = lineup.rules_of(request), request.out_folder, plan.Folders()
    cells = {ledger.attempt_of(cell.blank)[:3]: cell for cell in original.plan.cells}
    fallback = msgspec.to_builtins(request.source())

    def source_of(trial: TrialRecord) -> Source:
        cell = cells.get(ledger.attempt_of(trial)[:3])
        recorded = original.plan.sources.get(cell.source, fallback) if cell else fallback
        return msgspec.convert({**recorded, **flags, "ids": (), "n_limit": None}, Source)

    groups: dict[tuple[str, str, str], list[TrialRecord]] = {}
    for trial in trials:
        groups.setdefault(ledger.attempt_of(trial)[:3], []).append(trial)
    sources = {key: source_of(group[0]) for key, group in groups.items()}
    cases: dict[tuple[str, str], Case | BrokenCase] = {}
    for name, source in {files.digest(source): source for source in sources.values()}.items():
        ids = tuple(key[0] for key in groups if sources[key] == source)
        cases |= {(name, case.id): case for case in benchmarks.load(replace(source, ids=ids))}
    _claim(out)
    work: dict[tuple[str, str, str], Work] = {}
    places = {}
    for key, group in groups.items():
        case = cases[files.digest(sources[key]), key[0]]
        if isinstance(case, BrokenCase):
            if any(trial.dir for trial in group):
                raise InputError(case.reason)
            hashes, blank = {}, group[0]
        else:
            hashes = case.hashes()
            # The solve met the old specification and environment. Only the tests are today's.
            hashes |= {
                part: old for part, old in (cells[key].case_hashes if key in cells else {}).items() if part != "tests"
            }
            identity = cells[key].blank if key in cells else group[0]
            blank = replace(
                plan.about(identity, case, files.digest(hashes), rules), rescored_from=original.plan.run_id or "-"
            )
        merged = work.get(new_key := ledger.attempt_of(blank)[:3])
        blank = merged.cell.blank if merged else replace(blank, dir=folders.place(blank), cbrun_version=__version__)
        first = merged.cell.attempts if merged else 0
        for attempt, trial in enumerate(group, first + 1):
            places[ledger.attempt_of(trial)] = (*new_key, attempt)
            _carry_over(original.folder, trial, out, replace(blank, attempt=attempt), case)
        cell = Cell(blank=blank, attempts=first + len(group), case_hashes=hashes, source=files.digest(sources[key]))
        job = Job(case=case, agent=None, rules=rules, record=blank) if isinstance(case, Case) else None
        work[new_key] = Work(cell, job)
    new = _judge_all(request, list(work.values()), original.plan.configs, list(sources.values()))
    by_attempt = {ledger.attempt_of(trial): trial for trial in new}
    return [by_attempt[places[ledger.attempt_of(trial)]] for trial in trials]


def _carry_over(root: Path, trial: TrialRecord, out: Path, blank: TrialRecord, case: Case | BrokenCase) -> None:
    """Lay out a trial for judging. One that cannot be judged again keeps its record."""
    name = f"{blank.dir}/{try_name(blank.attempt, 1)}"
    old, new = root / trial.dir, out / name
    if not trial.dir or isinstance(case, BrokenCase):
        return
    step = case.steps[-1]
    whole = step.grading.where != "live" and (len(case.steps) == 1 or case.reward_rule == "final")
    ended = trial.terminal_status or trial.has_verdict
    take_over(old, new)
    if whole and (old / step.submission.file_name).exists() and (ended or (old / SOLVED).exists()):
        if trial.started_at:
            files.write_json(new / SOLVED, trial)
        else:
            link_or_copy(old / SOLVED, new / SOLVED)
        return
    if trial.has_verdict:
        log.warning("%s was graded in its live container or step by step, so it keeps its verdict.", trial.dir)
        link_or_copy(old / REPORT, new / REPORT)
    files.write_json(new / RECORD, replace(trial, dir=name, attempt=blank.attempt, tries=1, case_hash=blank.case_hash))


def grade_predictions(path: Path, request: Request) -> list[TrialRecord]:
    from cbrun.benchmarks.predictions import read_predictions

    predictions, source, rules = read_predictions(path), request.source(), lineup.rules_of(request)
    if not source.ids and not source.n_limit:
        source = replace(source, ids=tuple(dict.fromkeys(prediction.case_id for prediction in predictions)))
    cases = plan.load_cases(source, named=request.cases)
    made = {(prediction.case_id, prediction.model): prediction.content for prediction in predictions}
    _claim(out := request.out_folder)
    work, configs, folders = [], {}, plan.Folders()
    for model in dict.fromkeys(prediction.model for prediction in predictions):
        config = {"name": model, "predictions": files.digest([v for (_, by), v in made.items() if by == model])}
        configs[config_hash := files.digest(config)] = config
        names = {"backend": "predictions", "model": model, "label": model, "benchmark": source.benchmark}
        identity = TrialRecord(case_id="", case_hash="", config_hash=config_hash, cbrun_version=__version__, **names)
        for case in cases:
            hashes = case.hashes() if isinstance(case, Case) else {}
            blank = plan.blank_record(identity, case, files.digest(hashes), rules)
            blank, job = replace(blank, dir=folders.place(blank)), None
            if isinstance(case, Case) and (case.id, model) in made:
                folder, job = out / blank.dir / try_name(1, 1), Job(case=case, agent=None, rules=rules, record=blank)
                files.write_bytes(folder / case.steps[-1].submission.file_name, made[case.id, model])
                files.write_json(folder / SOLVED, blank)
            elif isinstance(case, Case):
                blank = replace(blank, reason=f"{path.name} has no prediction for this case.")
            work.append(Work(Cell(blank=blank, attempts=1, case_hashes=hashes, source=files.digest(source)), job))
    return _judge_all(request, work, configs, [source])


def _claim(out: Path) -> None:
    docker.engine()
    with ledger.owning(out):
        if any(path.name != ".lock" for path in out.iterdir()):
            raise InputError(f"{out} is not empty, and nothing is ever overwritten. Give a new folder as --out.")


def _judge_all(
    request: Request, work: list[Work], configs: dict[str, dict], sources: list[Source]
) -> list[TrialRecord]:
    out = request.out_folder
    planned = Plan(
        run_id=new_run_id(),
        cells=tuple(item.cell for item in work),
        sources={files.digest(source): msgspec.to_builtins(source) for source in sources},
        configs=configs,
    )
    with ledger.owning(out):
        files.write_json(out / PLAN, planned)
        log.info("Judging %s", count(sum(item.cell.attempts for item in work), "saved submission"))
        return execute.carry_out(request, runfolder.read_run(out), planned, work, prepare=None)
