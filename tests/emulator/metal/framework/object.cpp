#include "framework/object.h"

#include <cstdlib>
#include <vector>

#include "support/errors.h"
#include "support/text.h"

namespace attnjit::metal_emulator {
namespace {

std::atomic<long> live_objects = 0;

class Pool final : public Object {
 public:
  Pool() : outer_(std::exchange(innermost, this)) {}
  ~Pool() override {
    for (Object* object : objects) object->release();
    innermost = outer_;
  }

  static inline thread_local Pool* innermost = nullptr;
  std::vector<Object*> objects;

 private:
  const Methods& methods() const override {
    static const Methods none;
    return none;
  }

  Pool* outer_;
};

/// A class, as the receiver of class methods. NSProcessInfo is its own instance.
class Class final : public Object {
 public:
  explicit Class(Object* (*make)() = nullptr) : make_(make) {}

 private:
  struct Version {
    long major, minor, patch;
  };

  const Methods& methods() const override {
    static const Methods all = {{"alloc", method<&Class::alloc>()},
                                {"stringWithCString:encoding:", method<&Class::string>()},
                                {"processInfo", method<&Class::init>()},
                                {"isOperatingSystemAtLeastVersion:", method<&Class::is_at_least>()},
                                {"operatingSystemVersionString", method<&Class::version_string>()}};
    return all;
  }

  Object* alloc() { return make_(); }
  Object* string(const char* text, unsigned long /*encoding*/) { return autoreleased<Text>(text); }
  bool is_at_least(Version version) { return system_version() >= std::pair{version.major, version.minor}; }
  Object* version_string() {
    return autoreleased<Text>(fmt::format("Version {}.{}", system_version().first, system_version().second));
  }

  Object* (*make_)();
};

}  // namespace

void require(bool condition, const char* rule) {
  if (condition) return;
  fmt::print(stderr, "Metal emulator: {}\n", rule);
  std::abort();
}

std::pair<long, long> system_version() {
  const std::vector<std::string> parts = split(environment("ATTNJIT_EMULATE_MACOS").value_or("26.2"), '.');
  return {std::stol(parts.at(0)), parts.size() > 1 ? std::stol(parts[1]) : 0};
}

Object::Object() { ++live_objects; }
Object::~Object() { --live_objects; }

Method Object::find(std::string_view selector) const {
  static const Methods common = {{"init", method<&Object::init>()},
                                 {"retain", method<&Object::retain>()},
                                 {"release", method<&Object::release>()},
                                 {"respondsToSelector:", method<&Object::responds_to>()}};
  for (const Methods* table : {&methods(), &common}) {
    if (const auto found = table->find(selector); found != table->end()) return found->second;
  }
  return nullptr;
}

Object* Object::retain() {
  ++references_;
  return this;
}

void Object::release() {
  if (--references_ == 0) delete this;
}

Object* Object::autorelease() {
  require(Pool::innermost != nullptr, "an object is autoreleased with no pool in place, and would leak");
  Pool::innermost->objects.push_back(this);
  return this;
}

const Methods& Text::methods() const {
  static const Methods all = {{"UTF8String", method<&Text::characters>()},
                              {"localizedDescription", method<&Text::init>()}};
  return all;
}

extern "C" {

void* emulator_class(const char* name) {
  static Class pool([]() -> Object* { return new Pool; });
  static Class options(make_compile_options);
  static Class other;
  const std::string_view wanted = name;
  return wanted == "NSAutoreleasePool" ? &pool : wanted == "MTLCompileOptions" ? &options : &other;
}

Method emulator_method(const void* receiver, const char* selector) {
  if (receiver == nullptr) return reinterpret_cast<Method>(+[]() -> long { return 0; });
  const Method found = static_cast<const Object*>(receiver)->find(selector);
  if (found == nullptr) require(false, fmt::format("the receiver has no method '{}'", selector).c_str());
  return found;
}

long emulator_live_objects() { return live_objects; }

// metal-cpp refers to the runtime of blocks, which the back end never makes.
// NOLINTBEGIN(readability-identifier-naming)
void* _NSConcreteStackBlock = nullptr;
void _Block_object_assign() { require(false, "there are no blocks"); }
void _Block_object_dispose() { require(false, "there are no blocks"); }
// NOLINTEND(readability-identifier-naming)
}

}  // namespace attnjit::metal_emulator
