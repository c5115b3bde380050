#include "text/jinja/workspace.h"

#include "text/jinja/value.h"

namespace proa::jinja {
namespace {

thread_local Workspace* current = nullptr;

}  // namespace

void spend(int64_t steps) {
  if (current == nullptr) return;
  current->steps_ += steps;
  if (current->steps_ > kMaxSteps) {
    throw Fault("the template works for more than the limit of {} steps", kMaxSteps);
  }
}

void check_size(size_t bytes) {
  if (bytes > kMaxBytes) throw Fault("a text or list passes the limit of {} MiB", kMaxBytes >> 20);
}

Workspace::Workspace() {
  current = this;
}

Workspace::~Workspace() {
  current = nullptr;
}

Object* Workspace::adopt(std::unique_ptr<Object> object) {
  spend(8);
  return current->objects_.emplace_back(std::move(object)).get();
}

}  // namespace proa::jinja
