# shellcheck shell=bash disable=SC2034,SC2154
# The part of ./dev that serves the HIP back end. ROCm is large, so it is installed only on request.

rocm_packages=(hip-runtime-amd=6.3.3)
own_hiprtc=$home/rocm/lib/libhiprtc.so.6
# Its compiler calibrates the emulator, and it carries HIP's headers.
triton_packages=("triton==3.9.*")

install_rocm() {
  if [[ -z $conda_tool ]]; then
    echo "hiprtc comes from conda-forge: install micromamba, or set ATTNJIT_HIPRTC to ROCm's libhiprtc.so" >&2
    exit 1
  fi
  echo "Installing AMD's compiler in $home/rocm (about 450 MB)"
  "$conda_tool" create --quiet --yes --prefix "$home/rocm" --override-channels --channel conda-forge "${rocm_packages[@]}"
}

install_triton() {
  echo "Installing Triton in $home/triton (about 1 GB)"
  python -m pip install --quiet --root-user-action=ignore --upgrade --no-deps --target "$home/triton" "${triton_packages[@]}"
}

# The tests use what is there, and skip the rest.
find_rocm() {
  [[ ! -f $home/rocm/.created ]] || export ATTNJIT_HIPRTC=${ATTNJIT_HIPRTC:-$own_hiprtc}
  [[ ! -f $home/triton/.created ]] || export ATTNJIT_TEST_TRITON=$home/triton
}

enter_hiprtc() {
  [[ ${ATTNJIT_HIPRTC:-$own_hiprtc} != "$own_hiprtc" ]] || once "$home/rocm/.created" "${rocm_packages[*]}" install_rocm
  find_rocm
}

enter_rocm() {
  enter_hiprtc
  once "$home/triton/.created" "${triton_packages[*]}" install_triton
  find_rocm
}
