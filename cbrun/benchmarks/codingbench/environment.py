"""A case's recipe as an image: the toolchain, with no specification and no tests."""

import json
import os.path
import re
from pathlib import Path, PurePosixPath

from cbrun.benchmarks.codingbench.downloads import WithDownloads
from cbrun.benchmarks.codingbench.folder import CaseFolder, require_inside
from cbrun.bundle import NOTHING, Bundle
from cbrun.case import Image
from cbrun.docker import ARCHITECTURES
from cbrun.render import render

OUR_BASE = "codingbench-base/"


def recipe_image(case: CaseFolder) -> Image:
    """It holds no case id, so cases with one recipe have one image."""
    arch = case.final.manifest.suite_wall_measured_on.arch.strip().lower()
    platform = f"linux/{ARCHITECTURES.get(arch, arch)}" if arch else None
    banned = banned_packages(case)

    context = copy_tree(case.path, case.env, "env") if case.env else NOTHING
    if banned:
        context += Bundle.of({"strip.sh": render("codingbench/strip.sh.j2", banned=banned)})
    if case.resources:
        path, listing = case.resources
        home = PurePosixPath("resources", listing.destination.lstrip("/"))
        places = tuple((str(home / item.directory.replace("\\", "/")), item) for item in listing.resources)
        context = WithDownloads(context + Bundle.copy(path, str(home / "resources.json")), places)
    dockerfile = render(
        "codingbench-env.Dockerfile.j2",
        install=case.install_command and json.dumps(["bash", "-lc", case.install_command], ensure_ascii=False),
        has_env=bool(case.env),
        has_resources=bool(case.resources),
        has_bans=bool(banned),
    )
    return Image(
        name="cbrun-env",
        stage="recipe",
        dockerfile=dockerfile,
        context=context,
        parents={"BASE": _base(case.base_image, platform)},
        platform=platform,
    )


def banned_packages(case: CaseFolder) -> list[str]:
    """Those of `install_ban` that a package manager could know, without extras, versions or addresses."""
    listed = case.denylist.install_ban if case.denylist else ()
    names = (re.sub(r"\[.*|(?<=.)@.*|[=<>!~].*", "", name).strip().lower() for name in listed)
    return sorted({name for name in names if re.fullmatch(r"(@[\w.-]+/)?\w[\w.-]*", name)})


def _base(name: str, platform: str | None) -> Image:
    public = Image(name=name.removeprefix(OUR_BASE), platform=platform)
    if not name.startswith(OUR_BASE):
        return public
    return Image(
        name="cbrun-env",
        stage="base",
        prefer=name,
        dockerfile=render("codingbench-base.Dockerfile.j2"),
        context=Bundle.of({"bootstrap_conda.py": render("codingbench/bootstrap_conda.py.j2")}),
        parents={"BASE": public},
        platform=platform,
    )


def copy_tree(case: Path, source: Path, to: str, left_out: frozenset[str] = frozenset()) -> Bundle:
    """A folder of the case, read now. A link to another part of the case would dangle, so its target is copied."""
    entries = []
    for entry in Bundle.copy(source, to, left_out.__contains__).entries:
        if entry.link:
            require_inside(case, path := source / PurePosixPath(entry.path).relative_to(to))
            if entry.link.startswith("/") or not _stays_inside(path, source):
                entries += Bundle.copy(path, entry.path).entries
                continue
        entries.append(entry)
    return Bundle(entries.copy)


def _stays_inside(link: Path, folder: Path) -> bool:
    return not os.path.normpath(link.parent.relative_to(folder) / link.readlink()).startswith("../")
