#pragma once

#include "serve/listener.h"

namespace proa {

// Keeps other users of the machine, and other sites in the browser, out of the studio.
class Guard {
 public:
  Guard();

  const std::string& token() const { return token_; }

  // Throws a Refusal unless the request names this machine, comes from no other page, and has the
  // token. A token in the address is put in a cookie.
  void admit(const httplib::Request& request, httplib::Response& response) const;

 private:
  std::string token_;
};

}  // namespace proa
