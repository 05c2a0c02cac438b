// What the module "http" exports. It is a module because TLS would slow every start.
#pragma once

#include <string>

namespace opdiff::gate {

struct HttpRequest {
  std::string origin;  ///< such as "http://127.0.0.1:8080"
  std::string path;
  std::string body;  ///< JSON to post; empty for a GET
  std::string api_key;
  double seconds = 0;  ///< for all of it
};

struct HttpResponse {
  int status = 0;    ///< 0 if no whole answer came
  std::string body;  ///< or why none came
};

}  // namespace opdiff::gate

/// It uses no proxy and follows no redirect, so the key goes to `origin` alone.
extern "C" __attribute__((visibility("default"))) void opdiff_http(
    const opdiff::gate::HttpRequest& request, opdiff::gate::HttpResponse& response);
