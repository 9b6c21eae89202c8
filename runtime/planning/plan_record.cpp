#include "runtime/planning/plan_record.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>
#include <optional>
#include <set>

#include <fmt/ranges.h>

#include "generator/language/checker.h"
#include "generator/language/settings.h"
#include "support/arithmetic.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/input_file.h"
#include "support/json.h"
#include "support/text.h"

namespace attnjit {
namespace {

using Json = nlohmann::json;

Format parse_format(const std::string& name) {
  for (const Format format : {Format::f32, Format::f16, Format::bf16}) {
    if (name_of(format) == name) return format;
  }
  reject("'{}' is not f32, f16 or bf16", name);
}

std::int64_t parse_size(const Json& object, const char* name, std::int64_t least = 0, std::int64_t most = int32_max) {
  const std::int64_t size = whole_number(object.at(name), name);
  if (size < least || size > most) reject("{} must be from {} to {}, but is {}", name, least, most, size);
  return size;
}

void restore_operand(Operand& operand, const Json& tensors, const std::set<std::string>& strided) {
  operand.present = tensors.contains(operand.name);
  operand.dtype = operand.accepted.front();
  if (!operand.present && !operand.optional) reject("the tensor '{}' is missing", operand.name);
  if (!operand.present) return;
  const auto name = tensors.at(operand.name).get<std::string>();
  const auto dtype = std::ranges::find(operand.accepted, name, [](DType each) { return name_of(each); });
  if (dtype == operand.accepted.end()) reject("the tensor '{}' cannot be {}", operand.name, name);
  operand.dtype = *dtype;
  if (operand.has_rows() && !strided.contains(operand.name)) operand.stride_class = StrideClass::aligned;
}

Problem parse_problem(const Json& json, std::size_t alignment) {
  const auto definition = check_spec(json.at("spec").get<std::string>(), json.at("text").get<std::string>(),
                                     json.at("overrides").get<Overrides>());
  KnownDims dims;
  for (const auto& dim : json.at("dims").items()) dims.emplace(dim.key(), whole_number(dim.value(), dim.key()));
  Signature signature = make_signature(*definition, parse_format(json.at("dtype").get<std::string>()), dims,
                                       {{"heads", 1}, {"head_dim", 1}, {"page_size", 1}});
  signature.flat_page_table = json.at("flat_page_table").get<bool>();
  signature.merge_rank = static_cast<int>(parse_size(json, "merge_rank", 2, Dims::max_rank));
  Problem problem(definition, signature);
  problem.row_alignment = alignment;
  const auto strided = json.at("strided").get<std::set<std::string>>();
  for (Operand& operand : problem.operands) restore_operand(operand, json.at("tensors"), strided);
  return problem;
}

/// How each record starts, since its names are sorted.
constexpr std::string_view record_start = R"({"config":")";

/// The whole record, if any, that was appended to a torn one on its line.
std::optional<std::string_view> record_after_tear(std::string_view line) {
  std::size_t start = line.rfind(record_start);
  // The overrides may start as a record does.
  if (start != std::string_view::npos && line.substr(0, start).ends_with(R"("overrides":)"))
    start = line.rfind(record_start, start - 1);
  if (start == std::string_view::npos || !Json::accept(line.substr(start))) return std::nullopt;
  return line.substr(start);
}

/// Whether it starts as a record does, as far as that got before the end or the next record, but is no JSON.
bool is_torn(std::string_view line) {
  return record_start.starts_with(line.substr(0, std::min(line.find('{', 1), record_start.size()))) &&
         !Json::accept(line);
}

}  // namespace

std::string readable_name(const Definition& definition) {
  if (definition.name() != "<spec>") return definition.name();
  constexpr std::size_t most_bytes = 72;
  std::vector<std::string> lines = split(definition.sources.front().text, '\n');
  for (std::string& line : lines) line.erase(0, line.find_first_not_of(" \t\r"));  // As in Python's indented strings.
  std::erase(lines, "");
  if (lines.empty()) return "plain attention";
  std::string name =
      lines.front().starts_with("# ") ? lines.front().substr(2) : fmt::format("{}", fmt::join(lines, "; "));
  if (name.size() <= most_bytes) return name;
  std::size_t end = most_bytes;
  while (end > 0 && (name[end] & 0xc0) == 0x80) --end;  // Not within a UTF-8 sequence.
  return name.substr(0, end) + "...";
}

KnownDims tensor_dims(const Problem& problem) {
  const Geometry& geometry = problem.geometry;
  KnownDims dims = {{"heads", geometry.heads},
                    {"kv_heads", geometry.kv_heads},
                    {"head_dim", geometry.head_dim},
                    {"value_dim", geometry.value_dim}};
  if (geometry.page_size > 0) dims.emplace("page_size", geometry.page_size);
  return dims;
}

std::string PlanRecord::text() const {
  const Definition& definition = *problem.definition;
  Json json = {{"spec", readable_name(definition)},
               {"text", definition.sources.front().text},
               {"overrides", definition.overrides},
               {"dims", tensor_dims(problem)},
               {"dtype", name_of(problem.dtype)},
               {"flat_page_table", problem.flat_page_table},
               {"merge_rank", problem.merge_rank},
               {"strided", Json::array()},
               {"sizes", Json::array()},
               {"family", restriction.family},
               {"config", restriction.config.text()},
               {"deterministic", deterministic}};
  for (const Operand& operand : problem.operands) {
    if (!operand.present) continue;
    json["tensors"][operand.name] = name_of(operand.dtype);
    if (operand.has_rows() && operand.stride_class == StrideClass::general) json["strided"].push_back(operand.name);
  }
  for (const auto& [name, value] : params) {
    // JSON has only finite numbers. As an f32, the largest is infinite again.
    constexpr double largest = std::numeric_limits<double>::max();
    if (!std::isnan(value)) json["params"][name] = std::clamp(value, -largest, largest);
  }
  for (const Sizes& each : sizes)
    json["sizes"].push_back({{"batch", each.batch}, {"query_tokens", each.query_tokens}, {"kv_len", each.kv_len}});
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

PlanRecord PlanRecord::parse(std::string_view text, std::size_t alignment) {
  try {
    const Json json = parse_json_object(text, "the record of a plan");
    std::vector<Sizes> sizes;
    for (const Json& each : json.at("sizes"))
      sizes.push_back({parse_size(each, "batch"), parse_size(each, "query_tokens"), parse_size(each, "kv_len")});
    const Restriction restriction{json.at("family").get<std::string>(),
                                  Config::parse(json.at("config").get<std::string>())};
    const bool deterministic = json.at("deterministic").get<bool>();
    return {parse_problem(json, alignment), sizes, restriction, deterministic, json.value("params", Params())};
  } catch (const Json::exception& error) {
    reject("not the record of a plan: {}", error.what());
  }
}

void log_plan(const PlanRecord& record) {
  const auto path = environment("ATTNJIT_RECORD");
  if (!path) return;
  static std::mutex mutex;
  static std::set<std::string> logged;
  const std::string line = record.text();
  const std::string key = digest(*path + line);
  std::unique_lock lock(mutex);
  if (logged.contains(key)) return;
  const std::error_code error = append_line(*path, line);
  if (!error) logged.insert(key);
  lock.unlock();
  if (error) warn(fmt::format("cannot record plans in '{}': {}", *path, error.message()));
}

std::vector<PlanRecord> read_plan_log(const std::filesystem::path& path, std::size_t alignment) {
  std::vector<PlanRecord> records;
  std::set<std::string> seen;
  read_lines(path, [&](const std::string& line, std::size_t number) {
    std::optional<std::string_view> whole = line;
    if (is_torn(line)) {
      warn(fmt::format("{}:{}: a record is cut short, as by a full disk; going on without it", path.string(), number));
      whole = record_after_tear(line);
    }
    if (whole && seen.emplace(*whole).second) records.push_back(PlanRecord::parse(*whole, alignment));
  });
  if (records.empty()) reject("'{}' records no plan; run the application with ATTNJIT_RECORD set", path.string());
  return records;
}

}  // namespace attnjit
