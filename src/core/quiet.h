#pragma once

namespace proa {

// While it lives, only errors are logged: for work that is done again, and has said its piece.
class Quiet {
 public:
  Quiet();
  ~Quiet();
  Quiet(const Quiet&) = delete;
  Quiet& operator=(const Quiet&) = delete;

 private:
  bool was_quiet_;
};

}  // namespace proa
