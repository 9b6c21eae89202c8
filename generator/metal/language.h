#pragma once

#include "generator/cxx/language.h"

namespace attnjit::metal {

/// The Metal Shading Language, with the skeletons of templates/metal.
const cxx::Language& language();

}  // namespace attnjit::metal
