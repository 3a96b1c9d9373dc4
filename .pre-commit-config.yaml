# The quick checks, from the project's own .venv. Turn them on with: make setup && .venv/bin/pre-commit install
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: whitespace
        name: no trailing whitespace or conflict markers
        entry: git diff --cached --check
        language: system
        pass_filenames: false
      - id: final-newline
        name: files end with a newline
        entry: '[^\n]\Z'
        args: [--multiline]
        language: pygrep
        types: [text]
        exclude: ^tests/.*/format_\d
