#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include "harness.h"

#include <array>
#include <cstdio>
#include <cstdlib>

#include <nvrtc.h>
#include <unistd.h>

std::string compile(const std::string& body, const std::string& helpers, const std::string& target) {
  const std::string source =
      helpers + "\nextern \"C\" __global__ void kernel(unsigned* data, int n) { const int t = threadIdx.x;\n" + body +
      "}";
  const std::string architecture = "-arch=" + target;
  const std::array options = {architecture.c_str(), "-lineinfo", "--no-cache"};
  nvrtcProgram program = nullptr;
  REQUIRE(nvrtcCreateProgram(&program, source.c_str(), "test.cu", 0, nullptr, nullptr) == NVRTC_SUCCESS);
  const nvrtcResult result = nvrtcCompileProgram(program, options.size(), options.data());
  std::size_t size = 0;
  nvrtcGetProgramLogSize(program, &size);
  std::string log(size, '\0');
  nvrtcGetProgramLog(program, log.data());
  REQUIRE_MESSAGE(result == NVRTC_SUCCESS, log);
  nvrtcGetCUBINSize(program, &size);
  std::string cubin(size, '\0');
  nvrtcGetCUBIN(program, cubin.data());
  nvrtcDestroyProgram(&program);
  return cubin;
}

Gpu::Gpu(const char* architecture, int schedule) {
  setenv("ATTNJIT_EMULATE", architecture, 1);
  setenv("ATTNJIT_EMULATE_SCHEDULE", std::to_string(schedule).c_str(), 1);
  CUcontext context = nullptr;
  REQUIRE_OK(cuInit(0));
  REQUIRE_OK(cuDevicePrimaryCtxRetain(&context, 0));
  REQUIRE_OK(cuCtxPushCurrent(context));
}

Gpu::~Gpu() {
  cuCtxPopCurrent(nullptr);
  cuDevicePrimaryCtxRelease(0);
}

CUfunction load(const std::string& image, const char* name) {
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  REQUIRE_OK(cuModuleLoadData(&module, image.c_str()));
  REQUIRE_OK(cuModuleGetFunction(&kernel, module, name));
  return kernel;
}

CUdeviceptr upload(const Words& words) {
  CUdeviceptr address = 0;
  REQUIRE_OK(cuMemAlloc(&address, 4 * words.size()));
  REQUIRE_OK(cuMemcpyHtoD(address, words.data(), 4 * words.size()));
  return address;
}

Words download(CUdeviceptr address, std::size_t count) {
  Words words(count);
  REQUIRE_OK(cuMemcpyDtoH(words.data(), address, 4 * count));
  return words;
}

CUresult launch(CUfunction kernel, CUdeviceptr data, int n, unsigned threads, unsigned blocks, unsigned shared_bytes,
                CUstream stream) {
  std::array<void*, 2> parameters = {&data, &n};
  return cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, parameters.data(), nullptr);
}

Outcome overhear(const std::function<CUresult()>& call) {
  std::FILE* const log = std::tmpfile();
  REQUIRE(log != nullptr);
  const int original = dup(STDERR_FILENO);
  dup2(fileno(log), STDERR_FILENO);
  Outcome outcome;
  outcome.result = call();
  dup2(original, STDERR_FILENO);
  close(original);
  outcome.report.resize(1000);
  outcome.report.resize(pread(fileno(log), outcome.report.data(), outcome.report.size(), 0));
  std::fclose(log);
  return outcome;
}

void check_planted_faults(const std::function<Outcome(int n, int schedule)>& attempt, const Words& expected,
                          const std::vector<std::string>& reports) {
  for (int schedule = 0; schedule < 4; ++schedule) {
    CAPTURE(schedule);
    const Outcome correct = attempt(0, schedule);
    CHECK(correct.report == std::string());
    CHECK(correct.data == expected);
    int n = 0;
    for (const std::string& report : reports) {
      const Outcome faulty = attempt(++n, schedule);
      INFO("fault ", n, ": ", faulty.report);
      CHECK(faulty.result != CUDA_SUCCESS);
      CHECK(faulty.report.find(report) != std::string::npos);
      CHECK(faulty.report.find(", block (0,0,0), thread (") != std::string::npos);
    }
  }
}

Outcome run(const std::string& image, const Words& data, int n, unsigned threads, int schedule, unsigned blocks) {
  const Gpu gpu("sm_89", schedule);
  CUfunction kernel = load(image);
  const CUdeviceptr address = upload(data);
  Outcome outcome = overhear([&] { return launch(kernel, address, n, threads, blocks, 1024); });
  if (outcome.result == CUDA_SUCCESS) outcome.data = download(address, data.size());
  return outcome;
}
