# An agent of your own, from a folder beside its spec. The next run picks up any edit to that folder.
#   cbrun --case case010 --agent-spec agents/tiny.yaml --model openai/gpt-5.5 --env-file agents/codex.env
name: tiny
files: [tiny]
install_script: command -v python3 || { apt-get update -qq && apt-get install -y -qq --no-install-recommends python3; }
env_passthrough: [OPENAI_API_KEY, OPENAI_BASE_URL]
env:
  TINY_COMMAND_TIMEOUT_SEC: 600
model_prefix: strip
prompt_via: stdin
command: python3 /opt/agent/tiny/agent.py {model_quoted}
