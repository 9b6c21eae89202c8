#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "tuner/data/host_tensor.h"

namespace attnjit {

/// Trusts nothing in the header. `name` stands for the file in errors.
HostTensors parse_safetensors(std::string_view bytes, const std::string& name);
HostTensors load_safetensors(const std::filesystem::path& path);
/// The file appears whole or not at all.
void save_safetensors(const std::filesystem::path& path, const HostTensors& tensors);

}  // namespace attnjit
