"""What a trial needs before its first container: keys and images. Each is noted in its record."""

import os

from cbrun.agents.config import Agent, Wiring
from cbrun.agents.wiring import wire
from cbrun.errors import CannotRun
from cbrun.images import agent as agent_images
from cbrun.images.agent import Images
from cbrun.images.build import find
from cbrun.once import once
from cbrun.records import TrialRecord
from cbrun.trial import network, verdict
from cbrun.trial.job import Trial
from cbrun.trial.secrets import Masker, plain_url
from cbrun.trial.stages import host_values, solve_policy


def keys(trial: Trial, agent: Agent) -> Wiring:
    """From here on, every secret that the trial forwards is masked in what it saves and shows."""
    wiring, case = wire(agent, os.environ), trial.case
    for step in case.steps:
        network.check_endpoints(solve_policy(case, trial.rules, step, wiring))
    commands = [command for step in case.steps for command in step.commands()]
    asked = [host_values(names) for names in (case.forward, *(command.forward for command in commands))]
    trial.masker = Masker.of(wiring.forwarded, network.host_proxies(os.environ), *asked)
    trial.session.protect(trial.masker)
    model = wiring.settings.get("CBRUN_MODEL", trial.record.resolved_model)
    trial.note(env_keys=tuple(sorted({*wiring.forwarded, *case.forward.values()})), resolved_model=model)
    trial.note(endpoint=plain_url(wiring.endpoints[0]) if wiring.endpoints else None)
    return wiring


def images(trial: Trial, agent: Agent | None) -> Images:
    if agent and agent.is_oracle and not all(step.reference for step in trial.case.steps if step.prompt):
        raise CannotRun("This case has no reference solution for oracle to play.")
    rules = trial.rules
    _preflight(trial)
    made = agent_images.prepare(
        trial.case, agent, trial.job.clis, force=rules.force_image, allow_emulated=rules.allow_emulated
    )
    trial.note(judge_image_id=made.judge.id, platform=made.judge.platform, emulated=made.emulated)
    if agent:
        trial.note(deliverable_image=made.deliverable, agent_image=made.solve.tag, agent_image_id=made.solve.id)
    return made


def recorded_images(trial: Trial, solved: TrialRecord) -> Images:
    """For judging an earlier solve: the image that it recorded, or else the case's current one, with a finding."""
    if recorded := solved.judge_image_id and find(solved.judge_image_id):
        agent_images.prepare_tools()
        _preflight(trial)
        return Images(solve=recorded, judge=recorded)
    current = images(trial, None)
    verdict.note_other_image(trial, solved)
    return current


def _preflight(trial: Trial) -> None:
    if check := trial.case.preflight:
        once(("preflight", trial.case.id, trial.record.case_hash), check)
