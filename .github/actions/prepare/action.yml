name: Prepare
description: Installs Rust, and restores the programs and builds of an earlier run.

runs:
  using: composite
  steps:
    # The version is fixed, since each new Clippy brings new lints.
    - run: rustup toolchain install 1.95.0 --profile minimal --component clippy,rustfmt && rustup default 1.95.0
      shell: bash
    - uses: actions/cache@v4
      with:
        path: |
          ~/.cache/muster/bin
          ~/.cache/muster/python
          ~/.cache/muster/target
          ~/.cargo/registry
        key: ${{ github.job }}-${{ hashFiles('Cargo.lock', 'scripts/install') }}
