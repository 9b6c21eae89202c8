#include "generator/metal/target.h"

#include "support/errors.h"

namespace attnjit::metal {

Target make_target(int gpu_family, bool metal4) {
  const std::string architecture = fmt::format("apple{}{}", gpu_family, metal4 ? "-metal4" : "");
  return {.api = Target::Api::metal,
          .name = architecture,
          .architecture = architecture,
          .workers = 16,
          .row_alignment = 16,
          .shared_bytes = 32 * 1024};
}

Target parse_target(std::string_view architecture) {
  for (int family = first_gpu_family; family <= first_tensor_family; ++family) {
    for (const bool metal4 : {false, family >= first_tensor_family}) {
      if (Target target = make_target(family, metal4); target.architecture == architecture) return target;
    }
  }
  reject("unknown Metal architecture '{}'; there are apple7 to apple10, and apple10-metal4", architecture);
}

bool uses_metal4(const Target& target) { return target.architecture.ends_with("-metal4"); }

}  // namespace attnjit::metal
