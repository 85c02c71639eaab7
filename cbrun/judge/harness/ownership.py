"""Who may read and write what, before the tests start. Links are never followed."""

from __future__ import annotations

import os
import stat
from pwd import struct_passwd


def hand_over(workspace: str, user: struct_passwd, private: tuple[str, ...], drop_suffix: str | None) -> list[str]:
    """Give the workspace to the tests' user. Links into the `private` places are removed, and their names returned."""
    os.makedirs(workspace, exist_ok=True)
    os.chown(workspace, user.pw_uid, user.pw_gid)
    os.chmod(workspace, 0o755)
    folders, removed, closed = [workspace], [], tuple(f"{place}/" for place in private)
    while folders:
        for entry in list(os.scandir(folders.pop())):
            try:
                mode = entry.stat(follow_symlinks=False).st_mode
                if stat.S_ISLNK(mode) and f"{os.path.realpath(entry.path)}/".startswith(closed):
                    removed.append(os.path.relpath(entry.path, workspace))
                    os.unlink(entry.path)
                elif drop_suffix and entry.name.endswith(drop_suffix) and not stat.S_ISDIR(mode):
                    os.unlink(entry.path)
                else:
                    os.chown(entry.path, user.pw_uid, user.pw_gid, follow_symlinks=False)
                    needed = 0o700 if stat.S_ISDIR(mode) else 0o400
                    if mode & needed != needed:
                        os.chmod(entry.path, mode & 0o777 | needed)
                    if stat.S_ISDIR(mode):
                        folders.append(entry.path)
            except (OSError, RecursionError):
                continue  # What is too deep for a path is out of the tests' reach as well.
    return removed


def open_up(folder: str) -> list[str]:
    """Make the hidden files readable, and writable by root alone. Returns their paths."""
    os.chmod(os.path.dirname(folder), 0o755)
    files = []
    for parent, _, names in os.walk(folder):
        for path in (parent, *(os.path.join(parent, name) for name in names)):
            status = os.lstat(path)
            mode = 0o755 if status.st_mode & 0o100 else 0o644
            if not stat.S_ISLNK(status.st_mode) and (status.st_uid or stat.S_IMODE(status.st_mode) != mode):
                os.chown(path, 0, 0)
                os.chmod(path, mode)
            if stat.S_ISREG(status.st_mode):
                files.append(path)
    return files
