#pragma once

#include <string>
#include <vector>

#include "attnjit/device.h"
#include "cli/command_line.h"
#include "generator/candidates.h"
#include "tuner/data/synthesis.h"

namespace attnjit::cli {

/// The command line, as typed.
struct Options {
  std::vector<std::string> specs;
  std::vector<std::string> defines;
  std::vector<std::string> params;
  std::vector<std::string> shapes;
  std::string input;
  std::string output;
  std::string device;
  std::string family;
  std::string config;
  std::string database;
  std::string target;
  std::string budget = "60s";
  std::string duration = "0.5s";
  std::string suite;
  std::string workload;
  std::string report;
  std::string svg;
  std::string timeout = "30s";
  std::string older_than;
  std::vector<std::string> files;
  std::vector<std::string> tables;
  std::size_t trials = SIZE_MAX;
  std::int64_t sequence = 0;
  std::int64_t head = 0;
  double peak_tflops = 0;
  double peak_gbps = 0;
  bool failures = false;
  bool strict = false;
  bool deterministic = false;
  int threads = 0;
  bool json = false;
  bool reference = false;
  bool uneven = false;
  bool compile_only = false;
  DeviceOpener opener;

  DeviceOptions device_options() const {
    return {.threads = threads, .database = database, .strict = strict, .deterministic = deterministic};
  }
  Device open_device() const { return opener(device, device_options()); }
  PlanOptions plan_options() const { return {.family = family, .config = config}; }
  Restriction restriction() const { return {family, Config::parse(config)}; }
  Overrides overrides() const;
  Spec load_spec(std::size_t index = 0) const;
  Params param_values() const;
  Shape shape(std::size_t index = 0) const { return Shape::parse(shapes.empty() ? "" : shapes[index]); }
  /// From `input` if there is one, and else made up for the shape.
  Workload load_workload(const Spec& spec, std::size_t shape_index = 0) const;
};

/// Reads "90", "500ms", "60s", "5m", "1h" or "30d" as seconds.
double parse_duration(const std::string& text);

}  // namespace attnjit::cli
