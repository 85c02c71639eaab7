"""SWE-bench Multimodal: JavaScript repositories whose issues have pictures."""

import hashlib
import http.client
import logging
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from cbrun import files
from cbrun.benchmarks import check_options, swebench
from cbrun.benchmarks.rows import read_rows
from cbrun.benchmarks.swebench_package import harness
from cbrun.bundle import Bundle
from cbrun.case import BrokenCase, Case, Evidence, Grading, Source
from cbrun.errors import CannotRun, InputError
from cbrun.records import FinalReport

log = logging.getLogger(__name__)

SOLVEABLE = "SOLVEABLE"
PICTURES = "/environment/pictures"
MAX_DOWNLOAD_BYTES = 64 << 20
SIGNATURES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpg", b"GIF8": "gif", b"RIFF": "webp"}


class Asset(Struct):
    path: Annotated[str, Meta(pattern=r"\A(?!/|(.*/)?\.\.(/|\Z)).+\Z")]
    url: str


class Assets(Struct):
    problem_statement: list[str] | None = None
    test_patch: list[Asset] | None = None


class Row(swebench.Row, kw_only=True):
    image_assets: Assets | str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.image_assets, str):
            try:
                self.image_assets = msgspec.json.decode(self.image_assets or "{}", type=Assets)
            except msgspec.DecodeError as error:
                raise ValueError(f"image_assets: {error}") from None

    @property
    def withheld(self) -> bool:
        """The test split keeps its tests to itself."""
        return not (self.test_patch or self.FAIL_TO_PASS or self.PASS_TO_PASS)


class Annotation(Struct):
    keywords: list[str]


class Annotations(Struct):
    annotations: dict[str, Annotation]


def load(source: Source) -> list[Case | BrokenCase]:
    check_options(source, ["annotations"])
    harness("constants")
    solvable = None
    if path := source.options.get("annotations"):
        notes = files.read_json(Path(path), Annotations).annotations
        solvable = {name for name, note in notes.items() if SOLVEABLE in map(str.upper, note.keywords)}
        if not solvable:
            raise InputError(f'{path}: no task has the keyword "{SOLVEABLE}" (so spelt).')

    def keep(row: Row) -> bool:
        return solvable is None or bool(source.ids) or row.instance_id in solvable

    def case(row: Row) -> Case | BrokenCase:
        tags = {} if solvable is None else {"solveable": "yes" if row.instance_id in solvable else "no"}
        try:
            return _case(source, row, tags)
        except CannotRun as error:
            return BrokenCase(id=row.instance_id, reason=str(error))

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(case, read_rows(source, Row, split="dev", keep=keep, check=swebench.check)))


def _case(source: Source, row: Row, tags: dict[str, str]) -> Case:
    assets = row.image_assets if isinstance(row.image_assets, Assets) else Assets()
    places, pictures = {}, {}
    for number, url in enumerate(dict.fromkeys(assets.problem_statement or ()), 1):
        content = download(url) or b""
        if suffix := next((suffix for start, suffix in SIGNATURES.items() if content.startswith(start)), None):
            places[url] = f"{PICTURES}/{number}.{suffix}"
            pictures[places[url]] = content
        else:
            log.warning("%s: the agent goes without %s, which is gone or is no picture.", row.instance_id, url)
    hidden = {}
    for asset in assets.test_patch or ():
        if (content := download(asset.url)) is None:
            raise CannotRun(f"Its tests need {asset.url}, which is gone.")
        hidden[asset.path] = content
    grading = Grading(where="host", read=_unscored) if row.withheld else swebench.grading(row, hidden)
    return swebench.make_case(source, row, grading, Bundle.of(pictures), pictures=places, tags=tags)


def _unscored(_: Evidence) -> FinalReport:
    reason = "This split withholds its tests. Submit the file from `cbrun export predictions`."
    return FinalReport(reward=None, reason=reason, judge_mode="swebench")


def download(url: str) -> bytes | None:
    """What an address holds, kept in the cache; None if it is gone. A passing fault must not change the task."""
    path = files.cache_root() / "swebench" / hashlib.sha256(url.encode(errors="replace")).hexdigest()
    if path.exists():
        return path.read_bytes()
    if not url.startswith(("http://", "https://")):
        return None
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            content = response.read(MAX_DOWNLOAD_BYTES + 1)
            if len(content) > MAX_DOWNLOAD_BYTES:
                return None
            content += response.read()  # Only this raises if the transfer was cut short.
    except (OSError, ValueError, http.client.HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError) and error.code in (403, 404, 410):
            return None
        raise CannotRun(f"{url} could not be downloaded: {error}.") from None
    files.write_bytes(path, content)
    return content
