import contextlib
import http.client
import itertools
import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading

import pytest

PATIENCE_SEC = 10


class Service:
    """The process, and the clock that its requests carry."""

    def __init__(self, folder):
        self.folder, self.now = folder, 1_000_000
        self.names = (f"queue-{n}" for n in itertools.count())

    def start(self):
        command = [sys.executable, "/app/leasebox.py", "--port", "0", "--data", self.folder / "new" / "data"]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, start_new_session=True)
        lines = queue.SimpleQueue()

        def drain(output):
            with output:
                for line in output:
                    lines.put(line)
            lines.put(b"")

        threading.Thread(target=drain, args=[self.process.stdout], daemon=True).start()
        first = lines.get(timeout=PATIENCE_SEC)
        match = re.fullmatch(rb"listening on 127\.0\.0\.1:([0-9]+)\r?\n", first)
        assert match, f"the service's first line was {first!r}"
        self.port = int(match[1])

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def request(self, method, path, status, body=None, headers=None):
        """Require the status (or one of several) and a well-formed response. Returns its JSON and its headers."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_SEC)) as connection:
            connection.request(method, path, body, {"X-Now": str(self.now)} if headers is None else headers)
            response = connection.getresponse()
            content = response.read()
        assert response.status in (status if isinstance(status, tuple) else (status,)), content
        if response.status == 204:
            return None, response.headers
        assert response.headers.get_content_type() == "application/json"
        answer = json.loads(content)
        if response.status >= 400:
            assert list(answer) == ["error"]
            assert type(answer["error"]) is str and answer["error"]
        return answer, response.headers

    def queue(self):
        return Queue(self, f"/queues/{next(self.names)}")


class Queue:
    """A client of one queue that no other test uses."""

    def __init__(self, service, path):
        self.service, self.path = service, path

    def wait(self, ms):
        self.service.now += ms

    def get(self, path="", status=200):
        return self.service.request("GET", self.path + path, status)[0]

    def post(self, path, status, **fields):
        return self.service.request("POST", self.path + path, status, json.dumps(fields).encode())[0]

    def add(self, status=201, payload="work", **fields):
        return self.post("/jobs", status, payload=payload, **fields)

    def lease(self, status=201, **fields):
        return self.post("/leases", status, **fields)

    def report(self, action, lease, status=200, **fields):
        return self.post(f"/leases/{lease['token']}/{action}", status, **fields)


def running(folder):
    service = Service(folder)
    try:
        service.start()
        yield service
    finally:
        service.kill()


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    yield from running(tmp_path_factory.mktemp("shared"))


@pytest.fixture
def own_service(tmp_path):
    yield from running(tmp_path)


@pytest.fixture
def q(service):
    return service.queue()
