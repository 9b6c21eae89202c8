#pragma once

#include <string>
#include <vector>

#include "tuner/inspection/mask_raster.h"

namespace attnjit {

/// An SVG document with each raster in a panel. It has no ids and no style sheet, so a page can hold several.
std::string mask_picture(const std::string& title, const std::vector<std::string>& caption,
                         const std::vector<MaskRaster>& rasters);

}  // namespace attnjit
