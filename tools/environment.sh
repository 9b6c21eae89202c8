# shellcheck shell=bash disable=SC2034,SC2154
# The part of ./dev that installs and enters the development environment. Everything goes under $home.

cmake_options=()
conda_tool=

# once STAMP WANTED COMMAND...: runs the command unless it has already succeeded for the text WANTED.
once() {
  local stamp=$1 wanted=$2
  shift 2
  [[ -f $stamp && $(<"$stamp") == "$wanted" ]] && return
  "$@" >&2
  printf '%s\n' "$wanted" >"$stamp"
}

is_macos() { [[ $OSTYPE == darwin* ]]; }

# A Mac has no CUDA or software Vulkan, and builds with the environment's clang, with which cxx-compiler's conflicts.
conda_packages() {
  if is_macos; then
    grep -Ev -- '- (cuda-|mesa-|libvulkan-|cxx-compiler)' "$root/environment.yml"
  else
    cat "$root/environment.yml"
  fi
}

create_conda_environment() {
  local file=$home/environment.yml
  conda_packages >"$file"
  echo "Creating the development environment in $home/env (about 4 GB)"
  if [[ $1 == micromamba && -d $home/env/conda-meta ]]; then
    micromamba install --quiet --yes --prefix "$home/env" --file "$file"
  elif [[ -d $home/env/conda-meta ]]; then
    "$1" env update --quiet --prefix "$home/env" --file "$file"
  else
    "$1" env create --quiet --yes --prefix "$home/env" --file "$file"
  fi
}

enter_conda_environment() {
  conda_tool=$1
  toolchain_stamp=$home/env/.created
  once "$toolchain_stamp" "$(conda_packages)" create_conda_environment "$1"
  export PATH=$home/env/bin:$PATH CONDA_PREFIX=$home/env
  if is_macos; then
    SDKROOT=${SDKROOT:-$(xcrun --show-sdk-path)}
    export CC=$home/env/bin/clang CXX=$home/env/bin/clang++ SDKROOT MACOSX_DEPLOYMENT_TARGET=15.0
    cmake_options+=("-DCMAKE_BUILD_RPATH=$home/env/lib")
  else
    export CC=$home/env/bin/cc CXX=$home/env/bin/c++
    export VK_ICD_FILENAMES=$home/env/share/vulkan/icd.d/lvp_icd.$(uname -m).json
  fi
  cmake_options+=("-DCMAKE_PREFIX_PATH=$home/env")
  once "$home/metal-cpp/.created" "$metal_cpp_package" install_metal_cpp
  export CMAKE_INCLUDE_PATH=$home/metal-cpp${CMAKE_INCLUDE_PATH:+:$CMAKE_INCLUDE_PATH}
}

system_packages=(g++ cmake ninja-build ccache mpich python3-venv libfmt-dev libcli11-dev doctest-dev libsqlite3-dev
  nlohmann-json3-dev libxxhash-dev zlib1g-dev libzstd-dev libdlpack-dev python3-dev pkgconf)
# The versions that conda gets, so that both routes format and lint alike.
python_tools=("numpy==2.*" "safetensors==0.8.*" "pytest==9.*" "ruff==0.16.*" "mypy==1.20.*" "clang-format==21.*"
  "clang-tidy==22.*")

install_system_packages() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq) packages=("${system_packages[@]}") version
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  echo "No micromamba, mamba or conda here: installing the system's packages instead"
  "${apt[@]}" update
  for version in 22 21; do
    apt-cache show "libmlir-$version-dev" &>/dev/null || continue
    packages+=("llvm-$version-dev" "libmlir-$version-dev" "mlir-$version-tools")
    break
  done
  "${apt[@]}" install --yes --no-install-recommends "${packages[@]}"
  /usr/bin/python3 -m venv "$home/tools"
  "$home/tools/bin/pip" install --quiet "${python_tools[@]}"
}

enter_system_environment() {
  toolchain_stamp=$home/tools/.created
  once "$toolchain_stamp" "${system_packages[*]} ${python_tools[*]}" install_system_packages
  export PATH=$home/tools/bin:$PATH
  echo "Left out without conda: NVRTC, wgpu-native and software Vulkan." >&2
  if ! compgen -G '/usr/lib/llvm-2[12]/lib/cmake/mlir' >/dev/null; then
    echo "Also left out: the CPU back end, since this system offers no MLIR 21 or 22." >&2
    cmake_options+=(-DATTNJIT_CPU=OFF)
  else
    cmake_options+=(-DATTNJIT_SHARED_LLVM=ON)
  fi
}

# No package of its own carries Apple's metal-cpp headers, but Apple's wheel of MLX does.
metal_cpp_package=mlx-metal==0.32.5

install_metal_cpp() {
  local folder=$home/metal-cpp
  echo "Installing Apple's metal-cpp headers in $folder"
  rm -rf "$folder"
  python -m pip install --quiet --disable-pip-version-check --root-user-action ignore --no-deps --only-binary :all: \
    --platform macosx_14_0_arm64 --target "$folder/wheel" "$metal_cpp_package"
  mv "$folder"/wheel/mlx/include/metal_cpp/* "$folder"
  rm -rf "$folder/wheel"
}

enter_environment() {
  local tool
  mkdir -p "$home"
  export CCACHE_DIR=${CCACHE_DIR:-$home/ccache} CCACHE_BASEDIR=$root
  for tool in micromamba mamba conda; do
    if command -v $tool >/dev/null; then
      enter_conda_environment $tool
      return
    fi
  done
  if ! command -v apt-get >/dev/null; then
    echo "./dev needs micromamba, mamba or conda, or else Debian's or Ubuntu's apt-get" >&2
    exit 1
  fi
  enter_system_environment
}

# clang-tidy 22 passes over system headers, and so takes a third of the time of 21. It cannot share MLIR's environment.
find_clang_tidy() {
  local lint_packages=(clang-tools=22 clang-22=22)
  clang_tidy=clang-tidy
  [[ -n $conda_tool ]] || return 0
  once "$home/lint/.created" "${lint_packages[*]}" "$conda_tool" create --quiet --yes --prefix "$home/lint" \
    --override-channels --channel conda-forge "${lint_packages[@]}"
  clang_tidy=$home/lint/bin/clang-tidy
}

install_peers() {
  echo "Installing PyTorch, transformers, ONNX Runtime and OpenVINO in $home/peers"
  python -m venv "$home/peers"
  "$home/peers/bin/pip" install --quiet --requirement "$root/bench/requirements.txt"
  # Its only other dependency sends telemetry.
  "$home/peers/bin/pip" install --quiet --no-deps "openvino>=2026,<2027"
}

enter_peers() {
  once "$home/peers/.created" "$(<"$root/bench/requirements.txt")" install_peers
  export PATH=$home/peers/bin:$PATH
}
