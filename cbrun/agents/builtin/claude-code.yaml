name: claude-code
toolkit: {registry: npm, package: "@anthropic-ai/claude-code", command: claude, version_env: CBRUN_CLAUDE_VERSION}
python_hook: cbrun.agent_hooks:claude_code
default_model: anthropic/claude-sonnet-5-6
reasoning_efforts: [low, medium, high, xhigh, max]
model_prefix: strip
run_as: nonroot
root_allowed: true
prompt_via: stdin
transcript: claude-code
env:
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: 1
  DISABLE_AUTOUPDATER: 1
  # Without this it refuses to bypass its permission prompts as root.
  IS_SANDBOX: 1
  # It retries a refused key too, by default for three minutes. cbrun itself waits out a longer outage.
  CLAUDE_CODE_MAX_RETRIES: 5
setup_script: |
  set -eu
  mkdir -p ~/.claude
  echo 'unset ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN ANTHROPIC_CUSTOM_HEADERS' > ~/.claude/before-commands.sh
  cat > ~/.claude/before-start.sh <<'SHELL'
  export CLAUDE_ENV_FILE=~/.claude/before-commands.sh
  effort='{reasoning_effort}'
  [ -z "$effort" ] || export CLAUDE_CODE_EFFORT_LEVEL=$effort CLAUDE_CODE_ALWAYS_ENABLE_EFFORT=1
  if [ -n "${ANTHROPIC_BASE_URL:-}" ]; then
    ANTHROPIC_BASE_URL=${ANTHROPIC_BASE_URL%/}
    ANTHROPIC_BASE_URL=${ANTHROPIC_BASE_URL%/v1}
    # A gateway may serve this model only, so sub-agents and summaries use it too.
    export ANTHROPIC_DEFAULT_{HAIKU,SONNET,OPUS}_MODEL="$CBRUN_MODEL"
  fi
  for header in ${CBRUN_HEADERS:-}; do
    variable=${header#*=}
    export ANTHROPIC_CUSTOM_HEADERS+="${header%=*}: ${!variable}"$'\n'
    unset "$variable"
  done
  SHELL
command: |
  # shellcheck source=/dev/null
  source ~/.claude/before-start.sh
  claude -p --output-format stream-json --verbose --permission-mode bypassPermissions \
    --disallowedTools WebSearch,WebFetch --model "$CBRUN_MODEL"
resume_command: |
  # shellcheck source=/dev/null
  source ~/.claude/before-start.sh
  claude -p --output-format stream-json --verbose --permission-mode bypassPermissions \
    --disallowedTools WebSearch,WebFetch --model "$CBRUN_MODEL" --continue
