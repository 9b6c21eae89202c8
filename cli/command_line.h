#pragma once

#include <functional>
#include <string>
#include <vector>

#include "attnjit/device.h"

namespace attnjit::cli {

/// `Device::open`, but in the tests that plant faults.
using DeviceOpener = std::function<Device(const std::string& id, const DeviceOptions& options)>;

/// Takes the words after the program's name, reports any error on stderr, and returns the exit status.
int run_command_line(const std::vector<std::string>& arguments, const DeviceOpener& opener);

}  // namespace attnjit::cli
