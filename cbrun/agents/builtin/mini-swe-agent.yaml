name: mini-swe-agent
toolkit:
  registry: pypi
  package: mini-swe-agent
  command: mini-swe-agent-python
  version_env: CBRUN_MINI_SWE_AGENT_VERSION
  left_out: [datasets, textual]
python_hook: cbrun.agent_hooks:litellm
default_model: openai/gpt-5.5
reasoning_efforts: [none, minimal, low, medium, high, xhigh, max]
prompt_via: stdin
transcript: mini-swe-agent
env:
  # LiteLLM would fetch its price list from GitHub, and look for .env files.
  LITELLM_LOCAL_MODEL_COST_MAP: "True"
  LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS: "True"
  LITELLM_MODE: PRODUCTION
  MSWEA_SILENT_STARTUP: 1
  # cbrun itself waits out a longer outage, off the agent's clock.
  MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT: 3
files: [driver.py, run_mini_swe_agent.py]
command: mini-swe-agent-python /opt/agent/run_mini_swe_agent.py --effort='{reasoning_effort}'
resume_command: mini-swe-agent-python /opt/agent/run_mini_swe_agent.py --effort='{reasoning_effort}' --resume
