import pytest
from checks import counts, job, same

BAD_JOBS = {
    "cut_short": b'{"payload": ',
    "not_utf8": b'{"payload": "\xff"}',
    "nan": b'{"payload": NaN}',
    "array": b'["payload"]',
    "no_payload": b"",
    "unknown_field": b'{"payload": 1, "ttl_ms": 5}',
    "true_priority": b'{"payload": 1, "priority": true}',
    "null_priority": b'{"payload": 1, "priority": null}',
    "high_priority": b'{"payload": 1, "priority": 1001}',
    "float_delay": b'{"payload": 1, "delay_ms": 1.0}',
    "negative_delay": b'{"payload": 1, "delay_ms": -1}',
    "no_attempts": b'{"payload": 1, "max_attempts": 0}',
    "empty_key": b'{"payload": 1, "key": ""}',
    "list_key": b'{"payload": 1, "key": ["k"]}',
}


@pytest.mark.parametrize("name", BAD_JOBS)
def test_bad_job_is_refused_and_uses_no_id(service, q, name):
    service.request("POST", f"{q.path}/jobs", 400, BAD_JOBS[name])
    same(q.add(), job(1, "ready"))


def test_bad_job_is_refused_even_with_a_known_key(q):
    q.add(key="k")
    q.add(400, key="k", priority="1")


def test_bad_lease_request_takes_no_job(q):
    q.add()
    q.lease(400, ttl_ms=0)
    same(q.get("/jobs/1"), job(1, "ready"))


def test_bad_release_keeps_the_lease(q):
    q.add()
    q.report("release", q.lease(), 400, delay_ms=-1)
    same(q.get(), counts(leased=1))


def test_bad_body_outranks_an_unknown_token(q):
    q.post("/leases/unknown/finish", 400, delay_ms=0)
    q.post("/leases/unknown/finish", 409)


@pytest.mark.parametrize("now", ["soon", "+9000000", "9" * 16])
def test_malformed_time_is_refused(service, q, now):
    service.request("GET", q.path, 400, headers={"X-Now": now})


@pytest.mark.parametrize("path", ["/", "/queues/Upper", "/queues/" + "a" * 65, "/queues/a/", "/queues/a/jobs/x"])
def test_unknown_path_is_not_found_for_any_method(service, path):
    service.request("GET", path, 404)
    service.request("DELETE", path, 404)


def test_unknown_job_is_not_found(q):
    q.add()
    q.get("/jobs/0", 404)
    q.get("/jobs/2", 404)


@pytest.mark.parametrize(
    ("method", "path", "allowed"), [("GET", "/leases", "POST"), ("DELETE", "/jobs/7", "GET"), ("PUT", "", "GET")]
)
def test_wrong_method_names_the_right_one(service, q, method, path, allowed):
    _, headers = service.request(method, q.path + path, 405)
    assert headers["Allow"] == allowed


def test_query_string_is_ignored(q):
    same(q.get("?from=/jobs"), counts())
