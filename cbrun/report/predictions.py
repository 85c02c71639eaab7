"""A run's submissions, in the form that each benchmark's own harness or leaderboard takes."""

import json
import logging
import re
import shutil
import tarfile
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cbrun import files
from cbrun.errors import InputError
from cbrun.records import TrialRecord
from cbrun.report.paths import inside, refuse_to_overwrite
from cbrun.runfolder import Run
from cbrun.text import count

log = logging.getLogger(__name__)

PATCHED = ("swebench", "swebench-multimodal", "swebench-pro")
BENCHMARKS = (*PATCHED, "programbench", "gaia")
ARCHIVE = "submission.tar.gz"


def export_predictions(run: Run, out: Path) -> None:
    known = [trial for trial in run.trials if trial.benchmark in BENCHMARKS]
    if not known:
        raise InputError(f"{run.folder} has no trial of a benchmark that takes predictions ({', '.join(BENCHMARKS)}).")
    trials = [trial for trial in known if was_solved(trial)]
    if not trials:
        raise InputError(f"{run.folder} has no finished trial, so there is nothing to export.")
    if left := len(run.trials) - len(trials):
        log.warning("Left out: %s that did not finish, or of another benchmark.", count(left, "trial"))

    exports = {}
    for folder, group in groups(run, trials, out).items():
        benchmark = group[0].benchmark
        if benchmark == "programbench":
            exports[folder or out] = (group, None)
        else:
            name = "predictions.json" if benchmark == "swebench-pro" else "predictions.jsonl"
            exports[file_in(folder, out, name)] = (group, [_prediction(run, trial) for trial in group])
    for path in exports:
        refuse_to_overwrite(path)
    for path, (group, records) in exports.items():
        if records is None:
            copy_archives(run, group, path)
        else:
            # SWE-bench's harness goes by the suffix, Pro's reads only an array, and GAIA's form only lines.
            array = group[0].benchmark == "swebench-pro" or (path.suffix == ".json" and group[0].benchmark != "gaia")
            write_records(path, records, array=array)
        log.info("Wrote %s to %s", count(len(group), "prediction"), path)


def was_solved(trial: TrialRecord) -> bool:
    """The agent had its full chance, whatever became of the grading."""
    return trial.has_verdict or (trial.judge_seconds is not None and trial.fault in (None, "judge"))


def groups(run: Run, trials: Sequence[TrialRecord], out: Path) -> dict[Path | None, list[TrialRecord]]:
    """The trials that may share a file: one benchmark, agent and attempt, and each case once.

    Several groups get a folder each, under `out` without its suffix. The key of an only group is None.
    """
    if run.plan.public:
        raise InputError(f"{run.folder} is a public export, which holds no submissions. Export from the run itself.")
    found: dict[tuple[Any, ...], list[TrialRecord]] = {}
    versions: Counter[tuple[Any, ...]] = Counter()
    for trial in trials:
        key = (trial.benchmark, trial.label, trial.config_hash, trial.attempt)
        versions[*key, trial.case_id] += 1
        found.setdefault((*key, versions[*key, trial.case_id]), []).append(trial)
    if len(found) == 1:
        return {None: list(trials)}
    root, folders = out if out.is_dir() else out.with_suffix(""), {}
    for (_, label, _, attempt, _), group in found.items():
        name = re.sub(r"[^\w-]+", "-", f"{label[:100]}-attempt-{attempt}")
        folders[root / (f"{name}-{len(folders) + 1}" if root / name in folders else name)] = group
    log.warning("The run has several agents, attempts or benchmarks. Each gets a folder in %s.", root)
    return folders


def file_in(folder: Path | None, out: Path, usual_name: str) -> Path:
    """`out` may name the file or its folder."""
    names_file = bool(out.suffix) and not out.is_dir()
    if folder:
        return folder / (out.name if names_file else usual_name)
    return out / usual_name if out.is_dir() else out


def saved_text(run: Run, trial: TrialRecord, name: str) -> str:
    """A saved file, with its line ends as they are."""
    path = inside(run.folder, trial.dir) / name
    if not path.is_file():
        raise InputError(f"{path} is missing, so this trial cannot be exported.")
    return path.read_bytes().decode(errors="surrogateescape")


def gaia_details(run: Run, trial: TrialRecord) -> dict[str, Any]:
    report = run.final_report(trial)
    if not report or not isinstance(report.details.get("model_answer"), str):
        raise InputError(f"{run.folder / trial.dir} has no final_report.json with an answer, so it cannot be exported.")
    return report.details


def _prediction(run: Run, trial: TrialRecord) -> dict[str, str]:
    if trial.benchmark == "gaia":
        return {"task_id": trial.case_id, "model_answer": gaia_details(run, trial)["model_answer"]}
    patch = saved_text(run, trial, "patch.diff")
    if patch.strip() and not re.search(r"^(diff --git |--- )", patch, re.MULTILINE):
        log.warning("%s: its patch.diff is no diff, and will not apply.", trial.dir)
    if trial.benchmark == "swebench-pro":
        # The prefix becomes part of file names.
        return {"instance_id": trial.case_id, "patch": patch, "prefix": re.sub(r"[^\w.-]+", "-", trial.label)}
    return {"instance_id": trial.case_id, "model_name_or_path": trial.label, "model_patch": patch}


def write_records(path: Path, records: list[dict[str, Any]], *, array: bool = False) -> None:
    """The file appears only once it has been read back whole."""
    with files.replacing(path) as scratch:
        lines = [json.dumps(record, allow_nan=False) + "\n" for record in records]
        scratch.write_text("[\n" + ",".join(lines) + "]\n" if array else "".join(lines), encoding="ascii")
        text = scratch.read_text(encoding="ascii")
        if (json.loads(text) if array else [json.loads(line) for line in text.splitlines()]) != records:
            raise InputError(f"{path} did not read back as it was written. Check the disk.")


def copy_archives(run: Run, trials: Sequence[TrialRecord], out: Path) -> None:
    """`out/<id>/submission.tar.gz`, as `programbench eval` reads it."""
    for trial in trials:
        source = inside(run.folder, trial.dir) / ARCHIVE
        with files.replacing(inside(out, trial.case_id) / ARCHIVE) as scratch:
            try:
                shutil.copyfile(source, scratch)
                with tarfile.open(scratch, "r:gz") as archive:
                    archive.getmembers()
            except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
                raise InputError(f"{source} cannot be exported: {error}") from None
