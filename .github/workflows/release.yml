# On a tag such as v0.1.0, drafts a release with an archive and a wheel for each platform.
# It publishes to no registry.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm }
          - { target: aarch64-apple-darwin, runner: macos-15 }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: x86_64-pc-windows-msvc, runner: windows-2025 }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
      # So that it starts without the Visual C++ runtime installed.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the crate's version
        if: github.ref_type == 'tag'
        run: grep "^version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: stable
          manylinux: "2_28"
          args: --release --locked --bindings bin --out dist
      - uses: astral-sh/setup-uv@v7
      - name: Call a tool from the wheel
        run: uvx --from dist/*.whl mcpbay call sysmon__get_system_overview
      - name: Pack the program
        run: |
          mkdir pack
          cp README.md LICENSE-* gateway.toml pack
          if [ "$RUNNER_OS" = Windows ]; then
            cp "target/$TARGET/release/mcpbay.exe" pack
            (cd pack && 7z a "../dist/mcpbay-$TARGET.zip" .)
          else
            cp "target/$TARGET/release/mcpbay" pack
            tar -czf "dist/mcpbay-$TARGET.tar.gz" -C pack .
          fi
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum mcpbay-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes mcpbay-* SHA256SUMS
