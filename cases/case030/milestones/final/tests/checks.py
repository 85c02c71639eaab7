import json


def same(actual, expected):
    """Equal as JSON, where 1.0 and true do not pass for 1."""
    got, wanted = json.dumps(actual, sort_keys=True), json.dumps(expected, sort_keys=True)
    assert got == wanted, f"{got} != {wanted}"


def job(job_id, state, attempts=0, payload="work", priority=0):
    return {"id": job_id, "state": state, "payload": payload, "priority": priority, "attempts": attempts}


def counts(**states):
    return {"delayed": 0, "ready": 0, "leased": 0, "done": 0, "dead": 0, **states}
