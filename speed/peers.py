"""What cbrun is held against: Harbor, and the same work with no harness."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from support import docker

from cbrun.files import cache_root
from speed.bench import Sample, timed

HARBOR = "harbor==0.26.0"
HOME = cache_root().with_name("cbrun-speed")


def _python_for_harbor() -> str:
    places = [sys.executable, "python3.13", "python3.12", *map(str, Path.home().glob(".pyenv/versions/*/bin/python"))]
    for python in filter(shutil.which, places):
        if not subprocess.run(
            [python, "-c", "import sys; sys.exit(sys.version_info < (3, 12))"], stderr=subprocess.DEVNULL
        ).returncode:
            return python
    sys.exit("Harbor needs Python 3.12 or newer. Put python3.12 on PATH.")


@cache
def harbor() -> Path:
    """Installed once, in a virtual environment of its own."""
    venv = HOME / HARBOR
    if not (venv / "bin/harbor").exists():
        timed(_python_for_harbor(), "-m", "venv", "--clear", venv)
        timed(venv / "bin/pip", "install", HARBOR)
    return venv / "bin/harbor"


@cache
def harbor_env() -> dict[str, str]:
    """Harbor needs the Compose and Buildx plugins. Where Docker lacks them, they come from conda-forge."""
    env = {"HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    plugins = ("compose", "buildx")
    if not any(subprocess.run(["docker", name, "version"], capture_output=True).returncode for name in plugins):
        return env
    if not (HOME / "plugins/bin").exists():
        if not shutil.which("micromamba"):
            sys.exit("Harbor needs `docker compose` and `docker buildx`. Install them, or micromamba.")
        packages = [f"docker-{name}" for name in plugins]
        timed("micromamba", "create", "--yes", "--prefix", HOME / "plugins", "--channel=conda-forge", *packages)
    (HOME / "config.json").write_text(json.dumps({"cliPluginsExtraDirs": [str(HOME / "plugins/bin")]}))
    address = docker("context", "inspect", "--format={{.Endpoints.docker.Host}}").strip()
    return env | {"DOCKER_CONFIG": str(HOME), "DOCKER_HOST": address}


def harbor_run(task: Path, trials: int, jobs: int, out: Path) -> Sample:
    options = ["--path", task, "--agent=oracle", "-k", trials, "-n", jobs, "-o", out, "--quiet"]
    sample = timed(harbor(), "run", *options, env=harbor_env(), cwd=out.parent)
    results = [json.loads(path.read_text())["verifier_result"] for path in out.glob("*/*/result.json")]
    if [result and result["rewards"] for result in results] != [{"reward": 1}] * trials:
        sys.exit(f"Harbor's trials did not all pass: {results}")
    return sample


def bare(trial: Sequence[Sequence[str]], trials: int = 1, jobs: int = 1) -> Sample:
    """Each trial is some `docker run --rm` calls, one after the other."""
    began = time.monotonic()
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(lambda _: [timed("docker", "run", "--rm", *call) for call in trial], range(trials)))
    return Sample(time.monotonic() - began)
