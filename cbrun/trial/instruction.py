"""The text that an agent is given."""

from typing import NamedTuple

from cbrun.agents.config import Agent
from cbrun.bundle import Bundle
from cbrun.case import Case, Step
from cbrun.render import render, render_text
from cbrun.text import duration
from cbrun.trial.job import Rules

MAX_ARGUMENT_BYTES = 120 << 10
"""Linux refuses one argument over 128 KiB, and a spec may add words of its own to it."""
INSTRUCTION = "/cbrun/instruction.md"
WHOLE_TASK = "/cbrun/task.md"


class Instruction(NamedTuple):
    text: str
    by_reference: bool = False
    whole: str | None = None
    """What `text` points to at WHOLE_TASK, when nothing shorter would do."""

    def files(self) -> Bundle:
        return Bundle.of({INSTRUCTION: self.text} | ({WHOLE_TASK: self.whole} if self.whole else {}))


def instruction(case: Case, step: Step, agent: Agent, rules: Rules, addition: str = "") -> Instruction:
    """`addition` is a check's feedback, for an agent that cannot go on with its session."""
    assert step.prompt
    facts = {
        **step.prompt.values,
        "time_limit": duration(rules.solve_sec(step)),
        "network": rules.mode(case),
        "blocks_github": case.block_github and rules.block_github,
    }

    def worded(inline: bool) -> str:
        assert step.prompt
        text = render(step.prompt.template, **facts, inline=inline)
        if agent.prompt_template is not None:
            text = render_text(agent.prompt_template, "the prompt template", **facts, inline=inline, instruction=text)
        return f"{text.rstrip()}\n\n{addition}" if addition else text

    def fits(text: str) -> bool:
        return agent.spec.prompt_via != "argument" or len(text.encode()) <= MAX_ARGUMENT_BYTES

    if fits(whole := worded(inline=True)):
        return Instruction(whole)
    if fits(short := worded(inline=False)):
        return Instruction(short, by_reference=True)
    return Instruction(render("prompts/pointer.md.j2", path=WHOLE_TASK), by_reference=True, whole=whole)
