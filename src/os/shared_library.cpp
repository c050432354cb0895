#include "os/shared_library.h"

#include <dlfcn.h>

namespace weft::os {

std::optional<SharedLibrary> SharedLibrary::load(const std::string& name, std::string* why_not) {
  if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return SharedLibrary{handle, name};
  const char* reason = dlerror();
  if (why_not != nullptr && reason != nullptr) *why_not = reason;
  return std::nullopt;
}

std::optional<SharedLibrary> SharedLibrary::find_loaded(const std::string& name) {
  if (void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD)) return SharedLibrary{handle, name};
  return std::nullopt;
}

void* SharedLibrary::find(const char* symbol) const { return dlsym(handle_, symbol); }

}  // namespace weft::os
