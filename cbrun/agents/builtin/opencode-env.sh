# shellcheck shell=bash
# Sourced before opencode starts. Its configuration reads CBRUN_URL, and the key is in its auth.json.
export CBRUN_URL=${!CBRUN_URL_FROM:-}
CBRUN_URL=${CBRUN_URL%/}
[ "$CBRUN_PROVIDER" != anthropic ] || CBRUN_URL=${CBRUN_URL%/v1}/v1
unset "$CBRUN_KEY_FROM" "$CBRUN_URL_FROM" "${!CBRUN_HEADER_@}"

program=$(command -v opencode)
PATH=$PATH:${program%/bin/opencode}/libexec
