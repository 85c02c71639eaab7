"""Which trials a command means, given what its run folder already holds."""

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cbrun import __version__, benchmarks, files
from cbrun.agents.config import Agent
from cbrun.case import BrokenCase, Case, Source
from cbrun.errors import InputError
from cbrun.images.agent import pinned
from cbrun.images.toolkit import resolve_version
from cbrun.records import TrialRecord
from cbrun.runfolder import Cell, Plan, Run
from cbrun.runs import lineup
from cbrun.runs.lineup import Config
from cbrun.runs.request import Request
from cbrun.text import count
from cbrun.trial.instruction import instruction
from cbrun.trial.job import Job, Rules

log = logging.getLogger(__name__)

MAX_TRIALS = 1_000_000
RESERVED = ("run.json", "summary.json", "report.html")


class Work(Struct, frozen=True):
    """A cell of the command, and what runs its attempts. A broken case has no job."""

    cell: Cell
    job: Job | None


def load_cases(source: Source, *, named: Sequence[str]) -> list[Case | BrokenCase]:
    """A broken case is an error if the user named it or there is no other. Otherwise the rest still run."""
    cases = benchmarks.load(source)
    broken = [case for case in cases if isinstance(case, BrokenCase)]
    for case in broken:
        if case.id in named or len(broken) == len(cases):
            raise InputError(case.reason)
        log.warning("%s will not run: %s", case.id, case.reason)
    starters = " (starter cases)" if any(isinstance(case, Case) and case.starter for case in cases) else ""
    log.info("%s from %s%s", count(len(cases), "case"), source.location, starters)
    return cases


def plan_run(
    request: Request,
    source: Source,
    cases: Sequence[Case | BrokenCase],
    agents: Sequence[Agent],
    configs: Sequence[Config],
    run: Run,
    *,
    resume: bool,
) -> tuple[Plan, list[Work]]:
    """The run's new plan, and this command's part of it."""
    rules, old = lineup.rules_of(request), run.plan
    cells = {_key(cell.blank): cell for cell in old.cells}
    known = {cell.blank.config_hash: (cell.blank.label, old.configs[cell.blank.config_hash]) for cell in old.cells}
    hashes = {case.id: case.hashes() if isinstance(case, Case) else {} for case in cases}
    if changes := _changes(old, hashes, configs):
        listed = "".join(f"\n  {change}" for change in changes[:20])
        if resume:
            raise InputError(f"{run.folder} cannot be resumed without mixing results:{listed}\n  Use another --out.")
        log.info("These differ from earlier trials in %s, and are kept apart from them:%s", run.folder, listed)
    if len(cases) * len(agents) * request.repeat > MAX_TRIALS:
        raise InputError(f"this command asks for more than {MAX_TRIALS:,} trials. Split it into several runs.")
    labels, clis, source_key = lineup.labels_of(agents, configs, known), pinned(agents), files.digest(source)
    folders, work = Folders(old.cells), []
    for agent, config, label in zip(agents, configs, labels, strict=True):
        identity = _identity(agent, config, label, source)
        for case in cases:
            blank = blank_record(identity, case, files.digest(hashes[case.id]), rules)
            earlier = cells.get(_key(blank))
            blank = replace(blank, dir=earlier.blank.dir if earlier else folders.place(blank))
            attempts = earlier.attempts if earlier else 0
            cell = Cell(blank=blank, attempts=attempts, case_hashes=hashes[case.id], source=source_key)
            job = Job(case=case, agent=agent, rules=rules, record=blank, clis=clis) if isinstance(case, Case) else None
            work.append(Work(cell, job))
    unfinished = {_key(trial) for trial in run.trials if not trial.is_done}
    finished = all(item.cell.attempts and _key(item.cell.blank) not in unfinished for item in work if item.job)

    def attempts_of(cell: Cell) -> int:
        return cell.attempts + request.repeat if finished and not resume else max(cell.attempts, request.repeat)

    work = [replace(item, cell=replace(item.cell, attempts=attempts_of(item.cell))) for item in work]
    # The stand-in for a case that could not be read holds no trial, and gives way to the mended case.
    mended = {(item.cell.blank.case_id, item.cell.blank.config_hash) for item in work if item.job}
    kept = {key: cell for key, cell in cells.items() if cell.case_hashes or (key[0], key[2]) not in mended}
    if resume and (others := (unfinished & kept.keys()) - {_key(item.cell.blank) for item in work}):
        names = ", ".join(f"{kept[key].blank.case_id} × {kept[key].blank.label}" for key in sorted(others)[:5])
        log.warning("Earlier commands also left trials without a verdict (%s). Repeat those to finish them.", names)
    # The default root depends on the working folder and the environment, which a resume may not share.
    root = source.location if source.benchmark == "codingbench" else None
    plan = replace(
        old,
        cells=tuple((kept | {_key(item.cell.blank): item.cell for item in work}).values()),
        sources=old.sources | {source_key: msgspec.to_builtins(source)},
        configs=old.configs | {files.digest(config): config for config in configs},
        request=msgspec.to_builtins(replace(request, force_image=None, cases_root=root)),
    )
    return plan, work


def configure(
    request: Request, agents: Sequence[Agent], run: Run, *, resume: bool, dry: bool = False
) -> tuple[list[Agent], list[Config]]:
    """Give each CLI its exact version. A run that goes on keeps the one that `latest` first resolved to."""
    rules, found = lineup.rules_of(request), {}
    drafts = [lineup.config_of(agent, lineup.wiring_of(agent, need_keys=False), rules) for agent in agents]
    unfinished = [run.plan.configs[key] for key in {trial.config_hash for trial in run.trials if not trial.is_done}]
    going_on = resume or any(not _distance(config, draft) for config in unfinished for draft in drafts)
    # Where several versions fit: first one with work left, and otherwise the newest.
    earlier = sorted(run.plan.configs.values(), key=lambda config: config in unfinished)[::-1]
    pins = {(agent.backend, _wanted(agent).removeprefix("v")) for agent in agents}
    for agent, config in zip(agents, drafts, strict=True):
        if toolkit := agent.spec.toolkit:
            wanted = _wanted(agent)
            kin = [other for other in earlier if going_on and other["name"] == agent.backend and "cli_version" in other]
            kin.sort(key=lambda other, own=config: (_distance(other, own), (own["name"], other["cli_version"]) in pins))
            if wanted.isalpha() and (kin or dry):
                version = kin[0]["cli_version"] if kin else wanted
            else:
                version = resolve_version(toolkit, wanted)
            agent, config = replace(agent, cli_version=version), config | {"cli_version": version}
        twin = found.setdefault(files.digest(config), (agent, config))[0]
        if twin.label != agent.label:
            raise InputError(f"the agents {twin.label} and {agent.label} are the same but for a label. Use `repeat`.")
    for label, uses in Counter(agent.label for agent, _ in found.values()).items():
        if label and uses > 1:
            raise InputError(f'{uses} different agents have the label "{label}". Give each its own.')
    return [agent for agent, _ in found.values()], [config for _, config in found.values()]


def _wanted(agent: Agent) -> str:
    toolkit = agent.spec.toolkit
    return (agent.cli_version or (os.environ.get(toolkit.version_env, "") if toolkit else "")).strip() or "latest"


def _distance(one: Config, other: Config) -> int:
    """In how many things two configurations differ, their CLI's version aside."""
    return len(lineup.differences(one | {"cli_version": None}, other | {"cli_version": None}))


def check_instructions(cases: Sequence[Case | BrokenCase], agents: Sequence[Agent], rules: Rules) -> None:
    """A user's prompt template must render, and carry the task, before anything is spent."""
    for case in [case for case in cases if isinstance(case, Case)][:1]:
        for agent in (agent for agent in agents if agent.prompt_template is not None):
            if not re.search(r"\{[{%]", agent.prompt_template or ""):
                raise InputError("the prompt template leaves the task out. Put {{ instruction }} where it belongs.")
            instruction(case, case.steps[0], agent, rules)


def _key(record: TrialRecord) -> tuple[str, str, str]:
    return record.case_id, record.case_hash, record.config_hash


def _changes(old: Plan, hashes: dict[str, dict[str, str]], configs: Sequence[Config]) -> list[str]:
    """What this command would run under a name that the folder already has for something else."""
    changes, versions = [], {}
    for cell in old.cells:
        versions.setdefault(cell.blank.case_id, []).extend([cell.case_hashes] if cell.case_hashes else [])
    for name, now in hashes.items():
        if now and versions.get(name) and now not in versions[name]:
            parts = [part for part in now if now[part] != versions[name][-1].get(part)]
            changes.append(f"{name}: its {' and '.join(parts)} changed")
    replaced = [config for config in old.configs.values() if config not in configs]
    for config in (config for config in configs if config not in old.configs.values()):
        if kin := [lineup.differences(other, config) for other in replaced if other["name"] == config["name"]]:
            changes.append(f"{config['name']}: its {', '.join(min(kin, key=len))} changed")
    return changes


def _identity(agent: Agent, config: Config, label: str, source: Source) -> TrialRecord:
    spec = agent.spec
    return TrialRecord(
        case_id="",
        case_hash="",
        backend=agent.backend,
        model=agent.model,
        agent_spec_name=spec.name,
        agent_spec_hash=config["spec_hash"],
        resolved_model=agent.resolved_model,
        run_as=spec.run_as,
        model_prefix=spec.model_prefix,
        cli_version=agent.cli_version,
        label=label,
        config_hash=files.digest(config),
        cbrun_version=__version__,
        benchmark=source.benchmark,
        reasoning_effort=agent.reasoning_effort,
        endpoint=config.get("endpoint"),
        agent_env={name: str(value) for name, value in spec.env.items()},
        transcript=spec.transcript,
    )


def blank_record(identity: TrialRecord, case: Case | BrokenCase, case_hash: str, rules: Rules) -> TrialRecord:
    if isinstance(case, BrokenCase):
        return replace(identity, case_id=case.id, case_hash=case_hash, reason=case.reason, error=case.reason)
    return about(identity, case, case_hash, rules)


def about(record: TrialRecord, case: Case, case_hash: str, rules: Rules) -> TrialRecord:
    """A record with what is known of its case before it runs."""
    return replace(
        record,
        case_id=case.id,
        case_hash=case_hash,
        starter=case.starter,
        tags=case.tags,
        network=rules.mode(case),
        denylist_enforced=case.denylist is not None,
        check_rounds={check.name: 0 for step in case.steps for check in step.checks},
        agent_timeout_sec=rules.solve_sec(case.steps[0]),
        judge_timeout_sec=rules.judge_sec(case.steps[-1].grading),
    )


class Folders:
    """Gives each cell a folder of its own, also where names differ only in letter case or in odd characters."""

    def __init__(self, cells: Sequence[Cell] = ()) -> None:
        self._taken = {cell.blank.dir.casefold() for cell in cells if cell.case_hashes}

    def place(self, record: TrialRecord) -> str:
        name = f"{_slug(record.case_id)}/{_slug(record.label)}"
        if name.casefold() in self._taken:
            name += f"-{files.digest(_key(record))[:8]}"
        self._taken.add(name.casefold())
        return name


def _slug(name: str) -> str:
    slug = re.sub(r"[^A-Za-z0-9._+=-]+", "-", name).strip("-.")[:120]
    return slug if slug and slug.lower() not in RESERVED else files.digest(name)[:8]
