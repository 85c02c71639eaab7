"""The public form of a run: an allow-list, because a hidden test's name or text can reach almost any free text."""

from pathlib import Path

from msgspec.structs import replace

from cbrun import files
from cbrun.records import StepRecord, TrialRecord
from cbrun.report.paths import inside, refuse_to_overwrite
from cbrun.report.results import status_of
from cbrun.report.summary import aggregate
from cbrun.runfolder import PLAN, RECORD, Cell, Plan, Run

# Numbers, flags, hashes, and what the user chose before the run. A new field is private until it is added here.
PUBLIC_FIELDS = """
    case_id backend model reward terminal_status agent_exit_code judge_exit_code solve_seconds judge_seconds
    agent_spec_name agent_spec_hash resolved_model run_as model_prefix env_keys setup_ok cli_version
    label config_hash case_hash cbrun_version benchmark starter network attempt tries outcome needs_review
    judge_timed_out fault token_usage dir started_at finished_at phase_seconds agent_timeout_sec judge_timeout_sec
    agent_image_id judge_image_id platform emulated limits oom_killed reasoning_effort prompt_by_reference
    tests_passed test_count passed_steps failed_step denylist_enforced denylist_fix_attempts check_rounds
""".split()  # noqa: SIM905
WITHHELD = "(withheld)"


def public_trial(trial: TrialRecord) -> TrialRecord:
    return TrialRecord(
        **{name: getattr(trial, name) for name in PUBLIC_FIELDS},
        reason=_reason(trial),
        judge_error=trial.judge_error and WITHHELD,
        error=trial.error and WITHHELD,
        denylist_violation=trial.denylist_violation and WITHHELD,
        rescored_from=trial.rescored_from and WITHHELD,
        steps=tuple(
            StepRecord(name=str(n), reward=step.reward, reason=WITHHELD, terminal_status=step.terminal_status, dir="")
            for n, step in enumerate(trial.steps, 1)
        ),
    )


def public_run(run: Run) -> Run:
    """Whoever reads trials' files must leave them alone when `plan.public` is set."""
    cells = tuple(Cell(blank=public_trial(cell.blank), attempts=cell.attempts) for cell in run.plan.cells)
    return Run(
        folder=run.folder,
        plan=Plan(run_id=run.plan.run_id, cells=cells, public=True),
        trials=[public_trial(trial) for trial in run.trials],
        earlier_tries=[public_trial(trial) for trial in run.earlier_tries],
    )


def export_public(run: Run, out: Path) -> None:
    """Write a run folder that holds only the records' public form, with their summary and page."""
    from cbrun.report.page import write_page

    refuse_to_overwrite(out)
    shared = replace(public_run(run), folder=out)
    for trial in shared.earlier_tries + shared.trials:
        if trial.dir:
            files.write_json(inside(out, trial.dir) / RECORD, trial)
    summary = {"trials": shared.trials, "aggregate": aggregate(shared.trials, shared.earlier_tries)}
    files.write_json(out / "summary.json", {"schema_version": shared.plan.schema_version, **summary})
    write_page([shared], out / "report.html")
    files.write_json(out / PLAN, shared.plan)  # Last, so that an export cut short is not taken for a run.


def _reason(trial: TrialRecord) -> str:
    status = status_of(trial)
    if status == "infra_error":
        return f"No verdict: the infrastructure failed{f' ({trial.fault})' if trial.fault else ''}."
    if status == "not_run":
        return "This trial has not run to its end."
    if status == "unscored":
        return "The benchmark withholds its answers."
    facts = {
        "The agent ran out of time.": trial.terminal_status == "timeout",
        "The agent ended with an error.": trial.terminal_status == "error",
        "The judge timed out.": trial.judge_timed_out,
        "The submission breaks the denylist.": trial.denylist_violation,
        "The submission tampered with the judge.": any(f.proof for f in trial.findings)
        and not trial.denylist_violation,
        f"{trial.tests_passed or 0} of {trial.test_count} hidden tests passed.": trial.test_count,
        f"The reward is {trial.reward or 0:g}.": not trial.test_count,
        "It needs review.": trial.needs_review,
    }
    return " ".join(text for text, holds in facts.items() if holds)
