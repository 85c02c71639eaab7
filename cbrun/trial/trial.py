"""One try, from its images to its record. `_solve_and_grade` is the place to start reading."""

from msgspec.structs import replace

from cbrun import files
from cbrun.agents.config import Agent
from cbrun.errors import CannotRun
from cbrun.records import FinalReport, Finding, TrialRecord
from cbrun.runfolder import REPORT, SOLVED, WORKSPACE, read_record
from cbrun.trial import denylist, preparation, solved, steps, verdict
from cbrun.trial.gateway.control import Slot
from cbrun.trial.grading import Grader, reference_file
from cbrun.trial.instruction import instruction
from cbrun.trial.job import Trial
from cbrun.trial.reference import reference_report
from cbrun.trial.replay import Scripts
from cbrun.trial.solve import Solve
from cbrun.trial.workbench import Workbench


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
    case, reports, banned = trial.case, [], []
    # 1. Keys, images, and the reference solution's run, which says what tests must pass.
    wiring = preparation.keys(trial, agent)
    with trial.during("images"):
        images = preparation.images(trial, agent)
        references = {step.name: reference_report(trial, step, images, slot) for step in case.steps}
    # 2. One solve container for all steps (most cases have one), and a judge's container for each.
    with Workbench(trial, agent, images, wiring, slot) as bench:
        for step in steps.due(trial, reports):
            last = step is case.steps[-1]
            folder = trial.folder if last else trial.folder / "steps" / step.name
            with Grader(trial, step, images.judge, slot) as grader:
                trial.await_turn()
                scripts = Scripts(trial.job, step, images, folder, trial.masker)
                # 3. The agent works. However that ends, its workspace is then saved and scanned for banned imports.
                if step.prompt:
                    text = instruction(case, step, agent, trial.rules)
                    scripts.add_solve(bench.stage, text, steps.earlier_workspace(trial, folder))
                    banned = Solve(bench, step, folder).run(text)
                # 4. After the last step the container goes, unless the grading runs in it.
                if not last:
                    steps.keep_submission(trial, step, folder)
                elif step.grading.where != "live":
                    bench.close()
                    solved.mark(trial)
                # 5. The hidden tests.
                reports.append(_grade(grader, scripts, bench, references[step.name], banned))
    verdict.conclude(trial, reports)


def _grade_saved(trial: Trial, slot: Slot) -> None:
    """Judge the submission in the folder: a solve that an earlier process finished, or one to be rescored."""
    case, step = trial.case, trial.case.steps[-1]
    if step.grading.where == "live":
        raise CannotRun("This task is graded in the live solve container, so it cannot be rescored.")
    earlier = read_record(trial.folder / SOLVED, TrialRecord)
    trial.record = verdict.reopened(earlier, trial.job.record)
    with trial.during("images"):
        images = preparation.recorded_images(trial, earlier)
        reference = reference_report(trial, step, images, slot)
    with Grader(trial, step, images.judge, slot) as grader:
        banned = denylist.scan(trial.folder / WORKSPACE, case.denylist) if case.denylist else []
        report = _grade(grader, Scripts(trial.job, step, images, trial.folder, trial.masker), None, reference, banned)
    verdict.conclude(trial, [report])


def _grade(
    grader: Grader, scripts: Scripts, bench: Workbench | None, reference: FinalReport | None, banned: list[Finding]
) -> FinalReport:
    """Run a step's grading, let the denylist overrule it, and write its report."""
    trial, folder, violation = grader.trial, scripts.step_folder, verdict.violation(banned)
    live = bench.stage if bench and grader.grading.where == "live" else None
    scripts.add_judge(grader.stage or live, reference_file(reference), violation)
    report = grader.grade(folder, bench, reference)
    doubt = any(not finding.proof for finding in banned)
    report = replace(report, findings=(*banned, *report.findings), needs_review=report.needs_review or doubt)
    if violation:
        report = replace(report, reward=0, reason=violation, judge_error=None)
    trial.note(denylist_violation=violation)
    files.write_bytes(folder / REPORT, verdict.encoded(trial, report))
    steps.note(trial, grader.step, report, folder)
    return report
