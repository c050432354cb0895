#pragma once

#include <optional>
#include <string>

#include "diag/fail.h"

namespace weft::os {

/// A library found at run time. It is never unloaded, since drivers start threads and register exit handlers.
class SharedLibrary {
 public:
  /// Loads `name`, or says in `why_not` what the loader objected to.
  static std::optional<SharedLibrary> load(const std::string& name, std::string* why_not = nullptr);

  /// The copy of `name` that the process already has, if any.
  static std::optional<SharedLibrary> find_loaded(const std::string& name);

  [[nodiscard]] const std::string& name() const { return name_; }

  /// The address of `symbol`, or null.
  [[nodiscard]] void* find(const char* symbol) const;

  /// Points `function` at `symbol`, which must exist.
  template <typename Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(find(symbol));
    if (function == nullptr) fail(ErrorCode::system, "{} has no function {}.", name_, symbol);
  }

 private:
  SharedLibrary(void* handle, std::string name) : handle_{handle}, name_{std::move(name)} {}

  void* handle_;
  std::string name_;
};

}  // namespace weft::os
