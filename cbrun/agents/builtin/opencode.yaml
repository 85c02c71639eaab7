name: opencode
toolkit:
  registry: npm
  package: opencode-ai
  command: opencode
  version_env: CBRUN_OPENCODE_VERSION
  # It would download ripgrep from GitHub.
  extra_packages: ["@vscode/ripgrep@1.18.0"]
python_hook: cbrun.agent_hooks:opencode
default_model: openai/gpt-5.5
reasoning_efforts: [none, minimal, low, medium, high, xhigh, max]
prompt_via: stdin
transcript: opencode
env:
  OPENCODE_DISABLE_AUTOUPDATE: 1
  OPENCODE_DISABLE_MODELS_FETCH: 1
  OPENCODE_DISABLE_LSP_DOWNLOAD: 1
setup_script: |
  set -eu
  mkdir -p ~/.local/share/opencode ~/.config/opencode/node_modules
  # Without these it fetches a package for plugin authors at every start.
  echo '{"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}' > ~/.config/opencode/package-lock.json
  cd ~/.local/share/opencode
  umask 077
  printf '{"%s": {"type": "api", "key": "%s"}}\n' "$CBRUN_PROVIDER" "${!CBRUN_KEY_FROM}" > auth.json
  for variable in "${!CBRUN_HEADER_@}"; do
    printf %s "${!variable}" > "$variable"
  done
  cat > before-start.sh <<'SHELL'
  export CBRUN_URL=${!CBRUN_URL_FROM:-}
  CBRUN_URL=${CBRUN_URL%/}
  [ "$CBRUN_PROVIDER" != anthropic ] || CBRUN_URL=${CBRUN_URL%/v1}/v1
  unset "$CBRUN_KEY_FROM" "$CBRUN_URL_FROM" "${!CBRUN_HEADER_@}"

  program=$(command -v opencode)
  PATH=$PATH:${program%/bin/opencode}/libexec
  SHELL
command: |
  # shellcheck source=/dev/null
  source ~/.local/share/opencode/before-start.sh
  effort='{reasoning_effort}'
  opencode run --format json --auto --thinking ${effort:+--variant "$effort"} --title cbrun
resume_command: |
  # shellcheck source=/dev/null
  source ~/.local/share/opencode/before-start.sh
  effort='{reasoning_effort}'
  opencode run --format json --auto --thinking ${effort:+--variant "$effort"} --continue
