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

  cat > ~/.codex/usage.awk <<'AWK'
  # Codex prints its token usage only when a turn succeeds. Its session file has a running total, so copy that into
  # the stream after each step: then a run that is killed or fails still shows what it spent.
  { print; fflush() }

  /^\{"type":"thread.started"/ {
      split($0, quoted, "\"")
      thread = quoted[8]
  }

  /^\{"type":"(item\.|turn\.failed)/ && thread ~ /^[0-9a-f-]+$/ {
      last = "PATH=/opt/cbrun/bin; tail -c 1000000 ~/.codex/sessions/*/*/*/*-" thread ".jsonl 2>/dev/null" \
          " | grep -F '\"payload\":{\"type\":\"token_count\",\"info\":{' | tail -n 1"
      if ((last | getline total) > 0 && total != shown && total ~ /^\{.*\}$/) {
          shown = total
          print total
          fflush()
      }
      close(last)
  }
  AWK
command: |
  unset OPENAI_API_KEY OPENAI_BASE_URL
  codex exec --json --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox --model "$CBRUN_MODEL" - |
    /opt/cbrun/bin/awk -f ~/.codex/usage.awk
resume_command: |
  unset OPENAI_API_KEY OPENAI_BASE_URL
  codex exec resume --last --json --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox \
    --model "$CBRUN_MODEL" - | /opt/cbrun/bin/awk -f ~/.codex/usage.awk
