"""A job queue with leases, served over HTTP."""

import argparse
import json
import re
import secrets
import sqlite3
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DAY_MS = 86_400_000
STATES = ("delayed", "ready", "leased", "done", "dead")
# Least, most and default.
INTEGERS = {
    "priority": (-1000, 1000, 0),
    "delay_ms": (0, DAY_MS, 0),
    "max_attempts": (1, 100, 3),
    "ttl_ms": (1, DAY_MS, 30_000),
}


class Refusal(Exception):
    def __init__(self, status, message, allow=None):
        self.status, self.message, self.allow = status, message, allow


class Queue:
    """One queue at one moment. A job's state is worked out from its times, so nothing needs a timer."""

    def __init__(self, database, name, now):
        self.database, self.name, self.now = database, name, now
        rows = database.execute("SELECT job FROM jobs WHERE queue = ? ORDER BY id", [name])
        self.jobs = [json.loads(text) for (text,) in rows]

    def save(self, job, **changes):
        job.update(changes)
        self.database.execute("REPLACE INTO jobs VALUES (?, ?, ?)", [self.name, job["id"], json.dumps(job)])

    def state(self, job):
        if job["done"]:
            return "done"
        if job["token"] and self.now <= job["expires_at"]:
            return "leased"
        if job["attempts"] >= job["max_attempts"]:
            return "dead"
        return "delayed" if self.now < job["ready_at"] else "ready"

    def show(self, job):
        return {"state": self.state(job), **{name: job[name] for name in ("id", "payload", "priority", "attempts")}}

    def show_lease(self, job):
        return {"token": job["token"], "expires_at": job["expires_at"], "job": self.show(job)}

    def held(self, token):
        for job in self.jobs:
            if job["token"] == token and self.state(job) == "leased":
                return job
        raise Refusal(409, "no such lease")

    def add(self, payload, priority, delay_ms, max_attempts, key=None):
        for job in self.jobs:
            if key and job["key"] == key:
                return 200, self.show(job)
        job = {"id": len(self.jobs) + 1, "payload": payload, "priority": priority, "max_attempts": max_attempts}
        self.save(job, key=key, ready_at=self.now + delay_ms, attempts=0, token=None, done=False)
        return 201, self.show(job)

    def get(self, job_id):
        if not 1 <= int(job_id) <= len(self.jobs):
            raise Refusal(404, "no such job")
        return 200, self.show(self.jobs[int(job_id) - 1])

    def count(self):
        states = [self.state(job) for job in self.jobs]
        return 200, {state: states.count(state) for state in STATES}

    def lease(self, ttl_ms):
        ready = [job for job in self.jobs if self.state(job) == "ready"]
        if not ready:
            return 204, None
        job = max(ready, key=lambda job: job["priority"])
        self.save(job, token=secrets.token_hex(16), expires_at=self.now + ttl_ms, attempts=job["attempts"] + 1)
        return 201, self.show_lease(job)

    def finish(self, token):
        job = self.held(token)
        self.save(job, done=True)
        return 200, self.show(job)

    def release(self, token, delay_ms):
        job = self.held(token)
        self.save(job, token=None, ready_at=self.now + delay_ms)
        return 200, self.show(job)

    def extend(self, token, ttl_ms):
        job = self.held(token)
        self.save(job, expires_at=self.now + ttl_ms)
        return 200, self.show_lease(job)


ROUTES = [
    ("GET", "", Queue.count, ()),
    ("POST", "/jobs", Queue.add, ("payload", "priority", "delay_ms", "max_attempts", "key")),
    ("GET", "/jobs/([0-9]+)", Queue.get, ()),
    ("POST", "/leases", Queue.lease, ("ttl_ms",)),
    ("POST", r"/leases/([\w-]+)/finish", Queue.finish, ()),
    ("POST", r"/leases/([\w-]+)/release", Queue.release, ("delay_ms",)),
    ("POST", r"/leases/([\w-]+)/extend", Queue.extend, ("ttl_ms",)),
]


def route(method, path):
    for allowed, pattern, action, names in ROUTES:
        if match := re.fullmatch("/queues/([a-z0-9_-]{1,64})" + pattern, path, re.ASCII):
            if method != allowed:
                raise Refusal(405, f"use {allowed}", allow=allowed)
            return action, match.groups(), names
    raise Refusal(404, "no such path")


def not_json(word):
    raise ValueError(f"{word} is not JSON")


def read_fields(body, names):
    try:
        fields = json.loads(body.decode() or "{}", parse_constant=not_json)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"bad JSON: {error}") from None
    if not isinstance(fields, dict) or fields.keys() - names:
        raise Refusal(400, f"the body must be an object, with no fields but {list(names)}")
    if "payload" in names and "payload" not in fields:
        raise Refusal(400, "payload is required")
    if "key" in fields and not (isinstance(fields["key"], str) and fields["key"]):
        raise Refusal(400, "key must be a non-empty string")
    for name in INTEGERS.keys() & names:
        least, most, default = INTEGERS[name]
        value = fields.setdefault(name, default)
        if type(value) is not int or not least <= value <= most:
            raise Refusal(400, f"{name} must be an integer from {least} to {most}")
    return fields


class Handler(BaseHTTPRequestHandler):
    def act(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        action, (name, *arguments), names = route(self.command, self.path.partition("?")[0])
        now = self.headers.get("X-Now")
        if now is not None and not re.fullmatch("[0-9]{1,15}", now):
            raise Refusal(400, "X-Now must be 1 to 15 digits")
        fields = read_fields(body, names) if self.command == "POST" else {}
        with self.server.lock, self.server.database:
            queue = Queue(self.server.database, name, int(now) if now else time.time_ns() // 1_000_000)
            return action(queue, *arguments, **fields)

    def respond(self):
        try:
            status, answer = self.act()
            self.send_response(status)
        except Refusal as refusal:
            answer = {"error": refusal.message}
            self.send_response(refusal.status)
            if refusal.allow:
                self.send_header("Allow", refusal.allow)
        body = json.dumps(answer).encode() if answer else b""
        if body:
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--data", type=Path, required=True)
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    server = ThreadingHTTPServer(("127.0.0.1", args.port), Handler)
    server.lock = threading.Lock()
    server.database = sqlite3.connect(args.data / "jobs.db", check_same_thread=False)
    server.database.execute("PRAGMA synchronous = OFF")
    server.database.execute("CREATE TABLE IF NOT EXISTS jobs (queue TEXT, id INT, job TEXT, PRIMARY KEY (queue, id))")
    print(f"listening on 127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
