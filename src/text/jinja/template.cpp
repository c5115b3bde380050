#include "text/jinja/template.h"

#include "text/jinja/interpreter.h"
#include "text/jinja/parser.h"

namespace proa::jinja {
namespace {

template <class Work>
auto locating_faults(std::string_view name, const Work& work) {
  int line = 1;
  try {
    return work(line);
  } catch (const Fault& fault) {
    throw InputError("{}:{}: {}", name, line, fault.what());
  }
}

}  // namespace

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  statements_ = locating_faults(
      name_, [&](int& line) { return std::make_shared<const Block>(parse(source, line)); });
}

std::string Template::render(const Entries& variables) const {
  return locating_faults(name_,
                         [&](int& line) { return interpret(*statements_, variables, line); });
}

}  // namespace proa::jinja
