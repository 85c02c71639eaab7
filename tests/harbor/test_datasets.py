"""Finding tasks in folders, git repositories and registries, all of them local."""

import shutil
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from harbor.tasks import write_task
from support import write_files

from cbrun.benchmarks import load
from cbrun.case import BrokenCase, Source
from cbrun.errors import InputError


def cases(location, ids=(), n_limit=None, **options):
    options = {name: str(value) for name, value in options.items()}
    return load(Source(benchmark="harbor", location=str(location), ids=ids, n_limit=n_limit, options=options))


def instructions(*args, **options):
    return {case.id: case.steps[0].prompt.values["text"] for case in cases(*args, **options)}


def git(folder, *args):
    argv = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@example.test", *args]
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout.strip()


def commit(folder, text):
    for name in ("a", "b"):
        write_task(folder / "tasks" / name, {"instruction.md": text})
    git(folder, "add", ".")
    git(folder, "commit", "-m", text)
    return git(folder, "rev-parse", "HEAD")


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """Its folder, its URL, and its commits "old" (with the tag v1) and "new"."""
    monkeypatch.setenv("CBRUN_CACHE_ROOT", str(tmp_path / "cache"))
    git(tmp_path, "init", "repo")
    folder = tmp_path / "repo"
    git(folder, "config", "uploadpack.allowFilter", "true")
    old = commit(folder, "old")
    git(folder, "tag", "-a", "v1", "-m", "v1")
    return folder, folder.as_uri(), old, commit(folder, "new")


def registry_of(url, **versions):
    return [
        {
            "name": "bench",
            "version": version,
            "tasks": [{"name": f"task-{n}", "path": f"tasks/{n}", "git_url": url, "git_commit_id": sha} for n in "ab"],
        }
        for version, sha in versions.items()
    ]


def test_invalid_child_is_reported_and_the_others_run(tmp_path, caplog):
    write_task(tmp_path / "good")
    write_task(tmp_path / "lacking", {"task.toml": None})
    write_files(tmp_path, {"docs/index.md": "", ".git/HEAD": ""})
    assert [(case.id, isinstance(case, BrokenCase)) for case in cases(tmp_path)] == [("good", False), ("lacking", True)]
    assert "left out: docs" in caplog.text
    assert [case.id for case in cases(tmp_path, ids=("lacking", "good"), n_limit=1)] == ["lacking"]
    with pytest.raises(InputError, match='Did you mean "good"'):
        cases(tmp_path, ids=("god",))


def test_git_url_takes_a_branch_a_tag_or_a_commit(repository):
    folder, url, old, _ = repository
    assert instructions(url, path="tasks") == {"a": "new", "b": "new"}
    assert instructions(f"{url}@v1", path="tasks/a") == {"a": "old"}
    assert instructions(f"{url}@{old}", path="tasks") == {"a": "old", "b": "old"}
    commit(folder, "newer")
    assert instructions(f"{url}@{git(folder, 'branch', '--show-current')}", path="tasks")["a"] == "newer"
    with pytest.raises(InputError, match='no branch or tag "v9"'):
        cases(f"{url}@v9")
    with pytest.raises(InputError, match="--option path=tasks"):
        cases(url)
    shutil.rmtree(folder)
    assert instructions(f"{url}@{old}", path="tasks")["b"] == "old"
    with pytest.raises(InputError, match="`git ls-remote` failed"):
        cases(url)


def test_name_resolves_through_a_registry_and_fetches_only_what_is_selected(tmp_path, repository):
    _, url, old, new = repository
    registry = write_files(tmp_path, {"r.json": registry_of(url, **{"2.0": old, "10.0": new})}) / "r.json"
    assert instructions("bench@2.0", n_limit=1, registry=registry) == {"task-a": "old"}
    assert [path.parent.name for path in (tmp_path / "cache").rglob("task.toml")] == ["a"]
    assert instructions("bench", registry=registry) == {"task-a": "new", "task-b": "new"}
    with pytest.raises(InputError, match=r"It has: 2\.0, 10\.0"):
        cases("bench@3", registry=registry)
    with pytest.raises(InputError, match='Did you mean "bench"'):
        cases("bnech", registry=registry)


def test_numbered_version_runs_again_without_its_registry(tmp_path, repository):
    folder, url, old, _ = repository
    write_files(tmp_path / "site", {"r.json": registry_of(url, **{"2.0": old})})
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.handle_request).start()
        registry = f"http://127.0.0.1:{server.server_port}/r.json"
        first = instructions("bench@2.0", registry=registry)
        shutil.rmtree(folder)
        server.socket.close()
        assert instructions("bench@2.0", registry=registry) == first == {"task-a": "old", "task-b": "old"}


def test_local_registry_may_name_folders(tmp_path):
    write_task(tmp_path / "one", {"instruction.md": "here"})
    write_files(tmp_path, {"r.json": [{"name": "mine", "version": "1", "tasks": [{"name": "x", "path": "one"}]}]})
    assert instructions("mine@1", registry=tmp_path / "r.json") == {"x": "here"}


def test_path_out_of_a_repository_and_a_token_in_a_url_are_refused(repository):
    with pytest.raises(InputError, match="leads out of the repository"):
        cases(repository[1], path="../..")
    with HTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server, pytest.raises(InputError) as refusal:
        cases(f"http://me:made-up-token@127.0.0.1:{server.server_port}/tasks.git")
    assert "credential helper" in str(refusal.value)
    assert "made-up-token" not in str(refusal.value)
