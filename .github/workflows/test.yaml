name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  kind:
    name: kind and Elasticsearch
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the upgrade test runs the released controller
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      # A Docker engine runs here, so this starts kind and a real Elasticsearch.
      - run: make test
      - name: Show the controller's log
        if: failure()
        run: hack/stack run kubectl --namespace dagwright logs deployment/dagwright --tail 500
      - if: always()
        run: make down
