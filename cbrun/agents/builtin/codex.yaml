name: codex
toolkit: {registry: npm, package: "@openai/codex", command: codex, version_env: CBRUN_CODEX_VERSION}
python_hook: cbrun.agent_hooks:codex
default_model: openai/gpt-5.5
reasoning_efforts: [none, minimal, low, medium, high, xhigh, max]
model_prefix: keep
prompt_via: stdin
transcript: codex
setup_script: |
  set -eu
  mkdir -p ~/.codex
  (umask 077 && printf '{"OPENAI_API_KEY": "%s"}\n' "$OPENAI_API_KEY" > ~/.codex/auth.json)
  effort='{reasoning_effort}'
  {
    [ -z "$effort" ] || echo "model_reasoning_effort = \"$effort\""
    [ -z "${OPENAI_BASE_URL:-}" ] || echo 'model_provider = "gateway"'
    cat <<'TOML'
  web_search = "disabled"
  check_for_update_on_startup = false
  # A login shell would reset PATH, and so lose the image's virtual environment.
  allow_login_shell = false

  [shell_environment_policy]
  exclude = ["CBRUN_HEADER_*"]

  [features]
  # These three call GitHub and ChatGPT at start.
  api_key_model_discovery = false
  plugins = false
  apps = false
  unbounded_connection_retries = false

  [analytics]
  enabled = false

  [feedback]
  enabled = false
  TOML
    if [ -n "${OPENAI_BASE_URL:-}" ]; then
      cat <<TOML

  [model_providers.gateway]
  name = "gateway"
  base_url = "${OPENAI_BASE_URL%/}"
  wire_api = "responses"
  supports_websockets = false
  requires_openai_auth = true
  TOML
      for header in ${CBRUN_HEADERS:-}; do
        echo "env_http_headers.${header%=*} = \"${header#*=}\""
      done
    fi
  } > ~/.codex/config.toml
command: |
  unset OPENAI_API_KEY OPENAI_BASE_URL
  codex exec --json --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox --model "$CBRUN_MODEL" - |
    /opt/cbrun/bin/awk -f /opt/agent/codex-usage.awk
resume_command: |
  unset OPENAI_API_KEY OPENAI_BASE_URL
  codex exec resume --last --json --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox \
    --model "$CBRUN_MODEL" - | /opt/cbrun/bin/awk -f /opt/agent/codex-usage.awk
files: [codex-usage.awk]
