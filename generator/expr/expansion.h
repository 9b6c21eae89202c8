#pragma once

#include "generator/expr/graph.h"

namespace attnjit {

/// An f32-accurate formula for an operation that not every back end has, or null. It takes the operation's place only
/// as code is emitted, so bounds, derivatives and the reference see the function itself.
Expr expansion(Expr node);

}  // namespace attnjit
