#include <algorithm>

#include "support/arithmetic.h"
#include "tuner/reference/kinds.h"
#include "tuner/reference/scorer.h"

namespace attnjit::reference {
namespace {

class Indexer final : public Reference {
 public:
  explicit Indexer(const HostBinding& host)
      : host_(&host), problem_(&host.problem()), scorer_(host), keep_(problem_->definition->formulas.keep, host) {}

  Dims rows() const override {
    const Sizes sizes = host_->binding().sizes();
    return {problem_->modes().q_layout == Layout::dense ? sizes.batch : 1, sizes.query_tokens,
            problem_->geometry.kv_heads};
  }

  std::vector<Expectation> compute(std::int64_t outer, std::int64_t token, std::int64_t kv_head) override {
    const int group = problem_->geometry.group();
    std::vector<Scorer::Query> queries;
    for (int member = 0; member < group; ++member) {
      if (auto query = scorer_.query(outer, token, kv_head * group + member)) queries.push_back(std::move(*query));
    }
    std::vector<Block> blocks = queries.empty() ? std::vector<Block>() : visible_blocks(queries);
    std::ranges::stable_sort(blocks, std::greater(),
                             [](const Block& block) { return std::pair(block.kept, block.total); });
    blocks.resize(static_cast<std::size_t>(problem_->geometry.top_k));

    const Dims position = position_in(problem_->operand("indices"), outer, token, kv_head);
    std::vector<Expectation> results = {{"indices", position, {}}, {"scores", position, {}}};
    for (const Block& block : blocks) {
      results[0].values.push_back(static_cast<double>(block.index));
      results[1].values.push_back(block.total);
    }
    return results;
  }

 private:
  struct Block {
    std::int64_t index = -1;
    double total = -infinity;
    bool kept = false;
  };

  std::vector<Block> visible_blocks(const std::vector<Scorer::Query>& queries) {
    std::vector<Block> blocks;
    for (std::int64_t k_idx = queries[0].first_key; k_idx < queries[0].kv_len; ++k_idx) {
      const auto key = scorer_.visible_key(queries[0], k_idx);
      if (!key) continue;
      double total = 0;
      for (const Scorer::Query& query : queries) total += scorer_.score(query, *key);
      const std::int64_t index = k_idx / problem_->geometry.block;
      if (blocks.empty() || blocks.back().index != index) blocks.push_back({index});
      blocks.back().total = std::max(blocks.back().total, total);
      blocks.back().kept |= keep_(key->variables) != 0;
    }
    return blocks;
  }

  const HostBinding* host_;
  const Problem* problem_;
  Scorer scorer_;
  Evaluator keep_;
};

}  // namespace

std::unique_ptr<Reference> indexer(const HostBinding& host) { return std::make_unique<Indexer>(host); }

}  // namespace attnjit::reference
