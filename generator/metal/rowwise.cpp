#include "generator/cxx/rowwise.h"

#include "generator/kernel/context.h"
#include "generator/kernel/rowwise.h"
#include "generator/metal/families.h"
#include "generator/metal/language.h"

namespace attnjit::metal {
namespace {

class RowwiseFamily final : public Family {
 public:
  std::string_view name() const override { return "rowwise"; }

  std::string objection(const Request& request) const override { return rowwise_objection(request.problem); }

  std::vector<Knob> knobs(const Request&) const override { return {{"simds", {4, 2}, 8}}; }

  std::string objection(const Request& request, const Config& config) const override {
    if (request.problem.modes().kind != Kind::append) return {};
    return shared_memory_objection(request.target, 8 * config["simds"] * cxx::widest_row(request.problem.geometry));
  }

  double cost(const Request&, const Config& config) const override { return 1 + 0.1 / config["simds"]; }

  TileExtents tile(const Request&, const Config&) const override { return {}; }

  Program build(const Request& request, const Config& config) const override {
    return cxx::build_rowwise(language(), request, 32 * config["simds"]);
  }
};

}  // namespace

const Family& rowwise_family() {
  static const RowwiseFamily family;
  return family;
}

}  // namespace attnjit::metal
