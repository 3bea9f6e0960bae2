name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - run: make test
      - name: make test-hosts
        run: |
          # Root builds with the runner's toolchain and cache, and hands them back for saving.
          trap 'sudo chown -R "$USER" ~/.cache/muster/{bin,target} ~/.cargo' EXIT
          sudo env "PATH=$PATH" "HOME=$HOME" make test-hosts

  # A release build takes most of an hour, so it runs for tags and on request.
  release:
    if: github.ref_type == 'tag' || github.event_name == 'workflow_dispatch'
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/prepare
      - run: rustup target add aarch64-unknown-linux-gnu
      - run: make test-dist
      # An artifact loses its files' modes, and an archive keeps them.
      - run: tar --create --gzip --file muster.tar.gz dist
      - uses: actions/upload-artifact@v4
        with:
          name: muster
          path: muster.tar.gz
