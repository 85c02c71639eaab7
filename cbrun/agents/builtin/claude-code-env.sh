# shellcheck shell=bash
# Sourced before Claude Code starts. $1 is the reasoning effort, if any.
export CLAUDE_ENV_FILE=~/.claude/before-commands.sh
[ -z "$1" ] || export CLAUDE_CODE_EFFORT_LEVEL=$1 CLAUDE_CODE_ALWAYS_ENABLE_EFFORT=1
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
