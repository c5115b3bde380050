// `proa devices`: lists the devices, or checks one against the CPU.
#include <nlohmann/json.hpp>

#include "apps/cli/commands.h"
#include "core/json.h"
#include "core/log.h"
#include "core/terminal.h"
#include "engine/check/choose.h"
#include "engine/compiler/passes.h"
#include "engine/device/gpu/cuda/primitives.h"
#include "engine/device/registry.h"
#include "train/device_check.h"

namespace proa {
namespace {

void print_device(const DevicesOptions& options, const std::string& name,
                  const FoundDevice& found) {
  if (options.json) {
    print_line({{"device", name},
                {"available", true},
                {"description", found.description},
                {"software", found.software},
                {"accelerator", found.is_accelerator}});
  } else {
    print_text("{:<10} {} ({})\n", name, found.description, found.software);
  }
}

void print_absence(const DevicesOptions& options, const std::string& name, const char* reason) {
  if (options.json) {
    print_line({{"device", name}, {"available", false}, {"reason", reason}});
  } else {
    print_text("{:<10} not available: {}\n", name, reason);
  }
}

void list_devices(const DevicesOptions& options) {
  print_device(options, "cpu", {cpu().description(), "proa " PROA_VERSION});
  for (const Backend& backend : backends()) {
    try {
      const std::vector<FoundDevice> found = backend.find();
      for (size_t i = 0; i < found.size(); ++i) {
        print_device(options, fmt::format("{}:{}", backend.name, i), found[i]);
      }
    } catch (const DeviceError& error) {
      print_absence(options, backend.name, error.what());
    }
  }
}

class Checker {
 public:
  explicit Checker(Device& device) : device_(device) {}

  void check_primitives() {
    for (const auto& [name, run] : cuda::primitive_checks(device_)) check(std::string(name), run);
  }

  void check_all(DType precision) {
    if (precision != DType::f32 && !stores_narrow({.device = &device_, .precision = precision})) {
      return;
    }
    for (const auto cases : {op_table, aligned_cases, large_cases}) {
      for (const OpCase& op_case : cases()) {
        if (precision != DType::f32 && !has_products(op_case)) continue;
        check(op_case.name, precision, [&] { return check_op(device_, op_case, precision); });
      }
    }
    check("int8", precision, [&] { return check_int8(device_, precision); });
    check("training", precision, [&] { return check_training(device_, precision); });
  }

  void report(bool as_json) const {
    std::vector<std::string_view> on_host;
    std::vector<std::string_view> decomposed;
    for (const auto& [op, fallback] : device_.fallbacks) {
      (fallback == Fallback::host ? on_host : decomposed).push_back(op);
    }
    if (as_json) {
      print_line({{"device", device_.name},
                  {"checks", checks_},
                  {"failures", failures_},
                  {"on_host", on_host},
                  {"decomposed", decomposed}});
    } else {
      for (const std::string& failure : failures_) print_text("failed: {}\n", failure);
      print_text("{} passes {} of {} checks; {} op(s) run on the host\n", device_.name,
                 checks_ - failures_.size(), checks_, on_host.size());
    }
    if (!failures_.empty()) throw Error("{} differs from the CPU; do not use it", device_.name);
  }

 private:
  void check(std::string_view name, DType precision, const std::function<Finding()>& run) {
    check(fmt::format("{} in {}", name, name_of(precision)), run);
  }

  void check(const std::string& title, const std::function<Finding()>& run) {
    show_status("checking " + title);
    ++checks_;
    Finding finding;
    try {
      finding = run();
    } catch (const Error& error) {
      finding = error.what();
    }
    show_status("");
    if (finding) failures_.push_back(fmt::format("{}: {}", title, *finding));
  }

  Device& device_;
  size_t checks_ = 0;
  std::vector<std::string> failures_;
};

// Not that of `auto`, which would pass over the very device that needs looking into.
Device& first_device() {
  for (const Backend& backend : backends()) {
    try {
      backend.find();
    } catch (const DeviceError&) {
      continue;
    }
    return open_device(backend.name);
  }
  return cpu();
}

}  // namespace

void run_devices(const DevicesOptions& options) {
  if (!options.check) return list_devices(options);
  Checker checker(options.device.empty() ? first_device() : choose_device(options.device));
  checker.check_primitives();
  for (const DType precision : {DType::f32, DType::bf16, DType::f16}) checker.check_all(precision);
  checker.report(options.json);
}

}  // namespace proa
