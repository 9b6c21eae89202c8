#pragma once

#include <atomic>
#include <map>
#include <string>
#include <string_view>
#include <utility>

// As much of Objective-C's runtime as metal-cpp needs.

namespace attnjit::metal_emulator {

using Method = void (*)();
using Methods = std::map<std::string_view, Method>;

/// Ends the process, as Metal's validation does when its API is misused.
void require(bool condition, const char* rule);

class Object {
 public:
  Object();
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object();

  /// Null if the object does not respond to the selector.
  Method find(std::string_view selector) const;

  Object* init() { return this; }
  Object* retain();
  void release();
  /// The calling thread must have a pool.
  Object* autorelease();

 private:
  virtual const Methods& methods() const = 0;
  bool responds_to(const char* selector) { return find(selector) != nullptr; }

  std::atomic<int> references_ = 1;
};

/// Makes a member function callable as a message is sent: with the receiver, the selector and the arguments.
template <auto member>
Method method() {
  return []<class Class, class Result, class... Arguments>(Result (Class::*)(Arguments...)) {
    return reinterpret_cast<Method>(+[](Object* receiver, const char*, Arguments... arguments) {
      return (static_cast<Class*>(receiver)->*member)(arguments...);
    });
  }(member);
}

/// Holds a reference to an object.
template <class T>
class Retained {
 public:
  explicit Retained(T* object = nullptr) : object_(object) {
    if (object_ != nullptr) object_->retain();
  }
  Retained(const Retained& other) : Retained(other.object_) {}
  Retained& operator=(Retained other) {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Retained() {
    if (object_ != nullptr) object_->release();
  }

  T* get() const { return object_; }
  T* operator->() const { return object_; }

 private:
  T* object_;
};

template <class T, class... Arguments>
T* autoreleased(Arguments&&... arguments) {
  return static_cast<T*>((new T(std::forward<Arguments>(arguments)...))->autorelease());
}

/// Serves as both NSString and NSError.
class Text final : public Object {
 public:
  explicit Text(std::string given) : text(std::move(given)) {}

  std::string text;

 private:
  const Methods& methods() const override;
  const char* characters() { return text.c_str(); }
};

// What each class's file gives to `objc_lookUpClass`.
Object* make_compile_options();
/// $ATTNJIT_EMULATE_MACOS, as major and minor version.
std::pair<long, long> system_version();

}  // namespace attnjit::metal_emulator
