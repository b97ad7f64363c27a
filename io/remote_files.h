// The headers of a model on a server.
#pragma once

#include <optional>
#include <set>

#include "io/container.h"
#include "io/http.h"

namespace tierline {

// `url` names a GGUF, a safetensors file, or with a final slash a folder of them. `listing` has the
// paths of all files there, if they are known. The container keeps `http`.
absl::StatusOr<Container> OpenRemoteContainer(
    const std::shared_ptr<Http>& http, const Url& url,
    std::optional<std::set<std::filesystem::path>> listing = std::nullopt);

}  // namespace tierline
