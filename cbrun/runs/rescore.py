"""Judging saved work again, or anyone's predictions, as a new run. The original is never changed."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cbrun import __version__, benchmarks, docker, files, runfolder
from cbrun.case import BrokenCase, Case, Source
from cbrun.errors import InputError
from cbrun.records import TrialRecord
from cbrun.runfolder import PLAN, RECORD, REPORT, SOLVED, Cell, Plan, Run, try_name
from cbrun.runs import execute, ledger, lineup, plan
from cbrun.runs.ledger import attempt_of
from cbrun.runs.plan import Work
from cbrun.runs.request import Request
from cbrun.text import count
from cbrun.trial.job import Job, Rules
from cbrun.trial.replay import link_or_copy, take_over
from cbrun.trial.session import new_run_id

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


class Rescored(NamedTuple):
    was: TrialRecord
    now: TrialRecord
    kept: str | None
    """Why the trial could not be judged again, and keeps its record."""


class _Group(NamedTuple):
    """The trials of one cell of the original."""

    cell: Cell
    source: Source
    trials: list[TrialRecord]


def rescore(original: Run, trials: Sequence[TrialRecord], request: Request, flags: dict[str, object]) -> list[Rescored]:
    """In the order of `trials`. `flags` are the parts of the Source that the user gave anew."""
    if original.plan.public:
        raise InputError(f"{original.folder} is a public export, which has no workspaces to judge.")
    groups = _groups(original.plan, trials, request, flags)
    loaded = list(zip(groups, _cases_of(groups), strict=True))
    kept = {attempt_of(t): _obstacle(original.folder, t, case) for group, case in loaded for t in group.trials}
    if all(kept.values()):
        raise InputError(f"nothing here can be judged again: {'; '.join(sorted(set(filter(None, kept.values()))))}.")
    _claim(out := request.out_folder)
    layout, places = _Layout(original, request), {}
    for group, case in loaded:
        for trial in group.trials:
            judge = not kept[attempt_of(trial)]
            stale = trial.has_verdict and not judge
            blank = layout.add(group, case if isinstance(case, Case) and not stale else None)
            places[attempt_of(trial)] = attempt_of(blank)
            if trial.dir:
                _carry_over(original.folder / trial.dir, trial, out, blank, judge=judge)
    records = _judge_all(request, list(layout.work.values()), original.plan.configs, [g.source for g in groups])
    new = {attempt_of(record): record for record in records}
    return [Rescored(trial, new[places[attempt_of(trial)]], kept[attempt_of(trial)]) for trial in trials]


def _groups(old: Plan, trials: Sequence[TrialRecord], request: Request, flags: dict[str, object]) -> list[_Group]:
    """A trial that was copied out of its run has no cell there, and takes its case from where the flags say."""
    cells, groups = {attempt_of(cell.blank)[:3]: cell for cell in old.cells}, {}
    for trial in trials:
        if (key := attempt_of(trial)[:3]) not in groups:
            cell = cells.get(key) or Cell(blank=trial, attempts=1)
            recorded = old.sources.get(cell.source) or msgspec.to_builtins(request.source())
            groups[key] = _Group(cell, msgspec.convert({**recorded, **flags, "ids": (), "n_limit": None}, Source), [])
        groups[key].trials.append(trial)
    return list(groups.values())


def _cases_of(groups: Sequence[_Group]) -> list[Case | BrokenCase]:
    """Each group's case as it is today. A source is read once."""
    loaded: dict[str, dict[str, Case | BrokenCase]] = {}
    cases = []
    for group in groups:
        if (name := files.digest(group.source)) not in loaded:
            ids = tuple(other.cell.blank.case_id for other in groups if other.source == group.source)
            loaded[name] = {case.id: case for case in benchmarks.load(replace(group.source, ids=ids))}
        cases.append(case := loaded[name][group.cell.blank.case_id])
        if isinstance(case, BrokenCase) and any(trial.dir for trial in group.trials):
            raise InputError(case.reason)
    return cases


def _obstacle(root: Path, trial: TrialRecord, case: Case | BrokenCase) -> str | None:
    """Why a trial cannot be judged again."""
    if not trial.dir or isinstance(case, BrokenCase):
        return "it never ran"
    folder, last = root / trial.dir, case.steps[-1]
    if last.grading.where == "live":
        return "it is graded in the live solve container"
    if len(case.steps) > 1 and case.reward_rule == "mean":
        return "its reward is the mean of its steps"
    if not (folder / SOLVED).exists():
        if not (trial.terminal_status or trial.has_verdict):
            return "its solve did not end"
        if len(case.steps) > 1 and all(step.name != last.name for step in trial.steps):
            return "it did not reach its last step"
    return None if (folder / last.submission.file_name).exists() else f"it has no {last.submission.file_name}"


class _Layout:
    """The cells of the new run. Versions of a case that differed only in their tests become one."""

    def __init__(self, original: Run, request: Request) -> None:
        self.work: dict[tuple[str, str, str], Work] = {}
        self._plan, self._request, self._folders = original.plan, request, plan.Folders()

    def add(self, group: _Group, case: Case | None) -> TrialRecord:
        """The blank record of a trial's new attempt. Without `case`, it stays a trial of the tests that it met."""
        blank, hashes, job = group.cell.blank, group.cell.case_hashes, None
        if case:
            today, rules = case.hashes(), self._rules(blank)
            # The solve met the old specification and environment. Only the tests are today's.
            hashes = today | hashes | {"tests": today["tests"]}
            blank = replace(plan.about(blank, case, files.digest(hashes), rules), cbrun_version=__version__)
            job = Job(case=case, agent=None, rules=rules, record=blank)
        if earlier := self.work.get(key := attempt_of(blank)[:3]):
            cell = replace(earlier.cell, attempts=earlier.cell.attempts + 1)
            job = earlier.job or job
        else:
            blank = replace(blank, dir=self._folders.place(blank), rescored_from=self._plan.run_id or "-")
            cell = Cell(blank=blank, attempts=1, case_hashes=hashes, source=files.digest(group.source))
        self.work[key] = Work(cell, job and replace(job, record=cell.blank))
        return replace(cell.blank, attempt=cell.attempts)

    def _rules(self, old: TrialRecord) -> Rules:
        """The conditions that a cell was judged under hold, unless they are given anew."""
        config = self._plan.configs.get(old.config_hash, {})
        usual = {
            "network": config.get("network"),
            "timeout_multiplier": config.get("timeout_multiplier"),
            "test_timeout_sec": old.judge_timeout_sec and old.judge_timeout_sec / config.get("timeout_multiplier", 1),
            "allow_emulated": self._plan.request.get("allow_emulated"),
        }
        unset = {name: value for name, value in usual.items() if getattr(self._request, name) is None}
        return lineup.rules_of(replace(self._request, **unset))


def _carry_over(old: Path, trial: TrialRecord, out: Path, blank: TrialRecord, *, judge: bool) -> None:
    """Lay out a trial in the new run: to be judged, or else with the record that it has."""
    name = f"{blank.dir}/{try_name(blank.attempt, 1)}"
    take_over(old, new := out / name)
    if not judge:
        if (old / REPORT).exists():
            link_or_copy(old / REPORT, new / REPORT)
        record = replace(trial, dir=name, attempt=blank.attempt, tries=1, case_hash=blank.case_hash)
        files.write_json(new / RECORD, replace(record, rescored_from=blank.rescored_from))
    elif trial.started_at:
        files.write_json(new / SOLVED, trial)
    else:
        link_or_copy(old / SOLVED, new / SOLVED)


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
        identity = TrialRecord(
            case_id="",
            case_hash="",
            backend="predictions",
            model=model,
            label=model,
            config_hash=config_hash,
            cbrun_version=__version__,
            benchmark=source.benchmark,
        )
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
