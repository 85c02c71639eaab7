"""Proving a case sound: its reference passes, nothing else does, and its specification and image are fair."""

import logging
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from cbrun import __version__, files, interrupts
from cbrun.agents.config import from_spec
from cbrun.agents.spec import builtin_path
from cbrun.benchmarks.codingbench.cases import build_case
from cbrun.benchmarks.codingbench.folder import CaseFolder, Control, read_case, read_controls
from cbrun.case import BrokenCase, Case, Source, Step
from cbrun.errors import CbrunError, InfraError, InputError, Interrupted
from cbrun.images import agent as agent_images
from cbrun.images.build import BuildError
from cbrun.records import FinalReport, TrialRecord
from cbrun.runs import check_results, completeness
from cbrun.runs.audit import Audit, audit
from cbrun.runs.check_results import Result
from cbrun.runs.needs import Need
from cbrun.trial import logs
from cbrun.trial.job import Job, Rules, Trial
from cbrun.trial.session import Session
from cbrun.trial.standalone import judge_workspace, solve_reference
from cbrun.trial.trial import run_trial

log = logging.getLogger(__name__)

RUNS = 3
NO_REFERENCE = "there is none, so nothing shows that the tests can be passed"


def check_case(case: Case | BrokenCase, source: Source, rules: Rules) -> list[Result]:
    if isinstance(case, BrokenCase):
        return [Result("files", "defect", case.reason)]
    (home := files.cache_root() / "checks").mkdir(parents=True, exist_ok=True)
    out = Path(tempfile.mkdtemp(dir=home))
    results: list[Result] = []
    pool = ThreadPoolExecutor(2)
    try:
        check = _Check(case, rules, out, pool)
        results.extend(check.native(source) if source.benchmark == "codingbench" else check.foreign())
    except CbrunError as error:
        if isinstance(error, InfraError) and error.log:
            files.write_bytes(out / "error.log", error.log)
        if isinstance(error, BuildError):
            results.append(Result("image", "defect", f"{error} Mend the case's base_image or install_command."))
        else:
            results.append(Result("run", "error", str(error)))
    except BaseException:
        interrupts.STOP.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        if interrupts.STOP.is_set():
            shutil.rmtree(out)
    if interrupts.STOP.is_set():
        raise Interrupted
    if any(result.status in ("defect", "error") for result in results) and any(out.glob("**/*.log")):
        log.info("The logs of %s are kept in %s", case.id, out)
    else:
        shutil.rmtree(out)
    return results


class _Check:
    def __init__(self, case: Case, rules: Rules, out: Path, pool: ThreadPoolExecutor) -> None:
        self.case, self.rules, self.out, self.pool = case, rules, out, pool
        self.empty = out / "nothing"
        self.empty.mkdir()
        self.solutions: dict[str, Path] = {}

    def foreign(self) -> Iterator[Result]:
        """Another benchmark's tests may need the live container, so whole trials are all that can be run."""
        for check, backend, should_pass in (("reference", "oracle", True), ("empty", "nop", False)):
            if should_pass and not all(step.reference for step in self.case.steps if step.prompt):
                yield Result(check, "skipped", NO_REFERENCE)
                continue
            record = TrialRecord(
                case_id=self.case.id,
                backend=backend,
                label=backend,
                config_hash=backend,
                case_hash=files.digest(self.case.hashes()),
                cbrun_version=__version__,
                network=self.rules.mode(self.case),
            )
            job = Job(case=self.case, agent=from_spec(builtin_path(backend)), rules=self.rules, record=record)
            with Session() as session:
                record = run_trial(Trial(job, self.out / backend, session))
            if not record.has_verdict:
                yield Result(check, "error", record.reason)
            elif (record.outcome == "passed") == should_pass:
                yield Result(check, "ok", f"{backend} scores {record.reward:g}")
            else:
                yield Result(check, "defect", f"{backend} scores {record.reward:g}: {record.reason} Mend the task.")

    def native(self, source: Source) -> Iterator[Result]:
        path = Path(source.location) / self.case.id
        try:
            folder = read_case(path)
            controls = read_controls(path)
            whole = build_case(folder, replace(source, step_mode=False))
            stepped = build_case(folder, replace(source, step_mode=True)).steps if folder.steps else ()
        except InputError as error:
            yield Result("files", "defect", str(error))
            return
        self.case = whole
        agent_images.prepare(whole, None, (), force=self.rules.force_image, allow_emulated=self.rules.allow_emulated)
        milestones = (*folder.steps, folder.final)
        wanted = {milestone.name: completeness.suite_needs(folder, milestone) for milestone in milestones}
        imported = {need.root for found in wanted.values() for _, need in found}
        audited = self.pool.submit(audit, whole, folder, imported, self.empty, self.out / "image", self.rules)

        yield from self.suite(whole.steps[0], controls)
        for step in stepped[:-1]:
            yield from (r._replace(check=f"{step.name} {r.check}") for r in self.suite(step, []))
        if stepped and (last := self.solutions.get(stepped[-2].name)):
            report = self.judge(_as_reference(stepped[-1]), last, "gate").result()
            yield check_results.of_gate(stepped[-2].name, report)
        yield from check_results.of_image(audited.result())
        yield from self.completeness(folder, wanted, audited.result())

    def judge(self, step: Step, workspace: Path, name: str) -> Future[FinalReport]:
        case = replace(self.case, steps=(step,))
        return self.pool.submit(judge_workspace, case, workspace, self.out / step.name / name, self.rules)

    def suite(self, step: Step, controls: list[Control]) -> Iterator[Result]:
        """The checks that run one hidden suite."""
        # Without the option, one file that cannot be imported would hide the needless tests of all the others.
        lenient = _as_reference(step, PYTEST_ADDOPTS="--continue-on-collection-errors")
        empty, sound = self.judge(lenient, self.empty, "empty"), False
        if step.reference:
            solution = solve_reference(self.case, step, self.out / step.name / "solve", self.rules)
            self.solutions[step.name] = solution
            *earlier, last = ["", *filter(None, logs.tail(solution.with_name("agent.log"), 2000).splitlines())]
            if last.startswith("build_command exited"):
                said = " ".join(earlier[-3:])
                yield Result("build", "defect", f"{last} It said: {said} The agent is told to run it, so mend it.")
            runs = [self.judge(_as_reference(step), solution, f"reference-{n + 1}") for n in range(RUNS)]
            results = list(check_results.of_reference([run.result() for run in runs], self.case))
            sound = all(result.status != "defect" for result in results)
            yield from results
        else:
            yield Result("reference", "skipped", NO_REFERENCE)
            yield Result("denylist", "skipped", "there is no reference to scan")
        if not sound:
            step = replace(step, grading=replace(step.grading, calibrated=False))
        if empty.result().reward:
            empty = self.judge(step, self.empty, "empty-strictly")
        judged = [self.judge(step, control.app or self.empty, f"control-{control.name}") for control in controls]
        yield from check_results.of_empty(empty.result())
        yield from (
            check_results.of_control(control, run.result()) for control, run in zip(controls, judged, strict=True)
        )

    def completeness(
        self, folder: CaseFolder, wanted: dict[str, list[tuple[Path, Need]]], audited: Audit
    ) -> Iterator[Result]:
        told, gaps = "", {}
        for milestone in (*folder.steps, folder.final):
            own = "\n".join([files.read_text(milestone.prd), files.read_text(milestone.contract)])
            own += f"\n`{milestone.build_command}`\n"
            told += own * (milestone is not folder.final)
            texts = {f"the PRD and contract up to {milestone.name}": told}
            if milestone is folder.final:
                texts = {"the PRD and contract": own} | ({"the steps' PRDs and contracts": told} if told else {})
            solution = self.solutions.get(milestone.name)
            reference = _contents(solution) if solution else None
            for documents, text in texts.items():
                for path, need in completeness.unspecified(wanted[milestone.name], text, audited.provided, reference):
                    gaps.setdefault(
                        (path, need.text),
                        f'{path}:{need.line}: the tests need the {need.kind} "{need.text}", which {documents} do not '
                        "mention. Declare it in the contract, or change the tests.",
                    )
        yield from (Result("completeness", "inferred defect", gap) for gap in gaps.values())
        if not gaps:
            yield Result("completeness", "ok", "the specification mentions all that the tests were seen to need")


def _as_reference(step: Step, **env: str) -> Step:
    """Judged on its own, as when the tests that must run are learnt from it."""
    commands = tuple(replace(c, env={**c.env, **env, "CBRUN_CALIBRATING": "1"}) for c in step.grading.commands)
    return replace(step, grading=replace(step.grading, calibrated=False, commands=commands))


def _contents(archive: Path) -> dict[str, str]:
    """Each path of a built reference, with its text if it is source."""
    found: dict[str, str] = {}
    with tarfile.open(archive, "r|*") as members:
        for member in members:
            name = str(PurePosixPath(member.name))
            is_source = member.isreg() and (completeness.is_source(name) or name == "go.mod")
            body = members.extractfile(member) if is_source else None
            found[name] = body.read(1 << 22).decode(errors="replace") if body else ""
    return found
