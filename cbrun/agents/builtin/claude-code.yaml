name: claude-code
toolkit: {registry: npm, package: "@anthropic-ai/claude-code", command: claude, version_env: CBRUN_CLAUDE_VERSION}
python_hook: cbrun.agent_hooks:claude_code
default_model: anthropic/claude-sonnet-4-6
reasoning_efforts: [low, medium, high, xhigh, max]
model_prefix: strip
run_as: nonroot
prompt_via: stdin
transcript: claude-code
env:
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: 1
  DISABLE_AUTOUPDATER: 1
  # It retries a refused key too, by default for three minutes. cbrun itself waits out a longer outage.
  CLAUDE_CODE_MAX_RETRIES: 5
files: [claude-code-env.sh]
setup_script: |
  mkdir -p ~/.claude
  echo 'unset ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN ANTHROPIC_CUSTOM_HEADERS' > ~/.claude/before-commands.sh
command: |
  # shellcheck source=/dev/null
  source /opt/agent/claude-code-env.sh '{reasoning_effort}'
  claude -p --output-format stream-json --verbose --permission-mode bypassPermissions \
    --disallowedTools WebSearch,WebFetch --model "$CBRUN_MODEL"
resume_command: |
  # shellcheck source=/dev/null
  source /opt/agent/claude-code-env.sh '{reasoning_effort}'
  claude -p --output-format stream-json --verbose --permission-mode bypassPermissions \
    --disallowedTools WebSearch,WebFetch --model "$CBRUN_MODEL" --continue
