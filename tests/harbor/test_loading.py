"""Reading tasks. Nothing here needs Docker."""

import subprocess

import pytest
from harbor.tasks import BASE, PREBUILT, TASKS, write_task
from hypothesis import given
from hypothesis import strategies as st
from support import write_files

from cbrun.benchmarks import load
from cbrun.benchmarks.harbor import context
from cbrun.benchmarks.harbor.task import strip_canary
from cbrun.case import OFFLINE, BrokenCase, Reach, Source
from cbrun.errors import InputError
from cbrun.records import Limits
from cbrun.render import render

TRUST = render("trust.Dockerfile.j2")


@pytest.fixture
def read(tmp_path):
    def read(contents=None, image=None, **options):
        folder = write_task(tmp_path / "task", contents)
        options = {name.replace("_", "-"): value for name, value in options.items()}
        (case,) = load(Source(benchmark="harbor", location=str(folder), image=image, options=options))
        return case

    return read


def compose(main):
    return {"environment/docker-compose.yaml": f"services:\n  main:\n    {main}\n"}


def test_terminal_bench_style_task_keeps_its_image_limits_and_clocks(read):
    case = read(
        {
            "task.toml": 'version = "1.0"\n[metadata]\ndifficulty = "hard"\ntags = ["a"]\n'
            "[verifier]\ntimeout_sec = 900.0\n"
            "[agent]\ntimeout_sec = 750\n"
            '[environment]\ndocker_image = "org/task:1"\ncpus = 2\nmemory = "2G"\nstorage = "10G"\n',
            "environment/Dockerfile": f"FROM {BASE}\n",
        }
    )
    (step,) = case.steps
    assert (case.image.name, case.image.dockerfile, case.workdir) == ("org/task:1", None, None)
    assert (case.limits, case.tags) == (Limits(cpus=2, memory_mb=2048), {"difficulty": "hard"})
    assert (step.timeout_sec, step.grading.timeout_sec, step.user) == (750, 900, None)
    assert (case.network, case.block_github, step.grading.reach) == ("open", False, Reach())


def test_plain_task_costs_one_command_besides_the_agent(read):
    mounts = "volumes: ['${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}']"
    (step,) = read(compose(f"stop_grace_period: 0s\n    {mounts}")).steps
    assert (step.before, step.submission.hooks, step.submission.collect) == ((), (), None)
    assert len(step.grading.commands) == 1


def test_compose_healthcheck_gets_as_long_as_docker_would_give_it(read):
    (check,) = read(compose("healthcheck: {test: [CMD, up, now], interval: 1m30s, retries: 2}")).steps[0].before
    assert "check='up now'" in check.script and "start_period_ms=180000" in check.script


def test_image_can_be_built_or_named_instead(read):
    both = {"environment/Dockerfile": f"FROM {BASE}\n"}
    assert read(both, build="true").image.dockerfile == f"FROM {BASE}\n{TRUST}"
    assert read(both, image="mirror.test/{docker_image}").image.name == f"mirror.test/{BASE}"
    assert read(both, image="mine/{id}:v1").image.name == "mine/task:v1"


@pytest.mark.parametrize("name", TASKS)
def test_windows_checkout_gives_the_same_instruction_and_tests(tmp_path, name):
    clean = write_task(tmp_path / "clean" / name, TASKS[name])
    windows = {
        str(path.relative_to(clean)): b"\xef\xbb\xbf" * (path.suffix in (".toml", ".md"))
        + path.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")
        for path in clean.rglob("*")
        if path.is_file()
    }
    folders = clean, write_files(tmp_path / "windows" / name, windows)
    first, second = (load(Source(benchmark="harbor", location=str(folder)))[0] for folder in folders)
    for one, other in zip(first.steps, second.steps, strict=True):
        tests = [[e for e in step.grading.files.entries if e.path.startswith("tests/")] for step in (one, other)]
        assert (one.prompt, tests[0]) == (other.prompt, tests[1])
    assert (first.image.dockerfile, first.env) == (second.image.dockerfile, second.env)


@pytest.mark.parametrize(
    ("contents", "named"),
    [
        ({"task.toml": PREBUILT + 'os = "Windows"'}, 'os = "Windows"'),
        ({"task.toml": PREBUILT + 'tpu = { type = "v4", topology = "2x2" }'}, "TPUs"),
        ({"task.toml": PREBUILT + 'mcp_servers = [{ name = "a", url = "http://a.test" }]'}, "MCP servers"),
        ({"task.toml": PREBUILT + 'skills_dir = "/skills"'}, "skills_dir"),
        ({"task.toml": PREBUILT + '[verifier.environment]\nos = "windows"'}, 'os = "windows"'),
        ({"task.toml": PREBUILT + '[[verifier.collect]]\ncommand = "x"\nservice = "db"'}, "sidecar services (db)"),
        ({"environment/docker-compose.yaml": "services: {main: {}, redis: {image: r}}"}, "sidecar services (redis)"),
        (compose("privileged: true"), "privileged"),
        (compose("volumes: ['./data:/data']"), "volumes"),
        (compose("command: [python, server.py]"), "command"),
        (compose("environment: {A: 'x-$B'}"), "interpolation"),
        ({"trajectory.json": "{}"}, "trajectory.json"),
        ({"task.toml": None, "task.yaml": "instruction: x"}, "Terminal-Bench 1"),
        ({"task.toml": None}, "task.toml: cannot be read"),
        ({"task.toml": "[environment"}, "not valid TOML"),
        ({"task.toml": ""}, "no environment/Dockerfile"),
        ({"task.toml": PREBUILT + 'cpus = "many"'}, "environment.cpus"),
        ({"task.toml": PREBUILT + 'memory = "2 lots"'}, "is no size"),
        ({"task.toml": PREBUILT + "[agent]\ntimeout_sec = nan"}, "agent.timeout_sec"),
        ({"task.toml": PREBUILT + 'network_mode = "no_network"'}, 'Did you mean "no-network"'),
        ({"task.toml": PREBUILT + 'allowed_hosts = ["a.test"]'}, "needs network_mode"),
        ({"task.toml": PREBUILT + 'network_mode = "allowlist"\nallowed_hosts = ["https://a.test"]'}, "no host name"),
        ({"task.toml": 'artifacts = ["/a/../b"]\n' + PREBUILT}, '".."'),
        ({"task.toml": 'artifacts = ["/tests"]\n' + PREBUILT + "[verifier.environment]"}, "replace the tests"),
        ({"task.toml": PREBUILT + '[[steps]]\nname = "../x"'}, "steps[0].name"),
        ({"task.toml": PREBUILT + '[[steps]]\nname = "a"\n[[steps]]\nname = "A"'}, "same name"),
        ({"task.toml": PREBUILT + '[[steps]]\nname = "a"'}, "steps/a/instruction.md"),
        ({"tests/test.sh": None}, "test.sh is missing"),
        ({"tests/.harborignore": "*.sh"}, "leaves out test.sh"),
    ],
)
def test_task_that_cannot_run_as_written_is_refused_by_name(read, contents, named):
    case = read(contents)
    assert isinstance(case, BrokenCase)
    assert named in case.reason


@pytest.mark.parametrize("name", ["instruction.md", "tests", "environment"])
def test_link_out_of_a_task_reaches_no_file_of_the_user(tmp_path, read, name):
    private = write_task(tmp_path / "private", {"environment/key": "mine"})
    (tmp_path / "task").mkdir()
    (tmp_path / "task" / name).symlink_to(private / name)
    assert "leads out of" in read().reason


def test_each_phase_gets_its_own_network(read):
    hosts = '["API.example.test", "*.files.test", "192.0.2.0/24"]'
    phases = f'[agent]\nnetwork_mode = "allowlist"\nallowed_hosts = {hosts}\n'
    case = read({"task.toml": f"{PREBUILT}allow_internet = false\n{phases}"})
    assert case.steps[0].reach.only == ("=api.example.test", "*.files.test", "192.0.2.0/24")
    assert (case.network, case.steps[0].grading.reach) == ("guarded", OFFLINE)
    (step,) = read({"task.toml": f'{PREBUILT}network_mode = "no-network"\n[verifier]\nnetwork_mode = "public"'}).steps
    assert (step.reach, step.grading.reach) == (OFFLINE, Reach())


def test_host_variable_is_read_only_with_the_users_leave(read, monkeypatch, caplog):
    task = {"task.toml": PREBUILT + 'env = { KEY = "${MY_KEY:-none}", TEXT = "a ${MY_KEY}" }'}
    assert read(task).env == {"KEY": "none", "TEXT": "a ${MY_KEY}"}
    monkeypatch.setenv("MY_KEY", "made-up-key-123")
    assert "--option allow-env=MY_KEY" in read(task).reason
    assert (read(task, allow_env="none").env["KEY"], read(task, allow_env="none").forward) == ("none", {})
    allowed = read(task, allow_env="OTHER,MY_KEY")
    assert allowed.forward == {"KEY": "MY_KEY"}
    assert "this machine's MY_KEY" in caplog.text
    assert "made-up-key-123" not in repr(allowed) + caplog.text


def test_unset_variable_stops_only_those_who_need_it(read):
    assert (
        "set that variable"
        in read({"task.toml": PREBUILT + '[verifier.env]\nA = "${UNSET}"'}, allow_env="UNSET").reason
    )
    assert read({"task.toml": PREBUILT + '[solution.env]\nA = "${UNSET}"'}).steps[0].reference is None


def test_unknown_option_is_refused(read):
    with pytest.raises(InputError, match='Did you mean "registry"'):
        read(registy="x")


def test_only_leading_canary_lines_are_dropped():
    assert strip_canary("<!-- CANARY 1 -->\n# a canary\n\n  Do it.\n# canary\n") == "  Do it.\n# canary\n"


@given(st.text())
def test_instruction_reaches_the_agent_verbatim(text):
    assert render("harbor/instruction.md.j2", text=text, inline=True) == text


def test_trust_follows_each_real_from_and_nothing_else():
    stages = [
        "# syntax=docker/dockerfile:1\n# FROM comment\nfrom a \\\n  AS one\n",
        "RUN echo \\\n# note\n\nFROM continued\nRUN python3 <<'PY' && cat <<-END\nfrom os import x\nPY\nFROM t\n\tEND\n"
        "RUN echo '<<NO' $((1<<2))\nCOPY a.txt .\nCOPY --from=one . /x\nFROM b\n",
    ]
    assert context.with_trust("".join(stages)) == TRUST.join(stages) + TRUST


@pytest.mark.parametrize(
    ("line", "changed"),
    [
        ("COPY . .", "COPY @/ ."),
        ("COPY ./ /app/", "COPY @/ /app/"),
        ('COPY [".", "."]', 'COPY ["@/", "."]'),
        ("ADD a *.crt \\\n  ./", "ADD a @/*.crt \\\n  ./"),
        ("COPY src/* ./src /", "COPY src/* ./src /"),
    ],
)
def test_copy_of_the_whole_context_leaves_out_the_builders_files(line, changed):
    assert context.with_trust(f"{line}\n") == changed.replace("@", context.WHOLE) + "\n"


@given(st.lists(st.sampled_from(["FROM a", "RUN x \\", "# c", "", "RUN <<E", "E", "\\", "COPY . '", "\x0c"])))
def test_reading_a_dockerfile_loses_no_text(lines):
    assert "".join(text for _, text in context.instructions("\n".join(lines))) == "\n".join(lines)


def test_dockerignore_follows_dockers_rules(tmp_path):
    names = ["a.md", "README.md", "src/b.md", "src/x/c.pyc", "tmp1/d", "src/tmp1", "data/keep", "data/drop"]
    write_files(tmp_path, {".dockerignore": "# no\n*.md\n!README.md\n**/*.pyc\n/tmp?/\ndata\n!data/keep\n"})
    entries = context.build_context(write_files(tmp_path, dict.fromkeys(names, "x")), "", exact=True).entries
    assert [entry.path for entry in entries if entry.content] == ["README.md", "data/keep", "src/b.md", "src/tmp1"]


def test_every_script_passes_shellcheck(tmp_path):
    for name, contents in TASKS.items():
        write_task(tmp_path / "tasks" / name, contents)
    steps = [step for case in load(Source(benchmark="harbor", location=str(tmp_path / "tasks"))) for step in case.steps]
    commands = [
        command
        for step in steps
        for command in (*step.before, *step.submission.hooks, step.submission.collect, *step.grading.commands)
    ]
    scripts = {command.script for command in [*commands, steps[0].reference.command] if command}
    folder = write_files(tmp_path / "scripts", {f"{number}.sh": text for number, text in enumerate(scripts)})
    result = subprocess.run(["shellcheck", *folder.iterdir()], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_fixture_keeps_its_crlf_unless_the_verifier_itself_was_saved_on_windows(tmp_path):
    fixture = b"#!/bin/sh\r\necho hi\r\n"
    for name, verifier, wanted in (("unix", b"true\n", fixture), ("windows", b"true\r\n", b"#!/bin/sh\necho hi\n")):
        task = write_task(tmp_path / name, {"tests/test.sh": verifier, "tests/expected.sh": fixture})
        (case,) = load(Source(benchmark="harbor", location=str(task)))
        sent = {entry.path: (entry.content, entry.mode) for entry in case.steps[0].grading.files.entries}
        assert (sent["tests/expected.sh"], sent["tests/test.sh"]) == ((wanted, 0o755), (b"true\n", 0o755))
