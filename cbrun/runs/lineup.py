"""The agents of a command: each one's configuration, and the label that tells it from the others."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from cbrun import files
from cbrun.agents import providers
from cbrun.agents.config import Agent, Wiring, from_spec
from cbrun.agents.spec import builtin_path
from cbrun.agents.wiring import wire
from cbrun.errors import InputError, suggest
from cbrun.runs.request import AgentEntry, Request, read_suite, suite_error
from cbrun.trial.job import Rules
from cbrun.trial.secrets import plain_url

CONDITIONS = (
    *("agent_timeout_sec", "timeout_multiplier", "denylist_fix_retries"),
    *("network", "block_host", "allow_host", "block_github"),
)
"""Rules that change what an agent can achieve. Trials under different ones are not repeats of each other."""
WORDS = {"spec_hash": "spec", "cli_version": "CLI version"}

Config = dict[str, Any]


def rules_of(request: Request) -> Rules:
    from cbrun.agents.prices import load_prices

    given = {name: value for name in Rules.__struct_fields__ if (value := getattr(request, name)) is not None}
    return replace(Rules(**given), prices=load_prices(Path(request.prices)) if request.prices else {})


def agents_of(request: Request, *, need_models: bool = True) -> list[Agent]:
    """A CLI's version is as the user gave it: not yet resolved."""
    agents = [_agent(entry) for entry in request.agents]
    efforts = [entry.reasoning_effort for entry in request.agents if entry.reasoning_effort]
    if efforts and not any(agent.reasoning_effort for agent in agents):
        raise InputError(f"{agents[0].backend} uses no model, so it cannot take a reasoning effort.")
    for agent in agents:
        if need_models and not agent.model and agent.spec.uses("model", "model_quoted"):
            raise InputError(f"{agent.backend} has a {{model}} placeholder and no default_model. Give --model.")
    return agents


def check_suite(path: Path) -> None:
    """Give the line of an agent whose files cannot be read, or whose settings its spec does not take."""
    for number, entry in enumerate(read_suite(path).agents):
        try:
            _agent(entry)
        except InputError as error:
            raise suite_error(path, ["agents", number], str(error)) from None


def _agent(entry: AgentEntry) -> Agent:
    if entry.spec and re.search(r"(^|/)https?:/", entry.spec):
        raise InputError("an agent spec runs shell on your behalf, so it is read from a path, never from a URL.")
    agent = replace(from_spec(Path(entry.spec) if entry.spec else builtin_path(entry.backend or "")), label=entry.label)
    spec = agent.spec
    template = files.read_text(Path(entry.prompt_template)) if entry.prompt_template else None
    if not agent.can_follow_up:
        return replace(agent, max_jobs=entry.jobs, prompt_template=template)
    if entry.llm_config:
        agent = _with_llm_config(agent, Path(entry.llm_config))
    agent = replace(
        agent,
        model=(entry.model or agent.model or spec.default_model or "").strip() or None,
        cli_version=entry.cli_version,
        reasoning_effort=entry.reasoning_effort or agent.reasoning_effort,
        prompt_template=template,
        base_url=entry.base_url or agent.base_url,
        key_env=entry.key_env or agent.key_env,
        max_jobs=entry.jobs,
    )
    if entry.cli_version and not spec.toolkit:
        raise InputError(f"{spec.name}: only a built-in CLI takes a cli_version.")
    if effort := agent.reasoning_effort:
        if not spec.uses("reasoning_effort"):
            raise InputError(f"{spec.name} cannot take a reasoning effort: its spec has no {{reasoning_effort}}.")
        if effort not in (spec.reasoning_efforts or [effort]) or not re.fullmatch(r"[\w.-]+", effort):
            raise InputError(
                f'{spec.name} has no reasoning effort "{effort}". {suggest(effort, spec.reasoning_efforts)}'
            )
    return agent


def _with_llm_config(agent: Agent, path: Path) -> Agent:
    """Its key and headers go into variables of this file's own, so that two files never share one."""
    from cbrun.agents.llm_config import load_llm_config

    config, own = load_llm_config(path), f"_{files.digest(str(path))[:6].upper()}"
    os.environ.update({name + own: value for name, value in config.environment.items()})
    headers = {header: name + own for header, name in config.settings.get("extra_headers", {}).items()}
    return replace(
        agent,
        model=config.model,
        base_url=config.base_url,
        key_env=config.key_env and config.key_env + own,
        reasoning_effort=config.reasoning_effort,
        llm_settings=config.settings | ({"extra_headers": headers} if headers else {}),
    )


def wiring_of(agent: Agent, *, need_keys: bool) -> Wiring:
    """Where no solve will run on this machine, a missing key is no fault."""
    if need_keys:
        return wire(agent, os.environ)
    known = (providers.OPENAI, providers.ANTHROPIC, providers.split_model(agent.model or "")[0])
    names = [*(provider.keys[0] for provider in known), *filter(None, [agent.key_env])]
    return wire(agent, dict.fromkeys(names, "unset") | {name: value for name, value in os.environ.items() if value})


def config_of(agent: Agent, wiring: Wiring, rules: Rules) -> Config:
    """What `config_hash` is the hash of, in the form that run.json gives back."""
    settings = {name: value for name, value in agent.llm_settings.items() if name != "extra_headers"}
    facts = {
        "name": agent.backend,
        "model": agent.model,
        "reasoning_effort": agent.reasoning_effort,
        "cli_version": agent.cli_version,
        "endpoint": plain_url(wiring.endpoints[0]) if wiring.endpoints else None,
        "prompt_template": agent.prompt_template is not None and files.digest(agent.prompt_template),
        "llm_settings": settings and files.digest(settings),
        "spec_hash": agent.spec_hash,
    }
    usual = Rules()
    changed = {name: value for name in CONDITIONS if (value := getattr(rules, name)) != getattr(usual, name)}
    conditions = {
        name: " ".join(sorted(value)) if isinstance(value, tuple) else value for name, value in changed.items()
    }
    return {name: value for name, value in facts.items() if value} | conditions


def differences(old: Config, new: Config) -> list[str]:
    names = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    return [
        f"{WORDS.get(name, name.replace('_', ' '))} (was {old.get(name, 'unset')}, now {new.get(name, 'unset')})"
        for name in names
    ]


def labels_of(agents: Sequence[Agent], configs: Sequence[Config], known: Mapping[str, tuple[str, Config]]) -> list[str]:
    """`known` is the run's earlier labels and configurations, by hash. They keep their labels."""
    taken, labels = dict(known.values()), []
    for agent, config in zip(agents, configs, strict=True):
        if earlier := known.get(files.digest(config)):
            labels.append(earlier[0])
            continue
        base = agent.label or agent.backend
        kin = [other for peer, other in zip(agents, configs, strict=True) if (peer.label or peer.backend) == base]
        kin += [other for label, other in taken.items() if label == base or label.startswith(f"{base} ")]
        apart = [name for name in {**config, **kin[-1], **kin[0]} if len({other.get(name) for other in kin}) > 1]
        label = " ".join([base, *(_shown(name, config[name]) for name in apart if name in config and name != "name")])
        labels.append(label if label not in taken else f"{label} {files.digest(config)[:6]}")
        taken[labels[-1]] = config
    return labels


def _shown(name: str, value: object) -> str:
    if name in ("model", "reasoning_effort", "cli_version", "endpoint", "network"):
        return str(value).split("://")[-1]
    short = f"{value:g}" if isinstance(value, float) else str(value)[:6]
    return f"{name.removesuffix('_hash').removesuffix('_template')}={short}"
