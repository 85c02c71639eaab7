import socket
import time
from concurrent.futures import ThreadPoolExecutor

from checks import counts, job, same


def together(count, action):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda _: action(), range(count)))


def test_silent_client_holds_up_nobody(service, q):
    with socket.create_connection(("127.0.0.1", service.port), timeout=10):
        same(q.add(), job(1, "ready"))


def test_overlapping_requests_never_share_a_job(q):
    ids = list(range(1, 41))
    same(sorted(added["id"] for added in together(40, q.add)), ids)
    leases = together(48, lambda: q.lease((201, 204)))
    same(sorted(lease["job"]["id"] for lease in leases if lease), ids)


def test_overlapping_requests_with_one_key_make_one_job(q):
    same(together(20, lambda: q.add((200, 201), key="k")), [job(1, "ready")] * 20)
    same(q.get(), counts(ready=1))


def test_system_clock_is_the_default(own_service):
    before = time.time() * 1000
    own_service.request("POST", "/queues/a/jobs", 201, b'{"payload": 1}', headers={})
    lease, _ = own_service.request("POST", "/queues/a/leases", 201, b'{"ttl_ms": 86400000}', headers={})
    assert type(lease["expires_at"]) is int
    assert abs(lease["expires_at"] - 86_400_000 - before) < 600_000


def test_jobs_ids_keys_and_delays_survive_a_kill(own_service):
    q = own_service.queue()
    q.add(key="k", payload={"a": None}, priority=3)
    q.add(delay_ms=100)
    own_service.restart()
    same(q.add(200, key="k"), job(1, "ready", payload={"a": None}, priority=3))
    same(q.get("/jobs/2"), job(2, "delayed"))
    same(q.add(), job(3, "ready"))


def test_leases_and_outcomes_survive_a_kill(own_service):
    q = own_service.queue()
    for _ in range(3):
        q.add(max_attempts=1)
    q.report("finish", q.lease())
    q.lease(ttl_ms=10)
    lease = q.lease(ttl_ms=10)
    q.report("extend", lease, ttl_ms=1000)
    own_service.restart()
    q.wait(20)
    same(q.get(), counts(done=1, dead=1, leased=1))
    same(q.report("finish", lease), job(3, "done", 1))


def test_tokens_are_not_used_again_after_a_kill(own_service):
    q = own_service.queue()
    q.add()
    old = q.lease()
    q.report("release", old)
    own_service.restart()
    same(q.lease()["job"], job(1, "leased", 2))
    q.report("finish", old, 409)
