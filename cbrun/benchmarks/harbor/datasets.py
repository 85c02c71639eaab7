"""Finding task folders: on disk, in a git repository, or by a data set's name in a registry."""

import logging
import os
import re
import shutil
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from msgspec import Struct

from cbrun import files
from cbrun.benchmarks import select
from cbrun.case import Source
from cbrun.errors import InputError, suggest
from cbrun.text import one_line

log = logging.getLogger(__name__)

REGISTRY = "https://raw.githubusercontent.com/laude-institute/harbor/main/registry.json"
REGISTRY_BYTES = 256 << 20
GIT_URL = re.compile(r"(?P<url>(?:(?:https?|ssh|git|file)://[^/]*/|\w[\w.-]*@[\w.-]+:)[^@]+)(?:@(?P<ref>.+))?")
TASK_FILES = ("task.toml", "task.yaml", "instruction.md")
TASK_PARTS = (*TASK_FILES, "environment", "tests/test.sh", "solution/solve.sh")


class Place(NamedTuple):
    folder: Path
    root: Path
    """The data set's folder, which no link of a task may leave."""


class _Listed(Struct):
    name: str
    path: str
    git_url: str | None = None
    git_commit_id: str | None = None


class _Dataset(Struct):
    name: str
    version: str
    tasks: list[_Listed]


def find_tasks(source: Source) -> dict[str, Place]:
    """The tasks that a source selects, by id."""
    inner = source.options.get("path", ".")
    if (root := Path(source.location)).exists():
        root = (root.parent if root.name == "task.toml" else root).resolve()
        return _in_folder(root / inner, root, source)
    if remote := GIT_URL.fullmatch(source.location):
        root = checkout(remote["url"], remote["ref"], [inner])
        return _in_folder(root / inner, root, source)
    if re.fullmatch(r"\w[\w.-]*(@[\w.+-]+)?", source.location):
        return _in_registry(source)
    raise InputError(
        f"{source.location} is no folder here, no git URL and no name such as terminal-bench@2.0. "
        "For a package on Harbor's hub (ORG/NAME), download it with Harbor and give its folder."
    )


def _in_folder(folder: Path, root: Path, source: Source) -> dict[str, Place]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of Harbor tasks.")
    if any((folder / name).is_file() for name in TASK_FILES):
        found = {folder.name: folder}
    else:
        children = [child for child in sorted(folder.iterdir()) if child.is_dir() and not child.name.startswith(".")]
        found = {child.name: child for child in children if any((child / part).exists() for part in TASK_PARTS)}
        if not found and (deeper := next(folder.glob("*/*/task.toml"), None)):
            inner = deeper.parent.parent.relative_to(root)
            raise InputError(f"{source.location} has its tasks further down. Add: --option path={inner}")
        if (others := [child.name for child in children if child.name not in found]) and not source.ids:
            log.warning("These folders hold no part of a task, and are left out: %s", one_line(", ".join(others)))
    # A user may gather tasks by linking to them. In a download, no link is followed out of it.
    trusted = Path(source.location).exists()
    return {
        name: Place(found[name], found[name].resolve() if trusted and found[name].is_symlink() else root)
        for name in select(list(found), source)
    }


def _in_registry(source: Source) -> dict[str, Place]:
    registry = source.options.get("registry", REGISTRY)
    listed: dict[str, _Listed] = {}
    for task in _dataset(registry, source.location).tasks:
        if not re.fullmatch(r"\w[^/\\\x00-\x1f]{0,199}", task.name) or listed.setdefault(task.name, task) != task:
            raise InputError(f"{registry}: {task.name!r} is no usable name for a task, or two tasks have it.")
    tasks = [listed[name] for name in select(list(listed), source)]
    wanted: dict[tuple[str, str | None], list[str]] = {}
    for task in tasks:
        if task.git_url:
            wanted.setdefault((task.git_url, task.git_commit_id), []).append(task.path)
        elif "://" in registry:
            raise InputError(f'{registry}: the task "{task.name}" has no git_url. Only a local registry may omit it.')
    roots = {(url, ref): checkout(url, ref, paths) for (url, ref), paths in wanted.items()}

    def place(task: _Listed) -> Place:
        if task.git_url:
            root = roots[task.git_url, task.git_commit_id]
            return Place(root / task.path, root)
        # Harbor starts from the current folder.
        beside = Path(registry).parent / task.path
        folder = (beside if beside.exists() else Path(task.path).expanduser()).resolve()
        return Place(folder, folder)

    return {task.name: place(task) for task in tasks}


def _dataset(registry: str, location: str) -> _Dataset:
    name, _, version = location.partition("@")
    kept = files.cache_root() / "harbor" / f"{files.digest(registry, location)}.json"
    # A numbered version never changes, so it runs again without the registry.
    lasting = "://" in registry and version[:1].isdigit()
    if lasting and kept.exists():
        return files.read_json(kept, _Dataset)
    text = _download(registry, location) if "://" in registry else files.read_text(Path(registry), REGISTRY_BYTES)
    datasets = files.convert(files.parse_json(text, registry), list[_Dataset], registry)
    versions = {dataset.version: dataset for dataset in datasets if dataset.name == name}
    if not versions:
        hint = suggest(name, {dataset.name for dataset in datasets})
        raise InputError(f'"{name}" is no folder here, and no data set of {registry}. {hint}'.strip())
    version = version or max(versions, key=lambda v: (v == "head", [int(n) for n in re.findall(r"\d+", v)], v))
    if version not in versions:
        raise InputError(f'{name} has no version "{version}". It has: {", ".join(versions)}.')
    if lasting:
        files.write_json(kept, versions[version])
    log.info("Using %s@%s from %s", name, version, registry)
    return versions[version]


def _download(url: str, location: str) -> str:
    from http.client import HTTPException
    from urllib.request import urlopen

    _refuse_password(url)
    try:
        with urlopen(url, timeout=60) as response:
            return response.read(REGISTRY_BYTES).decode("utf-8-sig")
    except (OSError, ValueError, HTTPException) as error:
        raise InputError(
            f"{location} is no folder here, and the registry {url} could not be read: {error}. "
            "Give a folder or a git URL, or --option registry=FILE."
        ) from None


def _refuse_password(url: str) -> None:
    if re.match(r"https?://[^/]*@", url):
        raise InputError("A URL with a user or token in it would be saved in the run. Use a credential helper.")


def checkout(url: str, ref: str | None, paths: list[str]) -> Path:
    """Bring some folders of one commit into the cache. A commit that is already there needs no network."""
    _refuse_password(url)
    for path in paths:
        if path.startswith("/") or ".." in PurePosixPath(path).parts:
            raise InputError(f'{url}: the path "{path}" leads out of the repository.')
    commit = ref or "HEAD"
    if not re.fullmatch(r"[0-9a-f]{40}", commit):
        names = [commit, f"refs/tags/{commit}", f"refs/heads/{commit}"]
        listing = _git(url, None, "ls-remote", "--", url, *names)
        found = {name: sha for sha, name in (line.split("\t") for line in listing.splitlines())}
        if not (commit := next((found[name] for name in names if name in found), None)):
            raise InputError(f'{url} has no branch or tag "{ref or "HEAD"}". Give a commit with all its 40 digits.')
    # The last part names the task, where the repository is one.
    name = re.sub(r"[^\w.-]|^\.", "-", re.split("[/:]", url.rstrip("/").removesuffix(".git").rstrip("/"))[-1])
    folder = files.cache_root() / "harbor" / files.digest(url, commit) / (name or "task")
    with files.locked(folder.parent / ".lock"):
        if not (fetched := folder / ".git" / "cbrun-fetched").exists():
            log.info("Fetching %s at %s", url, commit[:12])
            shutil.rmtree(folder, ignore_errors=True)
            _git(url, None, "init", "--", str(folder))
            _git(url, folder, "remote", "add", "--", "origin", url)
            _git(url, folder, "fetch", "--depth=1", "--filter=blob:none", "origin", commit)
            fetched.touch()
        # Only a killed run leaves this behind: the lock above keeps out the others.
        (folder / ".git" / "index.lock").unlink(missing_ok=True)
        _git(url, folder, "checkout", commit, "--", *paths)
        if not shutil.which("git-lfs") and _git(url, folder, "ls-files", "--", ":(attr:filter=lfs)"):
            shutil.rmtree(folder)
            raise InputError(f"{url} keeps files in Git LFS. Install git-lfs, and run `git lfs install`.")
    return folder


def _git(url: str, folder: Path | None, *args: str) -> str:
    import sh

    # The user's line-end settings must not change a task's files, and a registry's URL must not run a command.
    settings = ["-c", "core.autocrlf=false", "-c", "core.eol=lf"]
    inherited = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    env = {**inherited, "GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
    try:
        return str(sh.Command("git")(*settings, *args, _cwd=str(folder or "."), _env=env, _tty_out=False))
    except sh.CommandNotFound:
        raise InputError(f"Fetching {url} needs git. Install it.") from None
    except sh.ErrorReturnCode as error:
        raise InputError(f"{url}: `git {args[0]}` failed: {one_line(error.stderr.decode(errors='replace'))}") from None
