# A whole matrix in one file. Copy it, edit it, and run `make suite SUITE=my.yaml` or `cbrun --suite my.yaml`.
# As it stands it needs no key. A key here is a flag's name with _ for -, and a flag overrides it.
# Paths start from this file's folder.

cases: [case000, case010]         # or: all
cases_root: cases
# For another benchmark, in place of those two:
# benchmark: harbor
# dataset: terminal-bench@2.0
# n_limit: 10

out: benchmark/output/example     # give each suite a folder of its own
repeat: 2                         # attempts for each case and agent
# jobs: 4                         # trials at once; default: by the engine's cores and memory
# retries: 2                      # further tries after an infra_error
# max_cost_usd: 50                # start no trial once the run has spent this much
# agent_timeout_sec: 3600
# network: sealed
# env_file: agents/gateway.env    # keys belong there or in the environment, never here

agents:
  - backend: oracle               # plays the reference solution
  - label: my-agent               # its column in reports
    spec: agents/echo.json
    model: dummy/model

  # - label: codex-low
  #   backend: codex
  #   model: openai/gpt-5.5
  #   reasoning_effort: low
  #   cli_version: latest         # resolved once, and kept when the run is resumed
  #   jobs: 2                     # at most this many trials of this agent at once

  # - label: codex-high
  #   backend: codex
  #   model: openai/gpt-5.5
  #   reasoning_effort: high
  #   base_url: http://localhost:4000/v1
  #   key_env: TEAM_KEY           # the name of the variable that holds the key
  #   prompt_template: careful.md.j2
