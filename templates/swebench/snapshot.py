"""Record the starting tree, or print the patch from there to here.

It works in a repository of its own. So the agent's commits, configuration, hooks and attributes make no difference,
and .git may even be gone.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

action, workdir, state = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
repo = state / "start"
LITTER = re.compile(rb"(^|/)(__pycache__|node_modules|\.hypothesis|\.tox|\.nox)/|\.pyc$")


def git(*args: str, paths: set[bytes] | None = None, tree: Path = workdir, check: bool = True, **env: str) -> bytes:
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_DIR": str(repo), **env}
    listed = b"".join(path + b"\0" for path in sorted(paths or ()))
    argv = ["git", f"--work-tree={tree}", *args]
    return subprocess.run(argv, cwd=tree, env=env, input=listed, stdout=subprocess.PIPE, check=check).stdout


def split(listed: bytes) -> set[bytes]:
    return set(listed.split(b"\0")[:-1])


def present() -> set[bytes]:
    """Every file and link. Unlike git, this looks into nested repositories."""
    found, folders = set(), [b""]
    while folders:
        folder = folders.pop()
        for entry in os.scandir(bytes(workdir) + b"/" + folder):
            if entry.name.lower() == b".git":
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(folder + entry.name + b"/")
            elif entry.is_symlink() or entry.is_file():
                found.add(folder + entry.name)
    return found


def ignored(paths: set[bytes], tree: Path) -> set[bytes]:
    """The paths that the .gitignore files under `tree` leave out. "./" keeps a leading colon literal."""
    listed = git(
        "check-ignore", "--no-index", "-z", "--stdin", paths={b"./" + p for p in paths}, tree=tree, check=False
    )
    return {path[2:] for path in split(listed)}


def staged() -> set[bytes]:
    return split(git("ls-files", "-z", check=False, GIT_INDEX_FILE=str(workdir / ".git/index")))


def record() -> None:
    for name in ("objects/info", "refs", "info", "rules"):
        (repo / name).mkdir(parents=True)
    repo.chmod(0o700)
    (repo / "HEAD").write_text("ref: refs/heads/start\n")
    (repo / "objects/info/alternates").write_text(f"{state}/history\n")
    (repo / "info/attributes").write_text("* -text -filter -ident !eol !working-tree-encoding !diff\n")
    if (workdir / ".git/info/exclude").is_file():
        shutil.copy(workdir / ".git/info/exclude", repo / "info")
    paths = present()
    (repo / "present").write_bytes(b"".join(path + b"\0" for path in paths))
    untracked = paths - staged()
    paths -= ignored(untracked, workdir)
    for name in (os.fsdecode(path) for path in paths if path.rpartition(b"/")[2] == b".gitignore"):
        (repo / "rules" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(workdir / name, repo / "rules" / name, follow_symlinks=False)
    git("update-index", "--add", "-z", "--stdin", paths=paths)
    (repo / "tree").write_bytes(git("write-tree"))


def diff() -> bytes:
    start = (repo / "tree").read_text().strip()
    recorded, paths = split(git("ls-tree", "-r", "-z", "--name-only", start)), present()
    # An ignored file that was there at the start is in the grading's image too.
    new = paths - split((repo / "present").read_bytes())
    marks = (path.rpartition(b"/") for path in new if path.endswith((b"/pyvenv.cfg", b"/CACHEDIR.TAG")))
    caches = tuple(folder + b"/" for folder, _, _ in marks)
    litter = {path for path in new if path.startswith(caches) or LITTER.search(path)}
    # No edit of a .gitignore can hide a file: it is left out only if the old rules and the new ones agree.
    litter |= ignored(ignored(new - litter, repo / "rules"), workdir)
    wanted = (recorded & paths) | (new - (litter - staged()))
    git("update-index", "--force-remove", "-z", "--stdin", paths=split(git("ls-files", "-z")) - wanted)
    git("update-index", "--add", "-z", "--stdin", paths=wanted)

    def sections() -> list[bytes]:
        return re.split(rb"(?m)^(?=diff --git )", git("diff-index", "--cached", "--patch", "--binary", start))

    # A predictions file is JSON, which holds only Unicode. So a file in another encoding travels as a binary one.
    texts = sections()
    fits = [text.decode(errors="ignore").encode() == text and b"\0" not in text for text in texts]
    if all(fits):
        return b"".join(texts)
    attributes = (repo / "info/attributes").read_text()
    (repo / "info/attributes").write_text(attributes + "* -diff\n")
    binaries = sections()
    (repo / "info/attributes").write_text(attributes)
    return b"".join(text if fit else binary for text, binary, fit in zip(texts, binaries, fits, strict=True))


if action == "record":
    record()
else:
    sys.stdout.buffer.write(diff())
