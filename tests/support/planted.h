#pragma once

#include <functional>

#include "generator/kernel/family.h"

namespace attnjit::test {

/// A real family under another name, whose programs may have a flaw. It needs a self-check.
class Planted final : public Family {
 public:
  using Build = std::function<Program(const Family& real, const Request&, const Config&)>;

  Planted(const Family& real, Build build) : real_(real), build_(std::move(build)) {}

  std::string_view name() const override { return "planted"; }
  Pass pass() const override { return real_.pass(); }
  bool needs_self_check() const override { return true; }
  std::string objection(const Request& request) const override { return real_.objection(request); }
  std::vector<Knob> knobs(const Request& request) const override { return real_.knobs(request); }
  std::string config_objection(const Request& request, const Config& config) const override {
    return real_.config_objection(request, config);
  }
  double cost(const Request&, const Config&) const override { return 0; }
  TileExtents tile(const Request& request, const Config& config) const override { return real_.tile(request, config); }
  Program build(const Request& request, const Config& config) const override { return build_(real_, request, config); }

 private:
  const Family& real_;
  Build build_;
};

}  // namespace attnjit::test
