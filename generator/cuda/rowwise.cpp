#include "generator/cxx/rowwise.h"

#include "generator/cuda/families.h"
#include "generator/cuda/language.h"
#include "generator/kernel/context.h"
#include "generator/kernel/rowwise.h"

namespace attnjit::cuda {
namespace {

class RowwiseFamily final : public Family {
 public:
  std::string_view name() const override { return "rowwise"; }

  std::string objection(const Request& request) const override { return rowwise_objection(request.problem); }

  /// Four warps of `append` need at most 32 KiB of shared memory, which every device has.
  std::vector<Knob> knobs(const Request& /*request*/) const override { return {{"warps", {4, 2}, 4}}; }

  std::string objection(const Request& /*request*/, const Config& /*config*/) const override { return {}; }

  double cost(const Request& /*request*/, const Config& config) const override { return 1 + 0.1 / config["warps"]; }

  TileExtents tile(const Request& /*request*/, const Config& /*config*/) const override { return {}; }

  Program build(const Request& request, const Config& config) const override {
    return cxx::build_rowwise(language(), request, 32 * config["warps"]);
  }
};

}  // namespace

const Family& rowwise_family() {
  static const RowwiseFamily family;
  return family;
}

}  // namespace attnjit::cuda
