#pragma once

#include "generator/cpu/frame.h"

namespace attnjit::cpu {

/// Keeps an algorithm's sums accurate over many keys: see `keys_between_carries`. A short row never touches it.
class Totals {
 public:
  Totals(Kernel& kernel, const WorkItem& item, TileAlgorithm& algorithm);

  /// Before the algorithm accumulates these keys.
  void prepare_for(const KeyList& keys);
  /// After the last keys, leaves the whole sums with the algorithm.
  void hand_back();

 private:
  void carry(bool is_last);

  Kernel& kernel_;
  TileAlgorithm& algorithm_;
  Pointer totals_;
  Variable has_totals_;
  Variable stretch_;  ///< Of `keys_between_carries` keys: that of the last tile, or -1.
  Variable listed_;   ///< Keys so far.
};

}  // namespace attnjit::cpu
