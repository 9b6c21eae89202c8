#include "tuner/reference/reference.h"

#include "support/elements.h"
#include "tuner/reference/kinds.h"

namespace attnjit {

Reference::Parts Reference::create(const HostBinding& host) {
  if (host.problem().modes().pass == Pass::backward) return reference::backward(host);
  if (host.problem().modes().pass == Pass::weights) return reference::weights(host);
  constexpr std::array by_kind = {reference::attention, reference::indexer, reference::compressor, reference::merge,
                                  reference::append};
  Parts parts;
  parts.push_back(by_kind[static_cast<std::size_t>(host.problem().modes().kind)](host));
  return parts;
}

void run_reference(const HostBinding& host, const HostTensors& outputs) {
  for (const auto& reference : Reference::create(host)) {
    const Dims rows = reference->rows();
    for (std::int64_t row = 0; row < rows[0] * rows[1] * rows[2]; ++row) {
      const Dims at = unravel(row, rows);
      for (const Expectation& expected : reference->compute(at[0], at[1], at[2])) {
        if (!outputs.contains(expected.output)) continue;
        const TensorView& view = outputs.at(expected.output).view();
        std::byte* first = address_of(view, expected.position);
        for (std::size_t i = 0; i < expected.values.size(); ++i)
          write_element(view.dtype, first + i * size_of(view.dtype), expected.values[i]);
      }
    }
  }
}

HostTensors run_reference(const Workload& workload) {
  HostTensors outputs = workload.make_outputs();
  run_reference(HostBinding(workload), outputs);
  return outputs;
}

}  // namespace attnjit
