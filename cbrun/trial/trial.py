"""One try, from its images to its record. `_solve_and_grade` is the place to start reading."""

import os
from pathlib import Path

from msgspec.structs import replace

from cbrun import files
from cbrun.agents.config import Agent, Wiring
from cbrun.agents.wiring import wire
from cbrun.case import Step
from cbrun.errors import CannotRun
from cbrun.images import agent as agent_images
from cbrun.images.agent import Images
from cbrun.images.build import find
from cbrun.once import once
from cbrun.records import FinalReport, Finding, StepRecord, TrialRecord
from cbrun.runfolder import REPORT, read_record
from cbrun.trial import denylist, network, verdict
from cbrun.trial.gateway.control import Slot
from cbrun.trial.grading import Grader, reference_file
from cbrun.trial.instruction import instruction
from cbrun.trial.job import Trial
from cbrun.trial.reference import reference_report
from cbrun.trial.replay import Scripts, link_or_copy
from cbrun.trial.secrets import Masker, plain_url
from cbrun.trial.solve import Solve
from cbrun.trial.stages import host_values, solve_policy
from cbrun.trial.workbench import Workbench

SOLVED = "solved.json"
"""The record so far, once only judging is left. A folder that has it is never solved again."""


def run_trial(trial: Trial) -> TrialRecord:
    """Whatever happens, the result is a record. It is on disk, unless only an interrupted judging is left."""
    with verdict.recording(trial, pending=trial.folder / SOLVED), trial.session.gateway.slot() as slot:
        if not trial.turn:
            trial.await_turn()
        if (trial.folder / SOLVED).exists():
            _grade_saved(trial, slot)
        elif trial.job.agent:
            _solve_and_grade(trial, trial.job.agent, slot)
        else:
            raise CannotRun("This trial has no saved submission to judge.")
    return trial.record


def _solve_and_grade(trial: Trial, agent: Agent, slot: Slot) -> None:
    case, reports, banned, going, earlier = trial.case, [], [], True, None
    wiring = _wire(trial, agent)
    with trial.during("images"):
        images = _images(trial, agent)
        references = [reference_report(trial, step, images, slot) for step in case.steps]
    with Workbench(trial, agent, images, wiring, slot) as bench:
        for step, reference in zip(case.steps, references, strict=True):
            if step.prompt and not going:
                continue
            last = step is case.steps[-1]
            folder = trial.folder if last else trial.folder / "steps" / step.name
            with Grader(trial, step, images.judge, slot) as grader:
                trial.await_turn()
                scripts = Scripts(trial.job, step, images, folder, trial.masker)
                if step.prompt:
                    text = instruction(case, step, agent, trial.rules)
                    trial.note(prompt_by_reference=trial.record.prompt_by_reference or text.by_reference)
                    scripts.add_solve(bench.stage, text, earlier and os.path.relpath(earlier, folder))
                    banned = Solve(bench, step, folder).run(text)
                if not last:
                    earlier = _keep_submission(trial, step, folder)
                elif step.grading.where != "live":
                    bench.close()
                    _mark_solved(trial)
                report = _grade(trial, grader, scripts, folder, bench, reference, banned)
            reports.append(report)
            going = verdict.may_go_on(trial, step, report) and going
            _note_step(trial, step, report, folder)
    verdict.conclude(trial, reports)


def _grade_saved(trial: Trial, slot: Slot) -> None:
    """Judge the submission in the folder: a solve that an earlier process finished, or one to be rescored."""
    job, step = trial.job, trial.case.steps[-1]
    if step.grading.where == "live":
        raise CannotRun("This task is graded in the live solve container, so it cannot be rescored.")
    solved = read_record(trial.folder / SOLVED, TrialRecord)
    trial.record = verdict.reopened(solved, job.record)
    with trial.during("images"):
        if recorded := solved.judge_image_id and find(solved.judge_image_id):
            agent_images.prepare_tools()
            _preflight(trial)
            images = Images(solve=recorded, judge=recorded)
        else:
            images = _images(trial, None)
            verdict.note_other_image(trial, solved)
        reference = reference_report(trial, step, images, slot)
    with Grader(trial, step, images.judge, slot) as grader:
        banned = trial.case.denylist
        findings = denylist.scan(trial.folder / "workspace.tar.gz", banned) if banned else []
        scripts = Scripts(job, step, images, trial.folder, trial.masker)
        report = _grade(trial, grader, scripts, trial.folder, None, reference, findings)
    _note_step(trial, step, report, trial.folder)
    verdict.conclude(trial, [report])


def _wire(trial: Trial, agent: Agent) -> Wiring:
    wiring, case = wire(agent, os.environ), trial.case
    for step in case.steps:
        network.check_endpoints(solve_policy(case, trial.rules, step, wiring))
    commands = [command for step in case.steps for command in step.commands()]
    asked = [host_values(names) for names in (case.forward, *(command.forward for command in commands))]
    trial.masker = Masker.of(wiring.forwarded, network.host_proxies(os.environ), *asked)
    trial.session.protect(trial.masker)
    model = wiring.settings.get("CBRUN_MODEL", trial.record.resolved_model)
    trial.note(env_keys=tuple(sorted({*wiring.forwarded, *case.forward.values()})), resolved_model=model)
    trial.note(endpoint=plain_url(wiring.endpoints[0]) if wiring.endpoints else None)
    return wiring


def _preflight(trial: Trial) -> None:
    if check := trial.case.preflight:
        once(("preflight", trial.case.id, trial.record.case_hash), check)


def _images(trial: Trial, agent: Agent | None) -> Images:
    if agent and agent.is_oracle and not all(step.reference for step in trial.case.steps if step.prompt):
        raise CannotRun("This case has no reference solution for oracle to play.")
    rules = trial.rules
    _preflight(trial)
    images = agent_images.prepare(
        trial.case, agent, trial.job.clis, force=rules.force_image, allow_emulated=rules.allow_emulated
    )
    trial.note(judge_image_id=images.judge.id, platform=images.judge.platform, emulated=images.emulated)
    if agent:
        trial.note(deliverable_image=images.deliverable, agent_image=images.solve.tag, agent_image_id=images.solve.id)
    return images


def _keep_submission(trial: Trial, step: Step, folder: Path) -> Path:
    """The next step replaces the trial's own copy."""
    for name in {"workspace.tar.gz", step.submission.file_name}:
        link_or_copy(trial.folder / name, folder / name)
    return folder / "workspace.tar.gz"


def _mark_solved(trial: Trial) -> None:
    if not trial.record.fault and (len(trial.case.steps) == 1 or trial.case.reward_rule == "final"):
        verdict.note_spending(trial)
        files.write_bytes(trial.folder / SOLVED, verdict.encoded(trial, trial.record))


def _grade(
    trial: Trial,
    grader: Grader,
    scripts: Scripts,
    folder: Path,
    bench: Workbench | None,
    reference: FinalReport | None,
    banned: list[Finding],
) -> FinalReport:
    violation = verdict.violation(banned)
    live = bench.stage if bench and grader.grading.where == "live" else None
    scripts.add_judge(grader.stage or live, reference_file(reference), violation)
    report = grader.grade(folder, bench, reference)
    doubt = any(not finding.proof for finding in banned)
    report = replace(report, findings=(*banned, *report.findings), needs_review=report.needs_review or doubt)
    if violation:
        report = replace(report, reward=0, reason=violation, judge_error=None)
    trial.note(denylist_violation=violation)
    files.write_bytes(folder / REPORT, verdict.encoded(trial, report))
    return report


def _note_step(trial: Trial, step: Step, report: FinalReport, folder: Path) -> None:
    if len(trial.case.steps) > 1:
        status = trial.record.terminal_status if step.prompt else None
        place = folder.relative_to(trial.folder).as_posix()
        record = StepRecord(
            name=step.name, reward=report.reward, reason=report.reason, terminal_status=status, dir=place
        )
        trial.note(steps=(*(kept for kept in trial.record.steps if kept.name != step.name), record))
