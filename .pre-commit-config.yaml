# The hooks use the tools that `make lint` installs, so they need no network and cannot disagree with it.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: pyright
        name: pyright
        entry: .venv/bin/pyright
        language: system
        files: ^(cbrun|speed)/.*\.py$
        pass_filenames: false
      - id: shellcheck
        name: shellcheck
        entry: shellcheck
        language: system
        files: ^(bin/|\.ci/run$)
      - id: no-env-files
        name: no env files
        entry: An env file may hold a key. Commit only its .env.example.
        language: fail
        files: \.env$
