# The development environment; ./dev creates it outside the checkout. Warnings are errors and linters gain rules, so
# each package is held to the series that the project is tested with.
name: attnjit
channels:
  - conda-forge
dependencies:
  - cxx-compiler=2.0
  - cmake>=3.25,<5
  - ninja=1
  - ccache=4
  - fmt=12
  - cli11=2.7
  - doctest=2.5
  - sqlite>=3.31,<4
  - nlohmann_json=3.12
  - xxhash=0.8
  - mlir=21
  - llvmdev=21
  - zlib=1
  - zstd=1
  - clangxx=21
  - clang-tools=21
  # Exactly these: wgpu-native 27.0.4.1 moved to headers with other names and layouts.
  - wgpu-native==27.0.4.0
  - webgpu-headers==0.0.0.2024.11.12.bac5208
  - mesa-lavapipe=26
  - libvulkan-loader=1
  - cuda-version=13.0
  - cuda-nvrtc-dev=13.0
  - cuda-cudart-dev=13.0
  - cuda-nvdisasm=13.0
  - cuda-cuobjdump=13.0
  - dlpack=1
  - python=3.12
  - pip=26
  - numpy=2.5
  - safetensors=0.8
  - mpich=5
  - pytest=9
  - ruff=0.16
  - mypy=1.20
