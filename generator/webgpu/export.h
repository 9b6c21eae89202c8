#pragma once

#include <map>
#include <string>

#include "generator/kernel/program.h"

namespace attnjit::webgpu {

/// By name, the files that a page needs: the shaders, attnjit.js, and a launch description that also says what
/// tensors and params to expect.
std::map<std::string, std::string> browser_files(const Program& program, const Problem& problem);

}  // namespace attnjit::webgpu
