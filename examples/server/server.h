#pragma once

#include <winnow/session.h>

#include <string>
#include <vector>

namespace server {

struct Settings {
  std::vector<std::string> models;  // Paths. Each is served under its file's stem.
  winnow::SessionOptions session;
  std::string host = "127.0.0.1";
  int port = 8000;  // 0: any that is free.
  int workers = 4;
  int queue = 64;
  std::size_t max_body_bytes = 64 << 20;
  double timeout_seconds = 30;
};

// Returns after SIGTERM or SIGINT, once the requests that were let in have been answered.
void serve(const Settings& settings);

}  // namespace server
