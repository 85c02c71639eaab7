"""A run as the `output.jsonl` of OpenHands' benchmarks, which their converters and graders read."""

import logging
from pathlib import Path
from typing import Any

from cbrun.errors import InputError
from cbrun.records import TokenUsage, TrialRecord
from cbrun.report import predictions
from cbrun.report.paths import refuse_to_overwrite
from cbrun.runfolder import Run
from cbrun.text import count

log = logging.getLogger(__name__)


def export_openhands(run: Run, out: Path) -> None:
    """Trials that did not finish go to `output_errors.jsonl` beside it, as they do there."""
    if not any(map(predictions.was_solved, run.trials)):
        raise InputError(f"{run.folder} has no finished trial, so there is nothing to export.")
    groups = predictions.groups(run, run.trials, out)
    exports = {predictions.file_in(folder, out, "output.jsonl"): group for folder, group in groups.items()}
    for path, group in exports.items():
        refuse_to_overwrite(path)
        refuse_to_overwrite(_errors(path))
        if group[0].benchmark == "programbench":
            refuse_to_overwrite(path.parent / "run")
    for path, group in exports.items():
        solved = [trial for trial in group if predictions.was_solved(trial)]
        if group[0].benchmark == "programbench":
            predictions.copy_archives(run, solved, path.parent / "run")
        predictions.write_records(path, [_record(run, trial, _result(run, trial, path)) for trial in solved])
        log.info("Wrote %s to %s", count(len(solved), "trial"), path)
        if errors := [_record(run, t, {}) | {"error": t.reason} for t in group if not predictions.was_solved(t)]:
            predictions.write_records(_errors(path), errors)
            log.warning("Count in the %s without a result too: %s", count(len(errors), "trial"), _errors(path))
    log.warning("`history` is left empty. For the agents' steps, use `cbrun export atif`.")


def _errors(path: Path) -> Path:
    return path.with_name(f"{path.stem}_errors{path.suffix}")


def _record(run: Run, trial: TrialRecord, result: dict[str, Any]) -> dict[str, Any]:
    details = {name: getattr(trial, name) for name in ("label", "benchmark", "outcome", "reward", "needs_review")}
    instructed = trial.dir and (run.folder / trial.dir / "instruction.md").is_file()
    return {
        "instance_id": trial.case_id,
        "attempt": trial.attempt,
        "test_result": result,
        "instruction": predictions.saved_text(run, trial, "instruction.md") if instructed else None,
        "history": [],
        "metrics": _metrics(trial.token_usage),
        "error": None,
        "metadata": {"llm": {"model": trial.model or trial.label}, "details": details},
    }


def _result(run: Run, trial: TrialRecord, path: Path) -> dict[str, Any]:
    if trial.benchmark in predictions.PATCHED:
        return {"git_patch": predictions.saved_text(run, trial, "patch.diff")}
    if trial.benchmark == "programbench":
        archive = path.parent.resolve() / "run" / trial.case_id / predictions.ARCHIVE
        size = archive.stat().st_size
        return {"submission_path": str(archive), "submission_size_bytes": size, "task_image": trial.agent_image}
    if trial.benchmark == "gaia":
        details = predictions.gaia_details(run, trial)
        return {name: details.get(name) for name in ("score", "model_answer", "model_answer_raw", "ground_truth")}
    return {"reward": trial.reward}


def _metrics(usage: TokenUsage) -> dict[str, Any] | None:
    """What is unknown is left out."""
    tokens = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cached_input_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
    }
    known = {name: value for name, value in tokens.items() if value is not None}
    metrics = {"accumulated_cost": usage.cost_usd, "accumulated_token_usage": known or None}
    return {name: value for name, value in metrics.items() if value is not None} or None
