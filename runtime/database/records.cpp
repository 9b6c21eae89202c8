#include "runtime/database/records.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "generator/problem/identity.h"

namespace attnjit {
namespace {

std::int64_t bucket_of(std::int64_t size) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(size)));
}

double doublings(std::int64_t a, std::int64_t b) {
  const auto log = [](std::int64_t size) { return std::log2(std::max(static_cast<double>(size), 0.5)); };
  return std::abs(log(a) - log(b));
}

}  // namespace

TuningKey TuningKey::of(const Request& request, const Sizes& sizes) {
  return {meaning_of(request.problem),
          dims_of(request.problem),
          std::string(name_of(request.phase)),
          request.target.architecture,
          request.target.name,
          request.target.workers,
          {bucket_of(sizes.batch), bucket_of(sizes.query_tokens), bucket_of(sizes.kv_len)}};
}

double distance(const TuningKey& a, const TuningKey& b) {
  constexpr double other_device = 4;
  return (a.device == b.device ? 0 : other_device) + doublings(a.workers, b.workers) +
         doublings(a.bucket.batch, b.bucket.batch) + doublings(a.bucket.query_tokens, b.bucket.query_tokens) +
         doublings(a.bucket.kv_len, b.bucket.kv_len);
}

}  // namespace attnjit
