#pragma once

#include "attnjit/device.h"  // IWYU pragma: export
#include "attnjit/error.h"   // IWYU pragma: export
#include "attnjit/plan.h"    // IWYU pragma: export
#include "attnjit/spec.h"    // IWYU pragma: export
#include "attnjit/tensor.h"  // IWYU pragma: export
