#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit {

/// Values of a family's knobs, by name.
class Config {
 public:
  /// Reads "tile_q=96,tile_k=64".
  static Config parse(std::string_view text);
  /// Sorted by name, so that equal configs have equal text.
  std::string text() const;

  int operator[](std::string_view knob) const;
  void set(std::string_view knob, int value) { values_[std::string(knob)] = value; }
  const std::map<std::string, int, std::less<>>& values() const { return values_; }
  bool operator==(const Config&) const = default;

 private:
  std::map<std::string, int, std::less<>> values_;
};

/// Names the first of the knobs that is no power of two, or is empty.
std::string power_of_two_objection(const Config& config, std::initializer_list<std::string_view> knobs);

struct Knob {
  std::string name;
  std::vector<int> swept;  ///< What the tuner tries. A user may ask for any value up to `most`.
  int most;
  int least = 1;
};

}  // namespace attnjit
