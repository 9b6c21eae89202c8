#pragma once

#include "tuner/reference/reference.h"

namespace attnjit::reference {

std::unique_ptr<Reference> attention(const HostBinding& host);
/// The yardstick of `compute = e4m3`: a plain attention whose queries and weights are rounded to e4m3, each with a
/// scale that takes its row's largest to the end of that range.
std::unique_ptr<Reference> attention_in_e4m3(const HostBinding& host);
std::unique_ptr<Reference> indexer(const HostBinding& host);
std::unique_ptr<Reference> compressor(const HostBinding& host);
std::unique_ptr<Reference> merge(const HostBinding& host);
std::unique_ptr<Reference> append(const HostBinding& host);
Reference::Parts backward(const HostBinding& host);
Reference::Parts weights(const HostBinding& host);

}  // namespace attnjit::reference
