name: openhands
toolkit:
  registry: pypi
  package: openhands-sdk
  command: openhands-python
  version_env: CBRUN_OPENHANDS_VERSION
  extra_packages: ["openhands-tools=={version}"]
  left_out: [browser-use, tom-swe]
python_hook: cbrun.agent_hooks:litellm
default_model: openai/gpt-5.5
reasoning_efforts: [none, minimal, low, medium, high, xhigh, max]
prompt_via: stdin
transcript: openhands
env:
  # LiteLLM would fetch its price list from GitHub, and look for .env files.
  LITELLM_LOCAL_MODEL_COST_MAP: "True"
  LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS: "True"
  LITELLM_MODE: PRODUCTION
  OPENHANDS_SUPPRESS_BANNER: 1
files: [driver.py, run_openhands.py]
command: openhands-python /opt/agent/run_openhands.py --effort='{reasoning_effort}'
resume_command: openhands-python /opt/agent/run_openhands.py --effort='{reasoning_effort}' --resume
