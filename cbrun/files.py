"""Reading the user's files as they are really saved, and writing ours so that a crash loses nothing."""

import fcntl
import hashlib
import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from cbrun.errors import InputError, suggest

T = TypeVar("T")

PACKAGE = Path(__file__).parent
MAX_TEXT_BYTES = 16 << 20


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """The text of a user's file, with LF line ends and no byte-order mark."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise InputError(f"{path}: the file is over the limit of {limit >> 20} MB.")
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: byte {error.start} is not UTF-8 (line {line}). Save the file as UTF-8.") from None


def parse_json(text: str, where: str | Path) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found and found[key] != value:
                raise InputError(f'{where}: the key "{key}" stands twice, with different values. Keep one.')
            found[key] = value
        return found

    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        fault = _json_fault(text[: error.pos].rstrip(), text[error.pos :]) or error.msg
        raise InputError(f"{where}: not valid JSON: {fault} (line {error.lineno}, column {error.colno}).") from None
    except RecursionError:
        raise InputError(f"{where}: the JSON is nested too deeply.") from None


def _json_fault(before: str, after: str) -> str | None:
    """The usual slips, for which the parser only says what it expected."""
    if not before and not after:
        return "the file is empty"
    if after.startswith(("//", "/*", "#")):
        return "JSON allows no comments"
    if before.endswith(",") and after.startswith(("}", "]")):
        return "JSON allows no comma after the last item"
    return None


def read_json(path: Path, kind: type[T]) -> T:
    return convert(parse_json(read_text(path), path), kind, path)


def read_yaml(path: Path, kind: type[T]) -> T:
    """Read a YAML file into `kind`. An error gives the line."""
    from ruamel.yaml import YAMLError

    from cbrun.fitting import load_yaml

    text = read_text(path)
    try:
        data = load_yaml(text, kind)
    except (YAMLError, ValueError, KeyError, TypeError, RecursionError) as error:
        # The library's full message quotes the values, and one may be a key.
        mark = getattr(error, "problem_mark", None)
        problem = str(getattr(error, "problem", "it cannot be parsed")).split(" with value ")[0]
        raise InputError(f"{path}{f':{mark.line + 1}' if mark else ''}: not valid YAML: {problem}.") from None
    return convert(data, kind, path, yaml_text=text)


def read_settings(path: Path, kind: type[T]) -> T:
    """Read a file that a person wrote, in JSON or else in YAML."""
    from cbrun.fitting import fit

    if path.suffix.lower() != ".json":
        return read_yaml(path, kind)
    return convert(fit(parse_json(read_text(path), path), kind), kind, path)


def convert(data: Any, kind: type[T], where: str | Path, *, yaml_text: str = "") -> T:
    """Check parsed data against a record type. An error names the key and the nearest right name."""
    try:
        return msgspec.convert(data, kind, strict=False)
    except msgspec.ValidationError as error:
        fault, _, at = str(error).partition(" - at ")
    keys = [int(index) if index else name for name, index in re.findall(r"\.([\w-]+)|\[(\d+)\]", at)]
    label = at.rpartition("$")[2].strip("`.")
    hint = ""
    if wrong := re.search(r"unknown field `(.*)`|Invalid enum value '(.*)'", fault):
        hint = suggest(wrong[1] or wrong[2] or "", _choices(msgspec.inspect.type_info(kind), keys))
        keys += [wrong[1]] if wrong[1] else []
    elif re.search(r"Expected `(int \| )?str.*got `(int|float|bool|date)`", fault):
        hint = "Put the value in quotes."
    place = f"{where}:{yaml_line(yaml_text, keys)}" if yaml_text else where
    raise InputError(f"{place}: {f'{label}: ' if label else ''}{fault.replace('`', chr(34))}. {hint}".strip())


def _choices(info: Any, keys: list[str | int]) -> list[str]:
    """The field names or literal values that a type allows at a path."""
    if hasattr(info, "types"):
        return [name for member in info.types for name in _choices(member, keys)]
    if hasattr(info, "item_type"):
        return _choices(info.item_type, keys[1:])
    fields = {field.encode_name: field.type for field in getattr(info, "fields", ())}
    if keys:
        return _choices(fields.get(keys[0]), keys[1:])
    return list(fields) or [str(value) for value in getattr(info, "values", ())]


def yaml_line(text: str, keys: list[str | int]) -> int:
    """The line of the deepest part of a path that the document has."""
    from ruamel.yaml import YAML

    node, line = YAML().load(text), 0
    for key in keys:
        try:
            node, line = node[key], node.lc.data[key][0]
        except (LookupError, TypeError, AttributeError):
            break
    return line + 1


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` in one step if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}.part")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n")


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Exclude other processes and threads; freed if the holder is killed. Without `wait`: BlockingIOError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def cache_root() -> Path:
    """Where lasting host-side caches live. `--cache-root` sets the variable."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cbrun"
    return Path(os.environ.get("CBRUN_CACHE_ROOT") or default)


def digest(*parts: Any) -> str:
    """A stable hash of plain values, records and bundles."""
    encoded = msgspec.json.encode(parts, order="deterministic", enc_hook=lambda bundle: bundle.digest)
    return hashlib.sha256(encoded).hexdigest()[:16]
