"""The JSON files of a case, as records. Keys that cbrun has no use for are ignored."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct

from cbrun import files
from cbrun.errors import InputError

T = TypeVar("T")

Seconds = Annotated[float, Meta(ge=0, le=1e7)]
Size = Annotated[int, Meta(ge=0)]

OLD_SPELLINGS = {
    "test_command_template": "test_command",
    "language_label": "language",
    "expected_test_count": "test_count",
}


class Runner(Struct, frozen=True, kw_only=True):
    test_command_template: str
    language_label: str = "unknown"
    install_command: str = ""
    build_command: str = ""
    workdir: str = "."
    docker_gpus: str | int = ""
    judge_bans: tuple[str, ...] | str = ()


class Manifest(Struct, frozen=True, kw_only=True):
    runner: Runner
    sensitive_terms: tuple[str, ...] = ()


class LockedRunner(Struct, frozen=True, kw_only=True):
    install_command: str = ""
    build_command: str = ""


class Lock(Struct, frozen=True, kw_only=True):
    schema_version: Literal[1, 2]
    base_image: str
    runner: LockedRunner


class Equivalent(Struct, frozen=True, kw_only=True):
    import_root: str = ""


class DenylistFile(Struct, frozen=True, kw_only=True):
    ecosystem: str = ""
    install_ban: tuple[str, ...] = ()
    import_ban: tuple[str, ...] = ()
    runtime_equivalents: tuple[Equivalent, ...] = ()
    """Banned names that come with the runtime, and so cannot be removed."""


class Machine(Struct, frozen=True, kw_only=True):
    arch: Annotated[str, Meta(pattern=r"^\w*$")] = ""


class SuiteManifest(Struct, frozen=True, kw_only=True):
    test_files: Annotated[tuple[str, ...], Meta(min_length=1)]
    test_command: Annotated[str, Meta(pattern=r"\S")]
    workdir: str = ""
    support_files: tuple[str, ...] = ()
    install_command: str = ""
    build_command: str = ""
    judge_timeout_sec: Seconds = 0
    suite_wall_seconds: Seconds = 0
    suite_wall_measured_on: Machine = Machine()
    expected_test_count: Size = 0
    judge_substrates: tuple[Literal["cow_fs"], ...] = ()
    evidence: Literal["auto", "junit", "tap"] = "auto"
    junit_path: str | None = None


class Download(Struct, frozen=True, kw_only=True):
    url: Annotated[str, Meta(pattern=r"^(?i:https)://\S+$")]
    sha256: Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{64}$")]
    size: Size


class Asset(Download, frozen=True, kw_only=True):
    path: str


class Assets(Struct, frozen=True, kw_only=True):
    assets: tuple[Asset, ...]


class Resource(Download, frozen=True, kw_only=True):
    directory: str
    unpacked_size: Size | None = None
    archive: str = "zip"


class Resources(Struct, frozen=True, kw_only=True):
    destination: Annotated[str, Meta(pattern="^/")]
    resources: tuple[Resource, ...]


class Expectation(Struct, frozen=True, kw_only=True):
    reward: Annotated[float, Meta(ge=0, le=1)] = 0
    must_fail_tests: tuple[str, ...] = ()


def read(path: Path, kind: type[T]) -> T:
    return files.convert(_current(files.parse_json(files.read_text(path), path), path), kind, path)


def _current(data: Any, path: Path, key: str = "", depth: int = 5) -> Any:
    """With today's key spellings. A null is as good as an absent key."""
    if isinstance(data, str) and re.search("[\0\ud800-\udfff]", data):
        raise InputError(f"{path}: {key}: holds a NUL or half of a surrogate pair, which no command or path can.")
    if isinstance(data, list) and depth:
        return [_current(item, path, key, depth - 1) for item in data]
    if not isinstance(data, dict) or not depth:
        return data
    given = {name: _current(value, path, name, depth - 1) for name, value in data.items() if value is not None}
    return {new: given[old] for new, old in OLD_SPELLINGS.items() if old in given} | given
