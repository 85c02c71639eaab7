"""Sorting trials by agent and case, so that unlike things are never pooled and nothing counts twice."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Literal, TypeVar

from msgspec import Struct

from cbrun.records import TrialRecord
from cbrun.report.paths import stays_inside
from cbrun.runfolder import Run
from cbrun.text import count

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

Status = Literal["passed", "failed", "infra_error", "not_run", "unscored"]
AgentKey = tuple[str, bool, str]
CaseKey = tuple[str, bool, str, str]


class Entry(Struct, frozen=True, kw_only=True):
    """One attempt, under the names that a report gives its agent and its case."""

    agent: str
    case: str
    status: Status
    trial: TrialRecord
    earlier_tries: Sequence[TrialRecord]
    run: Run
    rescored: bool

    @property
    def scored(self) -> bool:
        return self.status in ("passed", "failed")

    @property
    def folder(self) -> Path | None:
        return self.run.folder / self.trial.dir if stays_inside(self.trial.dir) else None


class Results(Struct, frozen=True, kw_only=True):
    entries: list[Entry]
    counted: dict[str, list[Entry]]
    """By agent, what its rates are made of: its newest version of each case."""
    notes: list[str]
    """What a reader must know before comparing the figures."""


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def status_of(trial: TrialRecord) -> Status:
    """A trial is unscored when it was judged but the benchmark withholds its answers."""
    judged = trial.has_verdict or (trial.outcome == "not_run" and trial.judge_seconds is not None)
    return "unscored" if judged and trial.reward is None else trial.outcome


def case_key(trial: TrialRecord) -> CaseKey:
    return trial.benchmark, trial.starter, trial.case_id, trial.case_hash


def gather(runs: Sequence[Run]) -> Results:
    # A rescored run holds the same solves under other tests, so its agents stand apart from the original's.
    rescored = {id(run) for run in runs if _is_rescored(run)}

    def agent_key(run: Run, trial: TrialRecord) -> AgentKey:
        return (trial.config_hash, True, run.plan.run_id) if id(run) in rescored else (trial.config_hash, False, "")

    unique: dict[Hashable, tuple[Run, TrialRecord]] = {}
    for run in runs:
        for trial in run.trials:
            unique.setdefault((run.plan.run_id, _attempt(trial), trial.started_at), (run, trial))
    agents = _agent_names({agent_key(run, trial): trial for run, trial in unique.values()})
    cases = _case_names(dict.fromkeys(case_key(trial) for _, trial in unique.values()))
    earlier = {id(run): grouped(run.earlier_tries, _attempt) for run in runs}
    entries = [
        Entry(
            agent=agents[agent_key(run, trial)],
            case=cases[case_key(trial)],
            status=status_of(trial),
            trial=trial,
            earlier_tries=earlier[id(run)].get(_attempt(trial), ()),
            run=run,
            rescored=id(run) in rescored,
        )
        for run, trial in unique.values()
    ]
    counted = {agent: _newest(own) for agent, own in grouped(entries, lambda entry: entry.agent).items()}
    repeated = sum(len(run.trials) for run in runs) - len(entries)
    return Results(entries=entries, counted=counted, notes=_notes(entries, counted, repeated))


def _is_rescored(run: Run) -> bool:
    """A trial that could not be judged again is carried over unmarked."""
    return any(trial.rescored_from for trial in (*run.trials, *(cell.blank for cell in run.plan.cells)))


def _attempt(trial: TrialRecord) -> Hashable:
    return trial.config_hash, case_key(trial), trial.attempt


def _agent_names(agents: dict[AgentKey, TrialRecord]) -> dict[AgentKey, str]:
    names = {}
    for label, keys in grouped(agents, lambda key: agents[key].label).items():
        configs = Counter(config for config, _, _ in keys)
        rescorings = Counter(config for config, rescored, _ in keys if rescored)
        for config, rescored, run_id in keys:
            name = f"{label}@{config[:6]}" if len(configs) > 1 else label
            if rescored and configs[config] > 1:
                name += f" (rescored {run_id})" if rescorings[config] > 1 else " (rescored)"
            names[config, rescored, run_id] = name
    return _distinct(names)


def _case_names(keys: Iterable[CaseKey]) -> dict[CaseKey, str]:
    by_id = grouped(keys, lambda key: key[2])
    return _distinct({key: f"{id}@{key[3][:6]}" if len(same) > 1 else id for id, same in by_id.items() for key in same})


def _distinct(names: dict[K, str]) -> dict[K, str]:
    """Reports group by name, so no two keys may share one, whatever their owners called them."""
    taken: dict[str, K] = {}
    for key, name in names.items():
        while taken.setdefault(name, key) != key:
            name += "'"
    return {key: name for name, key in taken.items()}


def _newest(entries: list[Entry]) -> list[Entry]:
    in_order = sorted(entries, key=lambda entry: entry.trial.started_at or "")
    newest = {case_key(entry.trial)[:3]: entry.case for entry in in_order}
    current = set(newest.values())
    return [entry for entry in entries if entry.case in current]


def _notes(entries: list[Entry], counted: dict[str, list[Entry]], repeated: int) -> list[str]:
    notes = []
    if repeated:
        notes.append(f"The same run was given more than once. Left out: {count(repeated, 'repeated trial')}.")
    if any(entry.agent.startswith(f"{entry.trial.label}@") for entry in entries):
        notes.append("Agents that share a label but differ in configuration are kept apart, as label@hash.")
    if len(counted) > len({entry.trial.config_hash for entry in entries}):
        notes.append("Rescored trials are the same solves as their originals, so they are kept apart.")
    if any(entry.case != entry.trial.case_id for entry in entries):
        notes.append("Versions of one case are kept apart, as case@hash.")
    if older := len(entries) - sum(map(len, counted.values())):
        notes.append(f"An agent's figures use its newest version of each case. Left out: {count(older, 'trial')}.")
    scored = {frozenset(entry.case for entry in own if entry.scored) for own in counted.values()}
    if len(scored - {frozenset()}) > 1:
        notes.append("The agents' rates rest on different cases. 'cbrun compare' uses only the shared ones.")
    for agent, own in counted.items():
        ran = [entry.trial for entry in own if entry.scored]
        for kind, values in (
            ("benchmarks", {"starter cases" if trial.starter else trial.benchmark for trial in ran}),
            ("network modes", {trial.network for trial in ran}),
        ):
            if len(values) > 1:
                notes.append(f"{agent} is rated over several {kind}: {', '.join(sorted(values))}.")
        limits = {(case_key(trial), trial.agent_timeout_sec, trial.judge_timeout_sec) for trial in ran}
        if len(limits) > len({limit[0] for limit in limits}):
            notes.append(f"{agent} has attempts at one case under different time limits.")
    return notes
