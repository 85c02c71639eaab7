import json

import pytest
from checks import counts, job, same


def test_job_can_be_read_back(q):
    same(q.add(priority=-1000), job(1, "ready", priority=-1000))
    same(q.get("/jobs/1"), job(1, "ready", priority=-1000))


@pytest.mark.parametrize("payload", [None, False, {"a": [1, 2.5, "é😀"], "n": 10**20}], ids=["null", "false", "nested"])
def test_any_payload_is_kept(service, q, payload):
    service.request("POST", f"{q.path}/jobs", 201, json.dumps({"payload": payload}, ensure_ascii=False).encode())
    same(q.get("/jobs/1"), job(1, "ready", payload=payload))


def test_queues_have_their_own_ids_and_keys(service, q):
    same([q.add(key="k")["id"], q.add()["id"], q.add()["id"]], [1, 2, 3])
    other = service.queue()
    same(other.get(), counts())
    same(other.add(key="k"), job(1, "ready"))


def test_delay_ends_at_exactly_its_time(q):
    same(q.add(delay_ms=500), job(1, "delayed"))
    q.wait(499)
    q.lease(204)
    q.wait(1)
    same(q.get("/jobs/1"), job(1, "ready"))


def test_repeated_key_changes_nothing(q):
    q.add(key="k")
    same(q.add(200, key="k", payload="other", priority=9), job(1, "ready"))
    same(q.add(key="K"), job(2, "ready"))


def test_key_outlives_its_job(q):
    q.add(key="k")
    q.report("finish", q.lease())
    same(q.add(200, key="k"), job(1, "done", 1))


def test_repeated_key_shows_the_present_state(q):
    q.add(key="k", delay_ms=5)
    q.wait(5)
    same(q.add(200, key="k"), job(1, "ready"))


def test_counts_cover_every_state(q):
    for _ in range(3):
        q.add(max_attempts=1)
    q.report("finish", q.lease())
    q.lease(ttl_ms=10)
    q.lease(ttl_ms=1000)
    q.add(delay_ms=10)
    q.add(delay_ms=1000)
    q.add()
    q.wait(20)
    same(q.get(), counts(delayed=1, ready=2, leased=1, done=1, dead=1))
