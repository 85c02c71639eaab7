"""A provider's faults: telling them from the agent's own, and waiting them out."""

import logging

from cbrun.agents import transcripts
from cbrun.agents.config import Agent, Wiring
from cbrun.agents.events import Fault
from cbrun.errors import Interrupted
from cbrun.text import one_line
from cbrun.trial.container import Ended
from cbrun.trial.job import Trial
from cbrun.trial.session import backoff_sec

log = logging.getLogger(__name__)

TEMPORARY_FAILURE = 75
PASSING = ("rate_limit", "outage")
LASTING = ("auth", "quota", "model")
"""No later trial of the same agent would fare better."""


def of_provider(trial: Trial, agent: Agent, wiring: Wiring, ended: Ended, log_offset: int) -> Fault | None:
    """The evidence is a built-in CLI's own closing event, or a custom agent's exit status. Never text in a log."""
    if ended.why != "exit":
        return None
    if not agent.builtin:
        said = ended.exit_code == TEMPORARY_FAILURE
        return Fault(kind="outage", message=f"the agent exited with status {TEMPORARY_FAILURE}") if said else None
    form = agent.spec.transcript
    fault = transcripts.closing_fault(form, trial.folder / "agent.log", log_offset) if form else None
    if fault is None or fault.kind in PASSING or not wiring.protocol:
        return fault
    from cbrun.agents.probe import probe

    # A root agent could forge the event, and one forgery must not end a whole queue.
    confirmed = probe(wiring, trial.record.resolved_model)
    return confirmed or Fault(kind="outage", message=f"{fault.message} (cbrun's own request was served)")


def explain(fault: Fault, wiring: Wiring) -> str:
    key = wiring.key_name or "the agent's key variable"
    lead = {
        "auth": f"The provider refused the key in {key}",
        "quota": f"The quota of the key in {key} is used up",
        "model": "The provider does not serve this model; check --model",
        "rate_limit": "The provider's rate limit cut the solve short",
        "outage": "A provider outage cut the solve short",
    }
    return f"{lead[fault.kind]}: {one_line(fault.message, 200)}"


class Patience:
    """Waits grow, and their sum is bounded. The more work is at stake, the longer it is worth holding the container."""

    def __init__(self, trial: Trial, agent: Agent) -> None:
        self._trial, self._rounds, self._worked_sec = trial, 0, 0.0
        self._at_least_sec = sum(backoff_sec(number) for number in range(3 if agent.spec.resume_command else 1))

    def wait_out(self, fault: Fault, worked_sec: float) -> bool:
        trial = self._trial
        if worked_sec - self._worked_sec > 300:
            self._rounds = 0
        self._worked_sec, seconds = worked_sec, min(backoff_sec(self._rounds), backoff_sec(4))
        allowed_sec = min(trial.rules.max_wait_sec, max(self._at_least_sec, worked_sec) + 0.5)
        if fault.kind not in PASSING or trial.record.phase_seconds.get("wait", 0) + seconds > allowed_sec:
            return False
        self._rounds += 1
        name = f"{trial.case.id} × {trial.record.label}"
        log.info("%s: %s; going on in %g s.", name, fault.kind.replace("_", " "), seconds)
        trial.session.pause(trial.record.config_hash, seconds)
        with trial.during("wait", seconds):
            if trial.session.stop.wait(seconds):
                raise Interrupted
        return True
