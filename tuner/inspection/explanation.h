#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "runtime/planning/selection.h"
#include "tuner/inspection/mask_raster.h"
#include "tuner/inspection/tile_survey.h"

namespace attnjit {

/// The part of a batch to look at.
struct Focus {
  std::int64_t sequence = 0;
  std::int64_t head = 0;
  bool draws = false;  ///< Whether a picture is wanted.
};

/// Which kernel runs, why no other does, and what it makes of the mask.
struct Explanation {
  Explanation(const Device& device, const Request& request, const Selection& selection);

  /// Adds the tiles of the mask that `host` gives.
  void examine(const HostBinding& host, const Focus& wanted);

  std::string text() const;
  /// One line.
  std::string json() const;
  /// Needs no other file and runs no script.
  std::string svg() const;

  std::string spec;
  std::string dims;
  DeviceInfo device_info;
  Phase phase;
  KernelChoice choice;
  std::vector<std::pair<std::string, std::string>> reasons;  ///< Why each other family was not taken.
  TileExtents tile;
  Focus focus;
  std::optional<TileSurvey> survey;  ///< None without queries and keys.
  std::vector<MaskRaster> rasters;
  std::vector<std::string> notes;
};

}  // namespace attnjit
