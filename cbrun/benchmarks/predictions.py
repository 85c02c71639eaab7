"""Anyone's predictions, for `cbrun-judge --predictions`."""

import tarfile
import zlib
from pathlib import Path
from typing import Any

from msgspec import Struct

from cbrun import files
from cbrun.benchmarks.rows import check_id, records
from cbrun.errors import InputError


class Prediction(Struct, frozen=True, kw_only=True):
    case_id: str
    model: str
    content: bytes
    """The submission, as a trial would have saved it: a patch, an answer or an archive."""


class _Result(Struct):
    git_patch: str | None = None
    model_answer: str | int | float | None = None
    submission_path: str | None = None


class _Record(Struct):
    """SWE-bench's form, Pro's, GAIA's, and a line of OpenHands' output.jsonl."""

    instance_id: str | None = None
    task_id: str | None = None
    model_name_or_path: str | None = None
    prefix: str | None = None
    model_patch: str | None = None
    patch: str | None = None
    model_answer: str | int | float | None = None
    test_result: _Result | None = None
    attempt: int = 1
    metadata: Any = None


CONTENT_FIELDS = ("model_patch", "patch", "model_answer", "test_result")


def read_predictions(path: Path) -> list[Prediction]:
    """One prediction for each case and model, from a file or from a folder of `<id>/submission.tar.gz`.

    Of OpenHands' attempts at a case the last counts, as in its own final output.
    """
    found: dict[tuple[str, str], tuple[int, str, Prediction]] = {}
    for attempt, where, prediction in _from_folder(path) if path.is_dir() else _from_file(path):
        key = (prediction.case_id, prediction.model)
        earlier, first, other = found.setdefault(key, (attempt, where, prediction))
        if attempt > earlier:
            found[key] = (attempt, where, prediction)
        elif attempt == earlier and other != prediction:
            raise InputError(f'{where}: {first} has another prediction for "{prediction.case_id}". Keep one.')
    if not found:
        raise InputError(f"{path} holds no predictions.")
    return [prediction for _, _, prediction in found.values()]


def _from_folder(folder: Path) -> list[tuple[int, str, Prediction]]:
    return [
        (1, str(path), Prediction(case_id=path.parent.name, model=folder.resolve().name, content=_archive(path)))
        for path in sorted(folder.glob("*/submission.tar.gz"))
    ]


def _archive(path: Path) -> bytes:
    try:
        with tarfile.open(path, "r:gz") as archive:
            archive.getmembers()
        return path.read_bytes()
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read as a gzipped tar file: {error}.") from None


def _from_file(path: Path) -> list[tuple[int, str, Prediction]]:
    found = []
    for where, data in records(path):
        record = files.convert(data, _Record, where)
        case_id = record.instance_id or record.task_id
        if case_id is None:
            raise InputError(f'{where}: the field "instance_id" is missing.')
        if not any(name in data for name in CONTENT_FIELDS):
            raise InputError(f"{where}: a prediction needs one of the fields {', '.join(CONTENT_FIELDS)}.")
        content = _content(record, check_id(case_id, f"{where}: instance_id"), path, where)
        found.append((record.attempt, where, Prediction(case_id=case_id, model=_model(record, path), content=content)))
    return found


def _model(record: _Record, path: Path) -> str:
    match record.metadata:
        case {"llm": {"model": str(model)}}:
            return model
    return record.model_name_or_path or record.prefix or ("OpenHands" if record.test_result else path.stem)


def _content(record: _Record, case_id: str, path: Path, where: str) -> bytes:
    result = record.test_result or _Result()
    if result.submission_path:
        # The recorded path is that of the machine that ran the agent. The archive travels beside the file.
        archive = path.parent / "run" / case_id / "submission.tar.gz"
        if not archive.is_file():
            raise InputError(f"{where}: test_result.submission_path: there is no {archive}.")
        return _archive(archive)
    texts = (record.model_patch, record.patch, record.model_answer, result.git_patch, result.model_answer)
    try:
        return next((str(text) for text in texts if text is not None), "").encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise InputError(f"{where}: the prediction holds half of a surrogate pair, which is no character.") from None
