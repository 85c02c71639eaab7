"""Writing each case and agent's scripts, without Docker or keys."""

from itertools import count
from pathlib import Path

from cbrun.agents.config import Agent
from cbrun.bundle import NOTHING
from cbrun.images.agent import foresee
from cbrun.images.build import Built
from cbrun.runs import execute, ledger, lineup, plan
from cbrun.runs.request import Request
from cbrun.trial.instruction import instruction
from cbrun.trial.job import Job
from cbrun.trial.replay import Scripts
from cbrun.trial.secrets import Masker
from cbrun.trial.stages import JudgeStage, SolveStage


def dry_run(request: Request) -> list[Path]:
    source, agents = request.source(), lineup.agents_of(request)
    cases = plan.load_cases(source, named=request.cases)
    execute.check(request, cases, agents, here=False)
    with ledger.owning(request.out_folder):
        before = ledger.existing_run(request.out_folder)
        agents, configs = plan.configure(request, agents, before, resume=False, dry=True)
        _, work = plan.plan_run(request, source, cases, agents, configs, before, resume=False)
        jobs = [item.job for item in work if item.job]
        return [_write(job, job.agent, request.out_folder / job.record.dir) for job in jobs if job.agent]


def _write(job: Job, agent: Agent, cell: Path) -> Path:
    names = (cell / (f"dry-run-{number}" if number > 1 else "dry-run") for number in count(1))
    folder = next(name for name in names if not name.exists())
    wiring, images = lineup.wiring_of(agent, need_keys=False), foresee(job.case, agent, job.clis)
    solve = SolveStage(job, agent, images, wiring, "gateway", "", None)
    for step in job.case.steps:
        place = folder if step is job.case.steps[-1] else folder / "steps" / step.name
        scripts, grading = Scripts(job, step, images, place, Masker.of(wiring.forwarded)), step.grading
        if step.prompt:
            scripts.add_solve(solve, instruction(job.case, step, agent, job.rules), None)
        fresh = JudgeStage(
            job, grading, Built.named(grading.image) if grading.image else images.judge, "gateway", "", None
        )
        scripts.add_judge({"fresh": fresh, "live": solve, "host": None}[grading.where], NOTHING)
    return folder
