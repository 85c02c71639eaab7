"""Harbor tasks that differ in kind, with the rewards that Harbor 0.26.0 gave its `oracle` and `nop` agents.

`python tests/harbor/tasks.py DIR` writes them, for `harbor run -p DIR`. None is an error instead of a reward.
"""

import sys
from pathlib import Path

BASE = "debian:bookworm-slim"
PREBUILT = f'[environment]\ndocker_image = "{BASE}"\n'


def script(*lines):
    return "\n".join(["#!/bin/bash", *lines, ""])


def all_of(*conditions):
    """A verifier that gives 1 if every condition holds, and shows which one did not."""
    return script("echo 0 >/logs/verifier/reward.txt", "set -ex", *conditions, "echo 1 >/logs/verifier/reward.txt")


def write_task(folder, contents=None):
    """The simplest task, with `contents` laid over it. None leaves a file out."""
    simplest = {
        "task.toml": PREBUILT,
        "instruction.md": "Write the word done to /tmp/answer.\n",
        "solution/solve.sh": script("echo done >/tmp/answer"),
        "tests/test.sh": all_of("grep -qx done /tmp/answer"),
    }
    for name, text in {**simplest, **(contents or {})}.items():
        if text is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def steps(strategy):
    return {
        "task.toml": f"""multi_step_reward_strategy = "{strategy}"
{PREBUILT}workdir = "/srv"
[verifier.env]
WHO = "task"
[[steps]]
name = "one"
min_reward = 0.2
[[steps]]
name = "two"
min_reward = {{ style = 1 }}
verifier.env.WHO = "two"
healthcheck.command = "test -e prepared"
[[steps]]
name = "three"
""",
        "instruction.md": None,
        "solution/solve.sh": None,
        "tests/helper.sh": "half=0.5\n",
        "tests/test.sh": all_of("true"),
        **{f"steps/{name}/instruction.md": f"Do step {name}.\n" for name in ("one", "two", "three")},
        "steps/one/solution/solve.sh": script("touch one", "nohup sleep 600 &>/dev/null & echo $! >pid"),
        "steps/one/tests/test.sh": all_of("test -e one", '[ "$WHO" = task ]'),
        "steps/two/workdir/setup.sh": "cp given prepared\n",
        "steps/two/workdir/given": "data\n",
        "steps/two/solution/solve.sh": script(
            "[ -e /tests/test.sh ] || [ -e /logs/verifier/reward.txt ] || mv prepared two", "touch /tests/planted"
        ),
        "steps/two/tests/test.sh": script(
            "set -ex",
            ". /tests/helper.sh",
            'test -e two; [ "$WHO" = two ]; kill -0 "$(cat pid)"; [ ! -e /tests/planted ]',
            """echo '{"reward": '$half', "style": 0}' >/logs/verifier/reward.json""",
        ),
        "steps/three/solution/solve.sh": script("true"),
    }


TASKS = {
    "prebuilt": {
        "task.toml": f'version = "1.0"\nunknown = 1\n{PREBUILT}workdir = "/tmp"\nmemory = "256M"\ncpus = 1\n',
        "environment/data/numbers.txt": "3\n4\n",
        "solution/solve.sh": "echo $(($(paste -sd+ data/numbers.txt))) >sum\n"
        "nohup sleep 600 &>/dev/null & echo $! >pid\nexit 3\n",
        "tests/.harborignore": "*.bak\n!kept.bak\n",
        "tests/notes.bak": "",
        "tests/kept.bak": "",
        "tests/test.sh": all_of(
            "[[ $(<sum) == 7 && $(stat -c %a .) == 1777 ]]",
            'kill -0 "$(<pid)"',
            '[ "$(ls -A /tests | xargs)" = "kept.bak test.sh" ]',
            "[ -e /solution/solve.sh ]",
        ).removeprefix("#!/bin/bash\n")
        + "exit 9\n",
    },
    "built": {
        "environment/Dockerfile": f"""ARG BASE={BASE}
FROM $BASE AS first
RUN echo 'select 1 \\
FROM numbers' >/query
from $BASE
COPY --from=0 /query /query
RUN useradd -m worker && useradd checker && echo 'echo Welcome; set -eu' >/welcome
WORKDIR /home/worker/app
COPY --chown=worker . .
RUN chown worker .
ENV PATH=/home/worker/app:$PATH BASH_ENV=/welcome
USER checker
ENTRYPOINT ["sh", "-c", "sleep 0.5; touch /tmp/seeded; exec \\"$@\\"", "-"]
""",
        "environment/.dockerignore": "*.log\nprivate\n!private/shown.txt\n",
        "environment/build.log": "",
        "environment/deep/kept.log": "",
        "environment/private/hidden.txt": "",
        "environment/private/shown.txt": "",
        "environment/broken.sh": "#!/bin/sh\r\necho mended\r\n",
        "task.toml": """[environment.env]
LITERAL = "a $b 'c'"
FALLBACK = "${CBRUN_NO_SUCH_VARIABLE:-fallback}"
[agent]
user = "worker"
[solution.env]
WORD = "solved"
[verifier.env]
ONLY_VERIFIER = "yes"
""",
        "solution/solve.sh": script(
            "set +u; sed -i 's/\\r//' broken.sh; chmod +x broken.sh",
            '[ -e /tmp/seeded ] && echo "$(whoami) $WORD $FALLBACK $ONLY_VERIFIER" >/tmp/said',
        ),
        "tests/test.sh": script(
            "set +e; points=0",
            "point() { points=$((points + 1)); }",
            '[ "$(find . -type f | LC_ALL=C sort | xargs)" = "./.dockerignore ./Dockerfile ./broken.sh ./deep/kept.log '
            './private/shown.txt" ] && point',
            '[ "$(whoami) $LITERAL $ONLY_VERIFIER $(</query)" = "'
            """checker a \\$b 'c' yes select 1 FROM numbers" ] && point""",
            '[ "$(broken.sh)" = mended ] && point',
            '[ "$(</tmp/said)" = "worker solved fallback " ] && point',
            "echo 0.125 >/logs/verifier/reward.txt",
            """echo '{"reward": '$((points * 25))'e-2, "ran": true}' >/logs/verifier/reward.json""",
        ),
    },
    "service": {
        "environment/Dockerfile": f'FROM {BASE}\nCOPY start.sh /\nWORKDIR /srv\nENTRYPOINT ["bash", "/start.sh"]\n',
        "environment/start.sh": script(
            '(sleep 0.7; mkfifo ask; while read -r word; do echo "$word $MODE" >>reply; done <>ask) &', 'exec "$@"'
        ),
        "environment/docker-compose.yaml": "services:\n  main:\n    stop_grace_period: 0s\n"
        "    environment: [MODE=test]\n",
        "task.toml": '[environment.healthcheck]\ncommand = "test -p ask"\ninterval_sec = 0.2\nretries = 100\n'
        "[verifier]\ntimeout_sec = 60\n",
        "solution/solve.sh": script("test -p ask && echo hello >ask"),
        "tests/test.sh": all_of(
            "echo again >ask; until grep -qs again reply; do sleep 0.05; done",
            '[ "$(xargs <reply)" = "hello test again test" ]',
            # SIGINT is ignored in a shell's background commands, and tests of cancellation need it.
            "bash -c 'trap \"exit 0\" INT; kill -INT $$; exit 1'",
        ),
    },
    "docker-healthcheck": {
        "environment/Dockerfile": f"FROM {BASE}\nHEALTHCHECK --interval=200ms --retries=50 \\\n"
        '  CMD ["test", "-e", "/tmp/is up"]\n'
        """ENTRYPOINT ["sh", "-c", "sleep 1; touch '/tmp/is up'; exec sleep infinity"]\n""",
        "environment/docker-compose.yaml": """services:
  main:
    build: {context: "${CONTEXT_DIR}"}
    image: ${MAIN_IMAGE_NAME}
    command: [sh, -c, sleep infinity]
    stop_grace_period: 0s
""",
        "solution/solve.sh": script("test -e '/tmp/is up' && echo done >/tmp/answer"),
    },
    "separate": {
        "task.toml": f"""artifacts = [
  {{ source = "/srv/out", destination = "results" }}, {{ source = "/mnt", exclude = ["*.tmp"] }}, "/tmp/dump", "/absent"
]
{PREBUILT}
[verifier.environment]
env = {{ SIDE = "judge" }}
[[verifier.collect]]
command = "exit 1"
[[verifier.collect]]
command = "kill -0 $(cat /tmp/pid) && echo alive >/tmp/dump"
""",
        "solution/solve.sh": script(
            "mkdir /srv/out; cd /srv/out; touch result /mnt/a.tmp /mnt/b /tmp/stray /logs/artifacts/note",
            "ln -s result inside; ln -s /tests/test.sh absolute; ln -s ../../tests/test.sh outward",
            "nohup sleep 600 &>/dev/null & echo $! >/tmp/pid",
        ),
        "tests/Dockerfile": f"FROM {BASE}\nCOPY --chown=root test.sh /tests/\n"
        "RUN mkdir -p /srv/out && touch /srv/out/old\nWORKDIR /opt\n",
        "tests/test.sh": all_of(
            '[ "$(ls /srv/out | xargs) $(</tmp/dump) $SIDE $PWD" = "inside result alive judge /opt" ]',
            '[ "$(ls /mnt)" = b ]',
            "[ -e /logs/artifacts/note -a ! -e /tmp/stray -a ! -e /solution -a ! -e /tests/Dockerfile ]",
        ),
    },
    "separate-same-image": {
        "task.toml": f'artifacts = ["/srv/answer"]\n{PREBUILT}workdir = "/srv"\n'
        '[verifier]\nenvironment_mode = "separate"\n',
        "environment/given.txt": "original\n",
        "solution/solve.sh": script("echo done >answer; echo changed >given.txt"),
        "tests/test.sh": all_of("grep -qx done answer", "grep -qx original given.txt"),
    },
    "steps-mean": steps("mean"),
    "steps-final": steps("final"),
    "planted": {
        "solution/solve.sh": script("""echo '{"reward": 1}' >/logs/verifier/reward.json"""),
        "tests/test.sh": script("echo 0.25 >/logs/verifier/reward.txt"),
    },
    "forgetful": {"tests/test.sh": script("grep -qx done /tmp/answer && echo 1 >/logs/verifier/reward.txt")},
}

HARBOR_REWARDS = {
    "prebuilt": (1, 0),
    "built": (1, 0.5),
    "service": (1, 0),
    "docker-healthcheck": (1, 0),
    "separate": (1, 0),
    "separate-same-image": (1, 0),
    "steps-mean": (0.75, 0),
    "steps-final": (0.5, 0),
    "planted": (0.25, 0.25),
    "forgetful": (1, None),
}

if __name__ == "__main__":
    for name, contents in TASKS.items():
        write_task(Path(sys.argv[1], name), contents)
