#include "io/hub.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <fstream>

#include "io/environment.h"
#include "io/json_file.h"
#include "io/remote_files.h"
#include "io/sizes.h"

namespace tierline {
namespace {

namespace fs = std::filesystem;

struct HubName {
  static HubName Parse(std::string text) {
    HubName name;
    if (const size_t colon = text.find(':'); colon != std::string::npos) {
      name.build = text.substr(colon + 1);
      text.resize(colon);
    }
    std::vector<std::string> parts = absl::StrSplit(text, '/', absl::SkipEmpty());
    parts.resize(std::max<size_t>(parts.size(), 2));
    name.repository = parts[0] + "/" + parts[1];
    // As in the addresses of the site's pages.
    const bool has_revision =
        parts.size() > 3 && (parts[2] == "resolve" || parts[2] == "blob" || parts[2] == "tree");
    if (has_revision) name.revision = parts[3];
    name.path = absl::StrJoin(parts.begin() + (has_revision ? 4 : 2), parts.end(), "/");
    return name;
  }

  std::string repository;
  std::string revision = "main";
  std::string path;
  std::string build;
};

bool IsModelFile(const fs::path& path) {
  return path.extension() == ".gguf" || path.extension() == ".safetensors";
}

absl::StatusOr<std::set<fs::path>> ListFiles(const Http& http, const Url& endpoint,
                                             const HubName& name) {
  const std::string revision = name.revision == "main" ? "" : "/revision/" + name.revision;
  Download list{endpoint.At(fs::path(endpoint.path) / "api/models" / (name.repository + revision)),
                0, 16 * kMiB, false};
  http.Fetch({&list, 1});
  const std::string what = absl::StrFormat("'%s' is no local file, and %s does not list it",
                                           Printable(name.repository), endpoint.origin);
  TIERLINE_TRY(WithContext(what, list.status));
  TIERLINE_ASSIGN(const FileJson json, ParseJsonObject("the list of files", list.body));
  std::set<fs::path> paths;
  if (const auto files = json.find("siblings"); files != json.end()) {
    for (const FileJson& file : *files) {
      const auto path = file.find("rfilename");
      if (path == file.end() || !path->is_string()) continue;
      const auto text = path->get<std::string>();
      if (text == Printable(text) && !text.starts_with('/')) paths.insert(text);
    }
  }
  return paths;
}

// A first shard, or a folder of safetensors.
absl::StatusOr<fs::path> ChooseBuild(const std::set<fs::path>& files, const HubName& name) {
  fs::path folder = name.path.empty() ? "" : fs::path(name.path) / "";
  std::map<std::string, fs::path> builds;
  for (const fs::path& path : files) {
    if (!path.string().starts_with(folder.string())) continue;
    if (name.build.empty() && path.extension() == ".safetensors" &&
        path.parent_path() == folder.parent_path())
      return folder;
    const auto shard = ShardName::Parse(path);
    if (path.extension() != ".gguf" || (shard && shard->number != 1) ||
        absl::StrContains(path.filename().string(), "mmproj"))
      continue;
    builds[shard ? shard->prefix : (path.parent_path() / path.stem()).string()] = path;
  }
  const std::string wanted = absl::AsciiStrToLower(name.build);
  std::vector<std::string> all;
  std::vector<std::string> holding;
  std::vector<std::string> ending;
  for (const auto& [stem, path] : builds) {
    const std::string lower = absl::AsciiStrToLower(all.emplace_back(stem));
    if (absl::StrContains(lower, wanted)) holding.push_back(stem);
    if (lower.ends_with("-" + wanted) || lower.ends_with("." + wanted)) ending.push_back(stem);
  }
  if (ending.size() == 1 || holding.size() == 1)
    return builds[ending.size() == 1 ? ending[0] : holding[0]];
  if (all.empty())
    return BadFile("%s has no GGUF or safetensors there", Printable(name.repository));
  return BadArgument("add a colon and a part of one build's name to %s:\n  %s",
                     Printable(name.repository),
                     absl::StrJoin(holding.empty() ? all : holding, "\n  "));
}

}  // namespace

Hub Hub::FromEnvironment() {
  Hub hub{Environment("HF_ENDPOINT", "https://huggingface.co"), Environment("HF_TOKEN")};
  const fs::path home = Environment("HF_HOME", CacheFolder() / "huggingface");
  if (hub.token.empty()) std::ifstream(home / "token") >> hub.token;
  absl::StripAsciiWhitespace(&hub.token);
  return hub;
}

bool Hub::IsRemote(const std::string& name) {
  if (absl::StrContains(name, "://")) return true;
  const fs::path path = name.substr(0, name.find(':'));
  const auto depth = std::distance(path.begin(), path.end());
  return depth >= 2 && absl::ascii_isalnum(name[0]) && !FileSource().Exists(*path.begin()) &&
         (depth > 2 || !IsModelFile(path));
}

absl::StatusOr<Container> Hub::Open(const std::string& name) const {
  TIERLINE_ASSIGN(Url site, Url::Parse(endpoint));
  if (!std::ranges::all_of(token, absl::ascii_isgraph))
    return BadArgument("the Hugging Face token holds a space or a control character");
  const auto http = std::make_shared<Http>(token, site.origin);
  std::string rest = name;
  for (const std::string_view prefix : {"hf://", "hf.co/", "huggingface.co/"}) {
    if (rest.starts_with(prefix)) rest.erase(0, prefix.size());
  }
  if (absl::StrContains(rest, "://")) {
    TIERLINE_ASSIGN(const Url url, Url::Parse(rest));
    const bool is_download = absl::StrContains(url.path, "/resolve/") && IsModelFile(url.path);
    if (url.origin != site.origin || is_download) return OpenRemoteContainer(http, url);
    rest = url.path.substr(url.path.starts_with(site.path) ? site.path.size() : 0);
  }

  const HubName parsed = HubName::Parse(rest);
  TIERLINE_ASSIGN(const std::set<fs::path> files, ListFiles(*http, site, parsed));
  fs::path chosen = parsed.path;
  if (!IsModelFile(chosen)) {
    TIERLINE_ASSIGN(chosen, ChooseBuild(files, parsed));
  }
  const fs::path root = fs::path(site.path) / parsed.repository / "resolve" / parsed.revision;
  std::set<fs::path> listing;
  for (const fs::path& file : files) listing.insert(root / file);
  site.path = root / chosen;
  return OpenRemoteContainer(http, site, std::move(listing));
}

}  // namespace tierline
