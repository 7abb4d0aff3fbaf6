# Runs the Rust tests on each platform. The linters, and the tests that need other programs, are
# in .ci/run.
name: Test

on:
  push:
    branches: ["**"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      # Some tests compare files byte for byte.
      - name: Keep line endings as they are committed
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install stable --profile minimal --no-self-update
      - uses: Swatinem/rust-cache@v2
      - name: Test
        run: |
          # The tests open more sockets at once than macOS allows by default.
          if [ "$RUNNER_OS" = macOS ]; then ulimit -Sn 10240; fi
          cargo +stable test --locked --no-fail-fast
