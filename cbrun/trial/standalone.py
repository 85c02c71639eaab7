"""Judging a submission, or playing a reference, outside any run."""

from pathlib import Path

from cbrun import __version__, files
from cbrun.case import Case, Step
from cbrun.errors import CannotRun, InputError, Interrupted
from cbrun.images import agent as agent_images
from cbrun.records import FinalReport, TrialRecord
from cbrun.runfolder import RECORD, REPORT, SOLVED, read_record
from cbrun.trial import reference, workspace
from cbrun.trial.job import Job, Rules, Trial
from cbrun.trial.session import Session
from cbrun.trial.trial import run_trial

DEFAULT_RULES = Rules()
CULPRITS = {"engine": "the Docker engine", "build": "an image's build", "disk": "the disk", "judge": "the judge"}


def _job(case: Case, rules: Rules) -> Job:
    record = TrialRecord(
        case_id=case.id,
        backend="workspace",
        label="workspace",
        config_hash="",
        case_hash=files.digest(case.hashes()),
        cbrun_version=__version__,
        network=rules.mode(case),
        denylist_enforced=bool(case.denylist),
        judge_timeout_sec=rules.judge_sec(case.steps[-1].grading),
    )
    return Job(case=case, agent=None, rules=rules, record=record)


def judge_workspace(case: Case, submission: Path, out: Path, rules: Rules = DEFAULT_RULES) -> FinalReport:
    """Grade a folder or a tar (or a patch or answer file) as the case's last step. `out` gets a trial's files."""
    job, step = _job(case, rules), case.steps[-1]
    if step.submission.file_name.endswith(".tar.gz"):
        workspace.pack(submission, out / step.submission.file_name)
    else:
        files.write_bytes(out / step.submission.file_name, files.read_text(submission).encode())
    files.write_json(out / SOLVED, job.record)
    with Session() as session:
        record = run_trial(Trial(job, out, session))
    for name in (SOLVED, RECORD):
        (out / name).unlink(missing_ok=True)
    if session.stop.is_set():
        raise Interrupted
    if not (out / REPORT).exists():
        if record.outcome == "not_run":
            raise (InputError if record.fault == "input" else CannotRun)(record.reason)
        error = f"Nothing was judged, because {CULPRITS.get(record.fault or '', 'cbrun')} failed. {record.reason}"
        files.write_json(out / REPORT, FinalReport(reward=None, reason=error, judge_error=error))
    return read_record(out / REPORT, FinalReport)


def solve_reference(case: Case, step: Step, out: Path, rules: Rules = DEFAULT_RULES) -> Path:
    """The submission that `oracle` makes for one step, from an empty start. Its output is `out`/agent.log."""
    if not step.reference:
        raise CannotRun(f"{case.id} has no reference solution.")
    out.mkdir(parents=True, exist_ok=True)
    images = agent_images.prepare(case, None, (), force=rules.force_image, allow_emulated=rules.allow_emulated)
    with Session() as session, session.gateway.slot() as slot:
        reference.play(Trial(_job(reference.alone(case, step), rules), out, session), images, slot)
    return out / step.submission.file_name
