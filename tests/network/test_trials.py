"""The network as a user meets it: through `cbrun`, with an agent that is a shell command."""

import json
import threading
from urllib.parse import quote

import pytest
from network.servers import PASSWORD, CompanyProxy, Site, proxy_url, serving
from support import SOLVE, docker, make_case, write_spec

from cbrun.trial.gateway import rules

pytestmark = pytest.mark.slow

GET = """
get() { python3 -c '
import sys, urllib.request as r
try: print("got", r.urlopen(sys.argv[1], timeout=20).read().decode())
except OSError as error: print("failed", sys.argv[1], error)' "$1"; }
"""


@pytest.fixture
def site():
    with serving(Site) as server:
        yield server


@pytest.fixture
def company(cbrun):
    with serving(CompanyProxy) as server:
        url = proxy_url(server)
        server.env = {"http_proxy": url, "https_proxy": url, "no_proxy": "", "NO_PROXY": ""}
        yield server


def refused(trial):
    return {visit["host"]: visit["refused"] for visit in trial["hosts"] if visit["refused"]}


@pytest.mark.parametrize(
    ("mode", "host"),
    [
        ("guarded", "localhost"),
        ("guarded", "0.0.0.0"),
        ("sealed", "127.0.0.1"),
        ("open", "localhost"),
        ("host", "127.0.0.1"),
    ],
)
def test_a_loopback_endpoint_works_as_typed(cbrun, site, mode, host):
    env = {"MODEL_URL": f"http://{host}:{site.server_port}/v1"}
    cbrun.agent(GET + 'get "$MODEL_URL"', "--network", mode, env=env, env_passthrough=["MODEL_URL"])
    assert [path for _, path, _ in site.seen] == ["/v1"]
    assert cbrun.leftovers() == []


def test_root_gets_round_no_block_and_reaches_no_other_service_of_the_host(cbrun, site, company):
    port = site.server_port
    command = f"""{GET}
    : > /etc/hosts
    get http://www.bad.test:{port}/blocked
    get http://good.test:{port}/allowed
    get http://localhost:{port}/own-loopback
    no_proxy= NO_PROXY= get http://localhost:{port}/through-the-proxy
    no_proxy= NO_PROXY= get http://0x7f.1:{port}/by-number
    http_proxy= HTTP_PROXY= get http://www.bad.test:{port}/without-the-proxy
    env
    """
    trial = cbrun.agent(command, "--block-host", "bad.test", env=company.env)
    assert [path for _, path, _ in site.seen] == ["/allowed"]
    assert refused(trial) == {"www.bad.test": rules.BLOCKED, "localhost": rules.THE_HOST, "127.0.0.1": rules.THE_HOST}
    saved = b"".join(path.read_bytes() for path in cbrun.out.rglob("*") if path.is_file())
    assert PASSWORD.encode() not in saved
    assert quote(PASSWORD, safe="").encode() not in saved


def test_sealed_passes_only_the_allowed_hosts(cbrun, site, company):
    command = GET + "".join(f"get http://{host}.test:{site.server_port}/{host}\n" for host in ("a.good", "other"))
    trial = cbrun.agent(command, "--network", "sealed", "--allow-host", "good.test", env=company.env)
    assert [path for _, path, _ in site.seen] == ["/a.good"]
    assert refused(trial) == {"other.test": rules.NOT_ALLOWED}


@pytest.mark.parametrize(("flags", "blocked"), [((), True), (("--no-block-github",), False)])
def test_github_is_blocked_unless_the_user_says_otherwise(cbrun, flags, blocked):
    trial = cbrun.agent("cat /etc/hosts", *flags)
    assert ("0.0.0.0\tgithub.com" in cbrun.text(trial, "agent.log")) == blocked


def test_an_agent_that_ignores_the_proxy_variables_is_told_of_open(cbrun):
    trial = cbrun.agent("""python3 -c 'import socket; socket.create_connection(("model.test", 443))'""")
    assert trial["outcome"] == "failed"
    assert "--network open" in trial["reason"]


def test_two_trials_at_once_each_reach_their_own_port_8000(cbrun):
    both = threading.Barrier(2, timeout=120)

    class Meeting(Site):
        def do_GET(self):
            both.wait()
            super().do_GET()

    command = f"""{GET}
    cd "$(mktemp -d)" && echo "$PWD" > who
    python3 -m http.server 8000 2>/dev/null &
    until get http://localhost:8000/who | grep -q got; do sleep 0.05; done
    get "$MODEL_URL" | grep got && get http://localhost:8000/who | grep -x "got $PWD" && {SOLVE}
    """
    make_case(cbrun.cases)
    spec = write_spec(cbrun.folder, command, env_passthrough=["MODEL_URL"])
    with serving(Meeting) as server:
        env = {"MODEL_URL": f"http://127.0.0.1:{server.server_port}/"}
        cbrun.trial("--agent-spec", spec, "--repeat", 2, "--jobs", 2, env=env)
    assert [trial["reward"] for trial in cbrun.trials()] == [1, 1]


def test_apt_installs_under_guarded_even_without_the_variables(cbrun):
    command = f"env -i PATH=$PATH sh -c 'apt-get update -qq && apt-get install -y -qq hello' && hello && {SOLVE}"
    trial = cbrun.agent(command)
    assert trial["reward"] == 1, cbrun.text(trial, "agent.log")
    assert trial["hosts"]


def test_losing_the_gateway_is_not_the_agents_fault(cbrun):
    class Fatal(Site):
        def do_GET(self):
            label = json.loads((cbrun.out / "run.json").read_text())["run_id"]
            docker("kill", docker("ps", "-q", f"--filter=label=cbrun.run={label}", "--filter=name=gateway").strip())

    with serving(Fatal) as server:
        env = {"MODEL_URL": f"http://127.0.0.1:{server.server_port}/"}
        command = GET + 'get "$MODEL_URL"; sleep 1'
        trial = cbrun.agent(command, "--retries", 0, env=env, env_passthrough=["MODEL_URL"], status=1)
    assert (trial["outcome"], "gateway" in trial["reason"]) == ("infra_error", True)
