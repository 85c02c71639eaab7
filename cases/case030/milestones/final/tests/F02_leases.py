import re

import pytest
from checks import counts, job, same


def test_lease_lasts_thirty_seconds_by_default(service, q):
    q.add()
    lease, _ = service.request("POST", f"{q.path}/leases", 201)
    assert re.fullmatch("[A-Za-z0-9_-]+", lease["token"])
    same(lease, {"token": lease["token"], "expires_at": service.now + 30_000, "job": job(1, "leased", 1)})
    q.lease(204)


def test_highest_priority_goes_first_then_lowest_id(q):
    for priority in (0, 5, -1, 5, 0):
        q.add(priority=priority)
    q.add(priority=1000, delay_ms=1)
    same([q.lease()["job"]["id"] for _ in range(5)], [2, 4, 1, 5, 3])


def test_returned_job_keeps_its_place(q):
    q.add()
    q.add()
    q.report("release", q.lease())
    same(q.lease()["job"], job(1, "leased", 2))


def test_lease_expires_at_exactly_its_time(q):
    q.add()
    q.lease(ttl_ms=100)
    q.wait(99)
    same(q.get("/jobs/1"), job(1, "leased", 1))
    q.wait(1)
    same(q.get("/jobs/1"), job(1, "ready", 1))


def test_finished_job_never_comes_back(q):
    q.add(max_attempts=1)
    same(q.report("finish", q.lease(ttl_ms=10)), job(1, "done", 1))
    q.wait(50)
    q.lease(204)
    same(q.get(), counts(done=1))


def test_job_dies_after_three_attempts_by_default(q):
    q.add()
    for attempt in (1, 2, 3):
        same(q.lease(ttl_ms=10)["job"], job(1, "leased", attempt))
        q.wait(20)
    same(q.get("/jobs/1"), job(1, "dead", 3))
    q.lease(204)


def test_release_can_delay_the_next_attempt(q):
    q.add()
    lease = q.lease(ttl_ms=50)
    q.wait(10)
    same(q.report("release", lease, delay_ms=100), job(1, "delayed", 1))
    q.wait(99)
    q.lease(204)
    q.wait(1)
    same(q.lease()["job"], job(1, "leased", 2))


def test_last_release_kills_the_job_at_once(q):
    q.add(max_attempts=1)
    same(q.report("release", q.lease(), delay_ms=100), job(1, "dead", 1))


def test_extension_counts_from_now(service, q):
    q.add()
    lease = q.lease(ttl_ms=100)
    q.wait(60)
    same(q.report("extend", lease, ttl_ms=100), {**lease, "expires_at": service.now + 100})
    q.wait(99)
    same(q.report("finish", lease), job(1, "done", 1))


def test_extension_can_shorten_a_lease(q):
    q.add()
    q.report("extend", q.lease(), ttl_ms=5)
    q.wait(10)
    same(q.get(), counts(ready=1))


@pytest.mark.parametrize("action", ["finish", "release", "extend"])
def test_expired_lease_is_refused(q, action):
    q.add()
    lease = q.lease(ttl_ms=10)
    q.wait(20)
    q.report(action, lease, 409)
    same(q.get("/jobs/1"), job(1, "ready", 1))


@pytest.mark.parametrize("action", ["finish", "release"])
def test_lease_ends_only_once(q, action):
    q.add()
    lease = q.lease()
    q.report(action, lease)
    q.report("finish", lease, 409)


def test_slow_worker_cannot_finish_another_workers_lease(q):
    q.add()
    old = q.lease(ttl_ms=10)
    q.wait(20)
    new = q.lease()
    q.report("finish", old, 409)
    same(q.report("finish", new), job(1, "done", 2))


def test_token_means_nothing_to_another_queue(service, q):
    q.add()
    service.queue().report("finish", q.lease(), 409)
    same(q.get(), counts(leased=1))
