"""Where reports may read, and where exports may write."""

from pathlib import Path

from cbrun.errors import InputError


def stays_inside(name: str) -> bool:
    """Run folders are passed around, so a folder that a record names is not trusted to be inside one."""
    return bool(name) and not name.startswith("/") and ".." not in name.split("/")


def inside(folder: Path, name: str) -> Path:
    if not stays_inside(name):
        raise InputError(f'a record gives its folder as "{name}", which is outside the run.')
    return folder / name


def refuse_to_overwrite(out: Path) -> None:
    """Only an empty folder may be there already."""
    if out.is_symlink() or (out.exists() and (not out.is_dir() or any(out.iterdir()))):
        raise InputError(f"{out} exists already, and cbrun overwrites nothing. Give --out a new name.")
