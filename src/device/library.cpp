#include "device/library.h"

#include <dlfcn.h>
#include <sched.h>

#include "device/device.h"

namespace proa {
namespace {

// Under OMP_PROC_BIND, OpenMP ties the thread that loads it to one core, and with that every thread
// that it starts later.
void* load_unbound(const std::string& name) {
  cpu_set_t cores;
  const bool is_known = sched_getaffinity(0, sizeof cores, &cores) == 0;
  void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (is_known) sched_setaffinity(0, sizeof cores, &cores);
  return handle;
}

}  // namespace

SharedLibrary::SharedLibrary(const std::vector<std::string>& names) {
  std::string reason;
  for (const std::string& name : names) {
    name_ = name;
    handle_ = load_unbound(name);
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
