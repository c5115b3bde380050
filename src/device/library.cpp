#include "device/library.h"

#include <dlfcn.h>

#include "device/device.h"

namespace proa {

SharedLibrary::SharedLibrary(const std::vector<std::string>& names) {
  std::string reason;
  for (const std::string& name : names) {
    name_ = name;
    handle_ = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    if (reason.empty()) reason = dlerror();
  }
  throw MissingDriver("cannot load {}", reason);
}

void* SharedLibrary::address_of(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) throw DeviceError("{} has no function {}", name_, symbol);
  return address;
}

}  // namespace proa
