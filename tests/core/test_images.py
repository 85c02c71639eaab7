"""`cbrun build`, and a user's own published image."""

import secrets
import subprocess

import pytest
from support import SOLVE, docker, make_case, write_files

pytestmark = pytest.mark.slow


@pytest.fixture
def namespace():
    name = f"cbrun-test-{secrets.token_hex(4)}"
    yield name
    if tags := docker("image", "ls", "--format={{.Repository}}:{{.Tag}}", f"{name}/*").split():
        subprocess.run(["docker", "image", "rm", *tags], capture_output=True)


def image_id(name):
    return docker("image", "inspect", "--format={{.Id}}", name).strip()


def look(image, script):
    return docker("run", "--rm", "--network=none", image, "sh", "-c", script).split()


def test_a_published_image_is_used_if_it_matches_refused_if_not_and_never_overwritten(cbrun, namespace):
    case = make_case(cbrun.cases)
    built = cbrun("build", "--cases-root=cases", "--case=case800", "--backend=nop").stdout
    ours, agent = built.strip().removeprefix("case800: ").split(", ")
    assert ours == "codingbench-benchmark/case800:deliverable" and ":agent-" in agent
    sought = "id -un cbagent; ls -d /tests/final /published; grep -rl 'Add two' /environment; true"
    user, prd = look(agent, sought)
    assert user == "cbagent"

    # Derived from one of cbrun's, it inherits the labels by which cbrun knows its own.
    published, env = f"{namespace}/case800:deliverable", {"CBRUN_IMAGE_NAMESPACE": namespace}
    dockerfile = f"FROM {agent}\nCOPY published /\nCOPY final /tests/final\nCOPY prd {prd}\n"
    context = {"Dockerfile": dockerfile, "published": "", "prd": b"# Calc\r\n\r\nAdd two numbers.\r\n"}
    for path in (path for path in (case / "milestones").glob("final/**/*") if path.is_file()):
        context[path.relative_to(case / "milestones")] = path.read_bytes()
    docker("build", "--quiet", f"--tag={published}", write_files(cbrun.folder / "context", context))
    before = image_id(published)

    trial = cbrun.agent(f"test -e /published && ! test -e /tests/final && {SOLVE}", env=env)
    assert (trial["agent_exit_code"], trial["deliverable_image"], trial["reward"]) == (0, published, 1)

    write_files(case, {"public/Full_PRD.md": "# Calc\n\nAdd three numbers.\n"})
    write_files(cbrun.folder, {"work/calc.py": ""})
    named = ("--cases-root=cases", "--case=case800")
    for refused in (
        cbrun("build", *named, "--backend=nop", "--force-image", env=env, status=2),
        cbrun(*named, "--backend=oracle", "--out=second", env=env, status=2),
        cbrun.judge(*named, "--workspace=work", env=env, status=2),
    ):
        said = " ".join((refused.stdout + refused.stderr).split())
        assert "CBRUN_IMAGE_NAMESPACE" in said and f"{prd} differs" in said
    assert image_id(published) == before


def test_a_case_that_cannot_be_built_shows_its_log_and_stops_no_other(cbrun):
    make_case(cbrun.cases, "case799", install="echo no such $((6 * 7)); false")
    make_case(cbrun.cases)
    done = cbrun("build", "--cases-root=cases", "--all", "--backend=nop", status=1)
    assert "no such 42" in done.stderr and "case799: The image" in done.stderr
    assert done.stdout.startswith("case800: ")
