#pragma once

#include "generator/cxx/source.h"

namespace attnjit::cuda {

using cxx::Source;

const cxx::Language& language();

}  // namespace attnjit::cuda
