"""Finding cases, and reading one's manifests. Every path that comes out exists and lies inside its case."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cbrun import files
from cbrun.benchmarks.codingbench import manifests
from cbrun.benchmarks.codingbench.manifests import Asset, DenylistFile, Expectation, Resources, SuiteManifest
from cbrun.errors import InputError, suggest

JUDGE_BANS = ("socket", "network", "subprocess", "filesystem_outside_workspace")
IMAGE_NAME = r"[a-zA-Z0-9][\w.:/@-]*"


class Milestone(NamedTuple):
    """A specification with its hidden suite: the whole case ("final"), or one step."""

    name: str
    prd: Path
    contract: Path
    folder: Path
    manifest_path: Path
    manifest: SuiteManifest
    test_files: dict[str, str]
    """As the manifest spells each → as it is on disk, relative to `folder`."""
    workdir: str
    build_command: str
    assets: tuple[Asset, ...]
    code: Path | None


class Control(NamedTuple):
    name: str
    app: Path | None
    """None is an empty workspace: git cannot keep an empty folder."""
    expect: Expectation


class CaseFolder(NamedTuple):
    path: Path
    manifest_path: Path
    language: str
    base_image: str
    install_command: str
    gpus: str | None
    judge_bans: tuple[str, ...]
    sensitive_terms: tuple[str, ...]
    denylist: DenylistFile | None
    hardware: Path | None
    env: Path | None
    resources: tuple[Path, Resources] | None
    final: Milestone
    steps: tuple[Milestone, ...]

    @property
    def starter(self) -> bool:
        return self.path.resolve().parent == (files.PACKAGE / "cases").resolve()


def discover(root: Path) -> list[str]:
    """The ids under a cases root. A folder that looks like a case is one, so that a broken one is reported."""

    def is_case(folder: Path) -> bool:
        try:
            names = {child.name.lower() for child in folder.iterdir()}
        except OSError as error:
            return isinstance(error, PermissionError)
        return "milestones" in names or {"public", "source"} <= names or (folder / "source/manifest.json").exists()

    try:
        found = sorted(child.name for child in root.iterdir() if child.name[0] not in "_." and is_case(child))
    except OSError as error:
        raise InputError(f"{root}: cannot be read as a folder of cases: {error.strerror}.") from None
    if not found and is_case(root):
        raise InputError(f"{root} is one case, not a folder of cases. Use --cases-root {root.parent}.")
    return found


def read_case(case: Path) -> CaseFolder:
    try:
        return _read_case(case)
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}.") from None


def read_controls(case: Path) -> list[Control]:
    folder = find(case, "controls", folder=True)
    names = sorted(child.name for child in folder.iterdir() if child.is_dir()) if folder else []
    return [
        Control(
            name,
            find(case, f"controls/{name}/app", folder=True),
            manifests.read(need(case, f"controls/{name}/expect.json"), Expectation),
        )
        for name in names
        if name[0] not in "_."
    ]


def find(case: Path, relative: str, *, folder: bool | None = False) -> Path | None:
    """A file of the case (a folder; with None, either), in whichever letter case it was saved."""
    at, linked = os.fspath(case), False
    for part in PurePosixPath(relative).parts:
        try:
            children = {child.name: child for child in os.scandir(at)}
        except (FileNotFoundError, NotADirectoryError):
            return None
        names = [part] if part in children else sorted(name for name in children if name.lower() == part.lower())
        if len(names) > 1:
            raise InputError(f"{at}: both {' and '.join(names)} could be {part}. Keep one.")
        if not names:
            return None
        at, linked = children[names[0]].path, linked or children[names[0]].is_symlink()
    path = Path(at)
    if linked:
        require_inside(case, path)
    if folder is not None and not (path.is_dir() if folder else path.is_file()):
        raise InputError(f"{path}: must be a {'folder' if folder else 'file'}.")
    return path


def need(case: Path, relative: str) -> Path:
    if path := find(case, relative):
        return path
    raise InputError(f"{case / relative}: the file is missing. Add it; docs/writing-cases.md says what it holds.")


def require_inside(case: Path, path: Path) -> None:
    target = Path(os.path.realpath(path))
    if not target.is_relative_to(case.resolve()):
        raise InputError(f"{path}: a link leads out of the case's folder, to {target}. Put the file itself there.")


def _inner(value: str, where: str) -> str:
    """A path that a manifest gives, tidied. It must stay in the folder that it is relative to."""
    path = PurePosixPath(value.strip().replace("\\", "/"))
    if path.is_absolute() or ".." in path.parts:
        raise InputError(f'{where}: "{value}" leaves its folder. Use a relative path without "..".')
    return str(path)


def _command(*choices: str) -> str:
    """The first that does something."""
    commands = (choice.replace("\r\n", "\n").strip() for choice in choices)
    return next((command for command in commands if command not in ("", "true", ":")), "")


def _read_case(case: Path) -> CaseFolder:
    manifest_path, lock_path = need(case, "source/manifest.json"), need(case, "source/recipe.lock.json")
    manifest, lock = manifests.read(manifest_path, manifests.Manifest), manifests.read(lock_path, manifests.Lock)
    runner = manifest.runner
    if not re.fullmatch(IMAGE_NAME, base_image := lock.base_image.strip(), re.ASCII):
        raise InputError(f'{lock_path}: base_image: "{base_image}" is not an image name, such as debian:bookworm-slim.')
    listed = runner.judge_bans.split(",") if isinstance(runner.judge_bans, str) else runner.judge_bans
    bans = tuple(dict.fromkeys(ban.strip().lower() for ban in listed if ban.strip()))
    for ban in bans:
        if ban not in JUDGE_BANS:
            raise InputError(f'{manifest_path}: runner.judge_bans: there is no ban "{ban}". {suggest(ban, JUDGE_BANS)}')
    workdir = _workdir(runner.workdir, f"{manifest_path}: runner.workdir")
    build = _command(runner.build_command, lock.runner.build_command)

    steps = tuple(_milestone(case, name, workdir, build) for name in _step_names(case))
    code = find(case, "milestones/gt/code", folder=True) or next((s.code for s in reversed(steps) if s.code), None)
    final = _milestone(case, "final", workdir, build)
    denylist_path = find(case, "source/denylist.json")
    has_denylist = denylist_path and files.read_text(denylist_path).strip()
    return CaseFolder(
        path=case,
        manifest_path=manifest_path,
        language=runner.language_label,
        base_image=base_image,
        install_command=_command(runner.install_command, lock.runner.install_command),
        gpus=str(runner.docker_gpus or "").strip() or None,
        judge_bans=bans,
        sensitive_terms=tuple(term.strip() for term in manifest.sensitive_terms if term.strip()),
        denylist=manifests.read(denylist_path, DenylistFile) if denylist_path and has_denylist else None,
        hardware=find(case, "public/Hardware_Requirements.md"),
        env=find(case, "source/env", folder=True),
        resources=_resources(case),
        final=final._replace(code=code, build_command=build or final.build_command),
        steps=steps,
    )


def _workdir(value: str, where: str) -> str:
    return _inner(re.sub(r"^/app(/|$)", "", value), where)


def _step_names(case: Path) -> list[str]:
    folder = find(case, "milestones", folder=True)
    found: dict[int, str] = {}
    for child in sorted(folder.iterdir()) if folder else ():
        number = re.fullmatch(r"step_(\d+)", child.name, re.IGNORECASE)
        if number and found.setdefault(int(number[1]), child.name) != child.name:
            raise InputError(f"{folder}: {found[int(number[1])]} and {child.name} are the same step. Keep one.")
    return [found[number] for number in sorted(found)]


def _milestone(case: Path, name: str, workdir: str, build_command: str) -> Milestone:
    home = f"milestones/{name}"
    spec = "public" if name == "final" else home
    path = need(case, f"{home}/test_manifest.json")
    manifest = manifests.read(path, SuiteManifest)

    def listed(key: str, entries: tuple[str, ...]) -> dict[str, str]:
        found: dict[str, str] = {}
        for index, entry in enumerate(entries):
            where = f"{path}: {key}[{index}]"
            relative = _inner(entry, where)
            try:
                file = path.parent / relative if relative in plain else find(case, f"{home}/{relative}", folder=None)
            except InputError as error:
                raise InputError(f"{where}: {error}") from None
            if file and file.exists():
                found[entry.strip()] = file.relative_to(path.parent).as_posix()
            elif not any(PurePosixPath(asset.path).is_relative_to(relative) for asset in assets):
                raise InputError(f'{where}: "{entry}" is not in {path.parent}. Add the file, or drop the entry.')
            else:
                found[entry.strip()] = relative
        return found

    # `find` lists a folder for each file, which is slow for a suite of thousands.
    assets, plain = _assets(case, home), set(_plain_files(path.parent))
    listed("support_files", manifest.support_files)
    return Milestone(
        name=name.lower(),
        prd=need(case, f"{spec}/Full_PRD.md"),
        contract=need(case, f"{spec}/Interface_Contract.md"),
        folder=path.parent,
        manifest_path=path,
        manifest=manifest,
        test_files=listed("test_files", manifest.test_files),
        workdir=_workdir(manifest.workdir, f"{path}: workdir") if manifest.workdir else workdir,
        build_command=_command(manifest.build_command, build_command),
        assets=assets,
        code=None if name == "final" else find(case, f"{home}/code", folder=True),
    )


def _plain_files(folder: str | Path) -> Iterator[str]:
    """The files below a folder that are reached through no link."""
    for child in os.scandir(folder):
        if child.is_dir(follow_symlinks=False):
            yield from (f"{child.name}/{name}" for name in _plain_files(child.path))
        elif not child.is_symlink():
            yield child.name


def _assets(case: Path, home: str) -> tuple[Asset, ...]:
    path = find(case, f"{home}/test_assets.json")
    found: dict[str, Asset] = {}
    for index, asset in enumerate(manifests.read(path, manifests.Assets).assets if path else ()):
        where = f"{path}: assets[{index}].path"
        target = _inner(asset.path, where)
        if target in found or find(case, f"{home}/{target}", folder=None):
            raise InputError(f'{where}: "{asset.path}" is there already. Drop the file or the entry.')
        found[target] = Asset(url=asset.url, sha256=asset.sha256, size=asset.size, path=target)
    return tuple(found.values())


def _resources(case: Path) -> tuple[Path, Resources] | None:
    path = find(case, "source/env/resources.json")
    if not path:
        return None
    resources = manifests.read(path, Resources)
    _inner(resources.destination.lstrip("/"), f"{path}: destination")
    for index, resource in enumerate(resources.resources):
        _inner(resource.directory, f"{path}: resources[{index}].directory")
    return path, resources
