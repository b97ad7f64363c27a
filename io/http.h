// Range requests through libcurl, several at a time.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "io/status.h"

namespace tierline {

struct Url {
  // HTTP or HTTPS only.
  static absl::StatusOr<Url> Parse(const std::string& text);
  // `other` is a path that is not escaped. The query and any password go along.
  std::string At(const std::string& other) const;

  std::string text;
  std::string origin;  // Scheme, host and any unusual port.
  std::string path;    // Not escaped.
};

struct Download {
  std::string url;
  int64_t offset = 0;
  int64_t most_bytes = 0;
  bool ranged = true;

  absl::Status status;  // NotFound for a 404.
  std::string body;
  int64_t total_bytes = 0;  // Of the whole file.
};

// For one thread at a time.
class Http {
 public:
  // The token goes to that origin alone, also across redirects.
  Http(std::string token, std::string token_origin);

  void Fetch(std::span<Download> downloads) const;

 private:
  std::string token_;
  std::string token_origin_;
  std::shared_ptr<void> multi_;  // Keeps the connections.
};

}  // namespace tierline
