# A hosted runner's GPU is virtual, so the tests that need Apple's may skip. Its Xcode still compiles the kernels.
name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: macos-26
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Install micromamba and Apple's Metal compiler
        run: |
          brew install micromamba
          xcrun metal --version || xcodebuild -downloadComponent MetalToolchain
      - run: ./dev build
      - name: Compile the kernels with Apple's compiler
        run: ./dev exec python -m pytest -rs tests/metal
      - run: ./dev test
        if: ${{ !cancelled() }}
