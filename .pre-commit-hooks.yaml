- id: dagwright-lint
  name: dagwright lint
  description: Check Pipelines, runs, backfills, datasets and pools as the controller would.
  entry: dagwright lint --allow-none
  language: python
  types: [yaml]
  # One process, so that a Pipeline sees the one it extends.
  require_serial: true
