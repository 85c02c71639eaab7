"""GAIA: a question, perhaps a file, and one short answer that is matched on the host."""

import glob
import re
import string
from functools import cache, partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from cbrun import files
from cbrun.benchmarks import check_options, rows, select
from cbrun.bundle import NOTHING, Bundle, Entry
from cbrun.case import BrokenCase, Case, Command, Evidence, Grading, Image, Prompt, Reference, Source, Step, Submission
from cbrun.errors import InputError
from cbrun.images.runtime import TOOL_BASE
from cbrun.records import FinalReport
from cbrun.render import render

WORKDIR = "/workspace"
INDEXES = ("metadata.parquet", "metadata.jsonl")
LEVELS = {"2023_all": None, "all": None} | {f"{prefix}{n}": n for prefix in ("", "2023_level") for n in (1, 2, 3)}
WITHHELD = ("?", "")


class Row(Struct):
    task_id: str
    question: Annotated[str, Meta(pattern=r"\S")] = field(name="Question")
    level: int = field(name="Level")
    answer: str | int | float | None = field(name="Final answer")
    file_name: Annotated[str, Meta(pattern=r"^(?!\.\.?\Z|metadata\.)[^/\\\x00]*\Z")] | None = None


def load(source: Source) -> list[Case | BrokenCase]:
    check_options(source, ())
    if (level := (source.level or "all").lower()) not in LEVELS:
        raise InputError(f"--level {source.level}: use 1, 2, 3, 2023_level1, 2023_level2, 2023_level3 or 2023_all.")
    split = source.split or "validation"
    root = rows.dataset_folder(source.location, [f"2023/{split}/{name}" for name in INDEXES])
    folders = [root / "2023" / split, root / split, root]
    indexes = [Path(source.location), *(folder / name for folder in folders for name in INDEXES)]
    index = next((path for path in indexes if path.is_file()), None)
    whole = replace(source, location=str(index or source.location), ids=(), n_limit=None)
    everything = rows.read_rows(whole, Row, id_field="task_id", split=split, config="2023_all")
    found = {row.task_id: row for row in everything if LEVELS[level] in (None, row.level)}
    at_level = replace(source, location=f"Level {LEVELS[level]} of {source.location}") if LEVELS[level] else source
    chosen = [found[name] for name in select(list(found), at_level)]
    if attached := [f"2023/{split}/{glob.escape(row.file_name)}" for row in chosen if row.file_name]:
        rows.dataset_folder(source.location, attached)
    return [_case(row, [index.parent, *folders] if index else folders, source) for row in chosen]


def _case(row: Row, folders: list[Path], source: Source) -> Case | BrokenCase:
    attachment = NOTHING
    if row.file_name:
        path = next((path for folder in folders if (path := folder / row.file_name).is_file()), None)
        if path is None:
            return BrokenCase(id=row.task_id, reason=f"The attachment {row.file_name} is not in {folders[0]}.")
        attachment = Bundle(lambda: [Entry(f"{WORKDIR[1:]}/{row.file_name}", path, 0o644)])
    truth = "" if row.answer is None else str(row.answer)
    # Only the oracle's own container ever gets this file.
    reference = Reference(
        files=Bundle.of({"/cbrun/reference/answer.txt": f"<solution>{truth}</solution>\n"}),
        command=Command(name="oracle.sh", script=render("gaia/oracle.sh.j2")),
    )
    values = {"question": row.question, "attachment": row.file_name and f"{WORKDIR}/{row.file_name}"}
    step = Step(
        prompt=Prompt(template="gaia/question.md.j2", values=values),
        files=attachment,
        submission=Submission(kind="answer"),
        grading=Grading(where="host", read=partial(read, truth=truth), identity=files.digest(truth)),
        reference=None if truth.strip() in WITHHELD else reference,
    )
    named = source.image and Image(name=rows.image_name(source.image, {"id": row.task_id, "task_id": row.task_id}))
    return Case(id=row.task_id, image=named or _image(), steps=(step,), workdir=WORKDIR, tags={"level": str(row.level)})


@cache
def _image() -> Image:
    return Image(name="cbrun/gaia", stage="gaia", dockerfile=render("gaia.Dockerfile.j2"), parents={"BASE": TOOL_BASE})


def read(evidence: Evidence, *, truth: str) -> FinalReport:
    message = evidence.submission.read_bytes().decode(errors="replace")
    answer = extract_answer(message)
    score = None if truth.strip() in WITHHELD else matches(answer, truth)
    if score is None:
        reason = "This split withholds its answers. `cbrun export predictions` writes the file to submit."
    elif not answer:
        score, reason = False, "The agent gave no answer."
    else:
        tags = "" if score or "</solution>" in message else " It had no <solution> tags, so the whole message counted."
        reason = f"The answer {'matches' if score else 'does not match'} the expected one.{tags}"
    return FinalReport(
        reward=None if score is None else int(score),
        reason=reason,
        judge_mode="gaia",
        details={"model_answer": answer, "model_answer_raw": message, "ground_truth": truth, "score": score},
    )


def extract_answer(message: str) -> str:
    """The last <solution>…</solution>, or else the whole message."""
    _, opened, answer = message.rpartition("</solution>")[0].rpartition("<solution>")
    return (answer.partition("</solution>")[0] if opened else message).strip()


def matches(answer: str, truth: str) -> bool:
    """GAIA's rule. The form of the truth decides: a number, a list, or text."""
    if _number(truth) is None and re.search("[,;]", truth):
        given, wanted = re.split("[,;]", answer), re.split("[,;]", truth)
        return len(given) == len(wanted) and all(_same(*pair, "") for pair in zip(given, wanted, strict=True))
    return _same(answer, truth, string.punctuation)


def _same(answer: str, truth: str, ignored: str) -> bool:
    if (number := _number(truth)) is not None:
        return _number(re.sub("[$%,]", "", answer)) == number
    first, second = (
        re.sub(r"\s", "", text).lower().translate(str.maketrans("", "", ignored)) for text in (answer, truth)
    )
    return first == second


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
