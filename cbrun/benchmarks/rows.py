"""Data sets of one row a case: a JSONL, JSON or Parquet file, or a Hugging Face data set by name or as a folder."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from cbrun import files
from cbrun.benchmarks import select
from cbrun.case import Source
from cbrun.errors import InputError, missing_extra, suggest

T = TypeVar("T")

MAX_BYTES = 2 << 30
SUFFIXES = (".jsonl", ".json", ".parquet")
SAFE_ID = re.compile(r"\w[\w.+@-]{0,199}", re.ASCII)
"""An id names a folder of the run."""
IMAGE_NAME = re.compile(r"[a-z0-9][a-z0-9._:/-]*(:\w[\w.-]{0,127})?(@sha256:[0-9a-f]{64})?", re.ASCII)


def read_rows(
    source: Source,
    kind: type[T],
    *,
    id_field: str = "instance_id",
    split: str = "test",
    config: str = "default",
    keep: Callable[[T], bool] = lambda _: True,
    check: Callable[[T], None] = lambda _: None,
) -> list[T]:
    """The rows that a source selects, of those that `keep` admits. `source.split` wins over `split`.

    Every row must fit `kind`, selected or not. `check` is for what takes too long for that: it gets the selected
    rows, and raises ValueError with the field's name.
    """
    found: dict[str, tuple[str, T]] = {}
    for path in data_files(source.location, source.split or split, config):
        for where, data in records(path):
            row = files.convert(data, kind, where)
            name = check_id(getattr(row, id_field), f"{where}: {id_field}")
            # Two ids that differ only in case would share a folder on macOS.
            first, other = found.setdefault(name.lower(), (where, row))
            if other != row:
                raise InputError(f'{where}: {id_field}: "{name}" is also the id of {first}, which differs. Keep one.')
    kept = {getattr(row, id_field): (where, row) for where, row in found.values() if keep(row)}
    selected = [kept[name] for name in select(list(kept), source)]
    for where, row in selected:
        try:
            check(row)
        except ValueError as error:
            raise InputError(f"{where}: {error}") from None
    return [row for _, row in selected]


def check_id(name: str, where: str) -> str:
    if not SAFE_ID.fullmatch(name):
        raise InputError(f"{where}: {name[:80]!r} is no usable id. Use up to 200 letters, digits and . _ - + @.")
    return name


def records(path: Path) -> Iterator[tuple[str, Any]]:
    """Each record of a file, after the words that say where it stands.

    The content tells the form, since JSON lines are often saved as `.json`. A JSON object of objects is a table
    keyed by id.
    """
    if path.suffix.lower() == ".parquet":
        yield from _parquet(path)
        return
    text = files.read_text(path, MAX_BYTES)
    if re.match(r"\s*\{[^\n]*(\}[ \t]*\n\s*\S|\n\s*\{)", text):
        # Only "\n" ends a line: a JSON string may hold U+2028 as it is. Files joined by `cat` keep their marks.
        for number, line in enumerate(text.split("\n"), 1):
            if line := line.removeprefix("\ufeff").strip():
                yield _line(line, f"{path}: line {number}")
        return
    if not (start := re.search(r"\S", text)):
        return
    data = files.parse_json(text, path)
    if isinstance(data, list):
        yield from ((f"{path}: row {number}", row) for number, row in enumerate(data, 1))
    elif isinstance(data, dict) and data and all(isinstance(row, dict) for row in data.values()):
        yield from ((f'{path}: row "{key}"', {"instance_id": key, **row}) for key, row in data.items())
    else:
        yield f"{path}: line {len(text[: start.end()].splitlines())}", data


def _line(text: str, where: str) -> tuple[str, Any]:
    try:
        return where, files.parse_json(text, where)
    except InputError as error:
        raise InputError(str(error).replace("(line 1, column", "(column")) from None


def _parquet(path: Path) -> Iterator[tuple[str, Any]]:
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise missing_extra("datasets", "Reading Parquet") from None
    try:
        rows = (row for batch in pyarrow.parquet.ParquetFile(path).iter_batches(256) for row in batch.to_pylist())
        yield from ((f"{path}: row {number}", row) for number, row in enumerate(rows, 1))
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path}: cannot be read as Parquet: {error}") from None


def data_files(location: str, split: str, config: str = "default") -> list[Path]:
    """The files of one split. A file is its own split."""
    if Path(location).is_file():
        return [Path(location)]
    check_id(split, "--split")
    patterns = _patterns(dataset_folder(location, ["README.md"]) / "README.md", location, split, config)
    folder = dataset_folder(location, patterns)
    found = sorted({path for pattern in patterns for path in folder.glob(pattern) if path.suffix.lower() in SUFFIXES})
    if not found:
        raise InputError(f'{location} has no split "{split}": nothing matches {" or ".join(patterns)}.')
    return found


def _patterns(card: Path, location: str, split: str, config: str) -> list[str]:
    """Where a data set's card says that a split is, or else where the Hub's own tools put it."""
    from ruamel.yaml import YAML, YAMLError

    header = re.match(r"---\n(.*?\n)---", files.read_text(card), re.DOTALL) if card.is_file() else None
    try:
        declared = YAML(typ="safe", pure=True).load(header[1])["configs"] if header else []
        configs = {
            item["config_name"]: {part["split"]: part["path"] for part in item["data_files"]} for item in declared
        }
    except (YAMLError, KeyError, TypeError):
        configs = {}
    if not configs:
        return [f"data/{split}-*", f"{split}.*"]
    if config == "default" and len(configs) == 1:
        (config,) = configs
    if config not in configs:
        raise InputError(f'{location} has no configuration "{config}". {suggest(config, configs)}')
    if (paths := configs[config].get(split)) is None:
        raise InputError(f'{location} has no split "{split}". {suggest(split, configs[config])}')
    return [paths] if isinstance(paths, str) else paths


def dataset_folder(location: str, patterns: Sequence[str]) -> Path:
    """The folder of a data set. For a Hugging Face name, the files that match `patterns` are downloaded first."""
    if (path := Path(location)).exists():
        return path if path.is_dir() else path.parent
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", location) or path.suffix.lower() in SUFFIXES:
        raise InputError(f"{location}: there is no such file or folder, and it is no Hugging Face name (owner/name).")
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise missing_extra("datasets", f"Downloading {location}") from None
    try:
        return Path(snapshot_download(location, repo_type="dataset", allow_patterns=list(patterns)))
    except Exception as error:  # The library lets its HTTP client's errors through, and these share no base class.
        said = " ".join(str(error).split())[:300]
        raise InputError(
            f"{location} is no file here, and Hugging Face did not give it. Check the name; a gated data set needs "
            f"HF_TOKEN.\n  The Hub's client said: {said}"
        ) from None


def image_name(template: str, fields: Mapping[str, Any]) -> str:
    """Fill each `{field}` of `--image` from a row. Docker allows capitals only in the tag, so the rest loses them."""
    texts = {name: value for name, value in fields.items() if isinstance(value, str)}

    def value(match: re.Match[str]) -> str:
        if match[1] not in texts:
            raise InputError(f'--image {template}: a row has no field "{match[1]}". {suggest(match[1], texts)}')
        return texts[match[1]]

    filled = re.sub(r"\{([^{}]*)\}", value, template)
    tag = re.search(r":[^/:]*$|$", filled)
    assert tag
    name = filled[: tag.start()].lower() + tag[0]
    if not IMAGE_NAME.fullmatch(name):
        raise InputError(f"{name[:200]!r}, from {template[:200]}, is not a name that Docker allows for an image.")
    return name
