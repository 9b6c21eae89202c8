#pragma once

#include "generator/kernel/target.h"

namespace attnjit::cpu {

/// This machine's processor, with one worker. $ATTNJIT_CPU_ARCHITECTURE may name a narrower instruction set.
Target host_target();

}  // namespace attnjit::cpu
