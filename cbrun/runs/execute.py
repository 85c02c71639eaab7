"""One command, from its request to its exit status."""

import logging
import shlex
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib import import_module

from cbrun import docker
from cbrun.agents.config import Agent
from cbrun.case import BrokenCase, Case
from cbrun.errors import Interrupted
from cbrun.images import agent as agent_images
from cbrun.interrupts import STOP
from cbrun.once import ahead
from cbrun.records import TrialRecord
from cbrun.runfolder import Plan, Run
from cbrun.runs import ledger as ledgers
from cbrun.runs import lineup, plan
from cbrun.runs.ledger import Ledger, attempt_of
from cbrun.runs.plan import Work
from cbrun.runs.progress import Progress
from cbrun.runs.recovery import taking_over
from cbrun.runs.request import Request
from cbrun.runs.schedule import Scheduler
from cbrun.text import count
from cbrun.trial import network, stages
from cbrun.trial.job import Job, Trial
from cbrun.trial.session import Session
from cbrun.trial.trial import run_trial

log = logging.getLogger(__name__)

USUAL_CPUS, USUAL_MEMORY_MB, MAX_DEFAULT_JOBS = 1, 4096, 8


def run(request: Request, *, resume: bool) -> int:
    folder, here = request.out_folder, not request.scheduler
    source, agents = request.source(), lineup.agents_of(request)
    cases = plan.load_cases(source, named=request.cases)
    check(request, cases, agents, here=here)
    with ledgers.owning(folder):
        before = ledgers.existing_run(folder)
        agents, configs = plan.configure(request, agents, before, resume=resume)
        planned, work = plan.plan_run(request, source, cases, agents, configs, before, resume=resume)
        trials = carry_out(request, before, planned, work, prepare=_build_images)
    return exit_status(trials, f"cbrun --resume --out {shlex.quote(str(folder))}")


def check(request: Request, cases: Sequence[Case | BrokenCase], agents: Sequence[Agent], *, here: bool) -> None:
    """Everything that can be refused before a container starts."""
    rules, sound = lineup.rules_of(request), [case for case in cases if isinstance(case, Case)]
    plan.check_instructions(cases, agents, rules)
    wirings = [lineup.wiring_of(agent, need_keys=here) for agent in agents]
    if here:
        docker.engine()
        for policy in {stages.solve_policy(c, rules, s, w) for c in sound for s in c.steps for w in wirings}:
            network.check_endpoints(policy)


def _build_images(job: Job) -> None:
    force, emulated = job.rules.force_image, job.rules.allow_emulated
    agent_images.prepare(job.case, job.agent, job.clis, force=force, allow_emulated=emulated)


def default_jobs(cases: Sequence[Case]) -> int:
    """As many as the engine has cores and memory for, by the needs of the most demanding case."""
    engine = docker.engine()
    if any(case.limits.gpus for case in cases):
        return 1
    cpus = max((case.limits.cpus or USUAL_CPUS for case in cases), default=USUAL_CPUS)
    memory_mb = max((case.limits.memory_mb or USUAL_MEMORY_MB for case in cases), default=USUAL_MEMORY_MB)
    return max(1, min(int(engine.cpus / cpus), engine.memory_mb // memory_mb, MAX_DEFAULT_JOBS))


def carry_out(
    request: Request, before: Run, planned: Plan, work: Sequence[Work], *, prepare: Callable[[Job], object] | None
) -> list[TrialRecord]:
    """Run what has no verdict, publish the results, and return the command's own records."""
    runner: Callable[[Trial], TrialRecord] = run_trial
    due = [item.job for item in work if item.job]
    with ExitStack() as stack:
        if request.scheduler:
            from cbrun.runs.cluster import Cluster

            cluster = stack.enter_context(Cluster(request.scheduler, planned.run_id, before.folder, due))
            before = ledgers.existing_run(before.folder)
            runner, prepare, jobs = cluster.run_trial, None, request.jobs or cluster.slots
        else:
            jobs = request.jobs or default_jobs([job.case for job in due])
        jobs = max(1, min(jobs, sum(item.cell.attempts for item in work)))
        core_to_spare = not request.scheduler and jobs < docker.engine().cpus
        session = stack.enter_context(Session(planned.run_id, jobs, stand_by=core_to_spare))
        if not request.scheduler:
            stack.enter_context(taking_over(session, before))
        ledger = Ledger(before, planned)
        limits = {"jobs": jobs, "retries": request.retries, "max_cost_usd": request.max_cost_usd}
        scheduler = Scheduler(
            ledger=ledger, session=session, run=runner, prepare=prepare, local=not request.scheduler, **limits
        )
        total = scheduler.enqueue(work)
        log.info("%s to run, %d at a time, into %s", count(total, "trial"), min(jobs, max(1, total)), before.folder)
        ahead(_load_reporting)
        with Progress(total, jobs) as progress:
            scheduler.drain(progress)
        closing = threading.Thread(target=session.finish)
        closing.start()
        own = {attempt_of(item.cell.blank)[:3] for item in work}
        trials = [trial for trial in ledger.run().trials if attempt_of(trial)[:3] in own]
        ledger.publish(trials)
        closing.join()
    return trials


def exit_status(trials: Sequence[TrialRecord], resume_command: str) -> int:
    if missing := [trial for trial in trials if not trial.is_done]:
        log.warning(
            "%d of %s no verdict. To go on: %s", len(missing), f"{count(len(trials), 'trial')} got", resume_command
        )
    if STOP.is_set():
        raise Interrupted
    return 0 if not missing else 2 if all(trial.fault == "input" for trial in trials) else 1


def _load_reporting() -> None:
    """While the first trials wait for Docker."""
    for module in ("summary", "tables", "page"):
        import_module(f"cbrun.report.{module}")
