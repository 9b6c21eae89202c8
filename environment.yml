# The development environment; ./dev creates it outside the checkout.
name: attnjit
channels:
  - conda-forge
dependencies:
  - cxx-compiler
  - cmake>=3.25
  - ninja
  - ccache
  - fmt
  - cli11
  - doctest
  - sqlite
  - nlohmann_json
  - xxhash
  - tbb-devel
  - mlir=21
  - llvmdev=21
  - zlib
  - zstd
  - clangxx=21
  - clang-tools=21
  - wgpu-native
  - webgpu-headers
  - mesa-lavapipe
  - libvulkan-loader
  - cuda-version=13.0
  - cuda-nvrtc-dev
  - cuda-cudart-dev
  - cuda-nvdisasm
  - cuda-cuobjdump
  - dlpack
  - python=3.12
  - pip
  - numpy
  - pytest
  - ruff
  - mypy
