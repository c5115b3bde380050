#include "studio/guard.h"

#include <algorithm>
#include <random>

#include "core/strings.h"

namespace proa {
namespace {

// The port may be another at the far end of a tunnel. A name that an attacker's DNS points here
// is none of these.
std::string port_of_local(const std::string& host) {
  const size_t colon = host.rfind(':');
  const std::string name = lower_case(host.substr(0, colon));
  std::string port = colon == std::string::npos ? "80" : host.substr(colon + 1);
  if ((name != "127.0.0.1" && name != "localhost" && name != "[::1]") ||
      port.find_first_not_of("0123456789") != std::string::npos)
    throw Refusal(403, "bad_host", "the studio answers only at 127.0.0.1 or localhost");
  return port;
}

}  // namespace

Guard::Guard() {
  std::random_device source("/dev/urandom");
  for (int word = 0; word < 6; ++word) token_ += fmt::format("{:08x}", source());
}

void Guard::admit(const httplib::Request& request, httplib::Response& response) const {
  const std::string host = request.get_header_value("Host");
  // Cookies go to every port of a host, so each studio has a name of its own.
  const std::string cookie = fmt::format("proa_{}={}", port_of_local(host), token_);
  // Images and links send no Origin, but browsers say where they came from.
  const std::string site = request.get_header_value("Sec-Fetch-Site");
  const bool is_foreign = site.ends_with("-site") && request.path != "/";
  if (is_foreign ||
      (request.has_header("Origin") && request.get_header_value("Origin") != "http://" + host))
    throw Refusal(403, "bad_origin", "the studio answers only its own pages");

  if (is_same_secret(request.get_param_value("token"), token_))
    return response.set_header("Set-Cookie", cookie + "; HttpOnly; SameSite=Strict; Path=/");
  const auto is_ours = [&](const std::string& given) { return is_same_secret(given, cookie); };
  if (!is_same_secret(request.get_header_value("Authorization"), "Bearer " + token_) &&
      std::ranges::none_of(split_list(request.get_header_value("Cookie"), ';'), is_ours))
    throw Refusal(401, "invalid_token",
                  "the token is missing or wrong; open the address that proa studio printed");
}

}  // namespace proa
