// A small HTTP client on libcurl.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace proa {

// A request got no complete response.
class NetworkError : public Error {
 public:
  using Error::Error;
};

// A response's status and headers.
struct HttpResponse {
  int status = 0;
  std::map<std::string, std::string> headers;  // By name in lower case.

  // The header with this lower-case name, or "" if it is absent.
  std::string header(const std::string& name) const;
};

// A HEAD, GET or POST request.
struct HttpRequest {
  std::string url;
  std::vector<std::string> headers;  // "Name: value"
  int64_t timeout_seconds = 10;      // To connect, and then for any one silence.
  // Takes the body of a 2xx answer piece by piece. Without it the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> on_body;
  std::string body;          // If there is one, the request is a POST.
  double total_seconds = 0;  // For the whole exchange, or 0 for no limit.
};

// Sends requests over connections that it keeps open. It follows no redirects, so the caller
// decides what each host is told.
class HttpClient {
 public:
  HttpClient();
  HttpResponse send(const HttpRequest& request);

 private:
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// The "scheme://host:port" of a URL, if that is a valid http or https address.
std::optional<std::string> origin_of(const std::string& url);

// Where a Location header leads from `base`, if it is valid.
std::optional<std::string> join_url(const std::string& base, const std::string& location);

// Percent-encodes one segment of a path.
std::string escape_url_segment(std::string_view segment);

}  // namespace proa
