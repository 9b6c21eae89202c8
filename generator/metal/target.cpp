#include "generator/metal/target.h"

#include "support/errors.h"

namespace attnjit::metal {

Target make_target(int gpu_family, bool metal4) {
  const bool is_accelerated = metal4 && gpu_family >= first_accelerated_family;
  const std::string architecture = fmt::format("apple{}{}", gpu_family, is_accelerated ? "-metal4" : "");
  return {.api = Target::Api::metal,
          .name = architecture,
          .architecture = architecture,
          .workers = 16,
          .row_alignment = 16,
          .shared_bytes = 32 * 1024,
          .has_matmul2d = metal4};
}

Target parse_target(std::string_view name) {
  for (int family = first_gpu_family; family <= first_accelerated_family; ++family) {
    for (const bool metal4 : {false, true}) {
      if (name == fmt::format("apple{}{}", family, metal4 ? "-metal4" : "")) return make_target(family, metal4);
    }
  }
  reject("unknown Metal architecture '{}'; there are apple7 to apple10, each also with -metal4", name);
}

bool has_neural_accelerators(const Target& target) { return target.architecture.ends_with("-metal4"); }

}  // namespace attnjit::metal
