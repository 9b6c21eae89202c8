#include "tuner/data/safetensors.h"

#include <algorithm>
#include <cstring>
#include <set>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "support/arithmetic.h"
#include "support/errors.h"
#include "support/files.h"

namespace attnjit {
namespace {

using Json = nlohmann::json;

/// In the order of `DType`.
constexpr std::array<std::string_view, 14> dtype_names = {"BOOL", "U8",  "I8",  "U16",  "I16", "U32",     "I32",
                                                          "U64",  "I64", "F16", "BF16", "F32", "F8_E4M3", "F8_E5M2"};

struct Entry {
  std::string name;
  DType dtype;
  Dims shape;
  std::uint64_t begin, end;
};

Json parse_header(std::string_view text) {
  std::set<std::string> names;
  const auto inspect = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > 8) reject("its header is nested too deeply");
    if (depth == 1 && event == Json::parse_event_t::key && !names.insert(value.get<std::string>()).second) {
      reject("its header names '{}' twice", value.get<std::string>());
    }
    return true;
  };
  Json header = Json::parse(text, inspect, false);
  if (!header.is_object()) reject("its header is not a JSON object");
  return header;
}

std::vector<std::uint64_t> counts(const std::string& name, const Json& entry, const char* field) {
  if (!entry.contains(field) || !entry[field].is_array() ||
      !std::all_of(entry[field].begin(), entry[field].end(), std::mem_fn(&Json::is_number_unsigned))) {
    reject("the tensor '{}' has no valid '{}'", name, field);
  }
  return entry[field].get<std::vector<std::uint64_t>>();
}

Entry parse_entry(const std::string& name, const Json& entry, std::size_t data_bytes) {
  if (!entry.contains("dtype") || !entry["dtype"].is_string()) reject("the tensor '{}' has no valid 'dtype'", name);
  const auto stated = entry["dtype"].get<std::string>();
  const auto* dtype = std::ranges::find(dtype_names, stated);
  if (dtype == dtype_names.end()) reject("the tensor '{}' has the dtype {}, which attnjit does not take", name, stated);
  const std::vector<std::uint64_t> offsets = counts(name, entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) reject("the tensor '{}' has no valid 'data_offsets'", name);
  if (offsets[1] > data_bytes)
    reject("it is truncated: the tensor '{}' ends at byte {} of the data, which has {}", name, offsets[1], data_bytes);

  Entry result{name, static_cast<DType>(dtype - dtype_names.begin()), {}, offsets[0], offsets[1]};
  const std::vector<std::uint64_t> shape = counts(name, entry, "shape");
  auto needed = static_cast<double>(size_of(result.dtype));
  for (const std::uint64_t extent : shape) {
    if (extent > int32_max || shape.size() > Dims::max_rank) reject("the tensor '{}' has too large a shape", name);
    result.shape.push_back(static_cast<std::int64_t>(extent));
    needed *= static_cast<double>(extent);
  }
  if (needed != static_cast<double>(result.end - result.begin)) {
    reject("the tensor '{}' has {} bytes, but {} of shape [{}] needs {}", name, result.end - result.begin, stated,
           fmt::join(shape, ", "), needed);
  }
  return result;
}

HostTensors parse(std::string_view bytes) {
  std::uint64_t header_bytes = 0;
  if (bytes.size() < sizeof header_bytes) reject("it is truncated: it has only {} bytes", bytes.size());
  std::memcpy(&header_bytes, bytes.data(), sizeof header_bytes);
  bytes.remove_prefix(sizeof header_bytes);
  if (header_bytes > bytes.size())
    reject("it is truncated or of another format: its header claims {} bytes, but {} follow", header_bytes,
           bytes.size());
  const Json header = parse_header(bytes.substr(0, header_bytes));
  const std::string_view data = bytes.substr(header_bytes);

  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() != "__metadata__") entries.push_back(parse_entry(item.key(), item.value(), data.size()));
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  HostTensors tensors;
  std::uint64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered)
      reject("the tensor '{}' {} the data before it", entry.name,
             entry.begin < covered ? "overlaps" : "leaves a gap after");
    const HostTensor tensor(entry.dtype, entry.shape);
    std::memcpy(tensor.bytes().data(), data.data() + entry.begin, tensor.bytes().size());
    tensors.emplace(entry.name, tensor);
    covered = entry.end;
  }
  if (covered != data.size()) reject("its last {} bytes belong to no tensor", data.size() - covered);
  return tensors;
}

}  // namespace

HostTensors parse_safetensors(std::string_view bytes, const std::string& name) {
  try {
    return parse(bytes);
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("cannot read the safetensors file '{}': {}", name, error.what()));
  }
}

HostTensors load_safetensors(const std::filesystem::path& path) {
  return parse_safetensors(read_file(path), path.string());
}

void save_safetensors(const std::filesystem::path& path, const HostTensors& tensors) {
  // Wider elements first, so that every tensor is aligned.
  std::vector<std::pair<std::string, HostTensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(), [](const auto& entry) { return size_of(entry.second.dtype()); });
  Json header = Json::object();
  std::vector<std::string_view> pieces(2);
  std::size_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    const std::string_view data =
        pieces.emplace_back(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size());
    header[name] = {{"dtype", std::string(dtype_names[static_cast<std::size_t>(tensor.dtype())])},
                    {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                    {"data_offsets", {offset, offset + data.size()}}};
    offset += data.size();
  }
  std::string text = header.dump();
  text.resize(static_cast<std::size_t>(round_up(std::ssize(text), 8)), ' ');
  const std::uint64_t header_bytes = text.size();
  pieces[0] = {reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes};
  pieces[1] = text;
  write_file(path, pieces);
}

}  // namespace attnjit
