#include "io/remote_files.h"

#include <algorithm>

#include "io/partial_file.h"
#include "io/sizes.h"

namespace tierline {
namespace {

// Holds the header of a shard with few tensors.
constexpr int64_t kFirstBytes = 20 * kKiB;

std::string NameOf(const Url& url, const std::filesystem::path& path) {
  return url.origin + path.string();
}

class RemoteFiles final : public FileSource {
 public:
  RemoteFiles(std::shared_ptr<Http> http, Url url, std::optional<std::set<Path>> listing)
      : http_(std::move(http)), url_(std::move(url)), listing_(std::move(listing)) {}

  absl::StatusOr<std::unique_ptr<File>> Open(const Path& path) const override {
    const Download& start = StartOf(path);
    const std::string name = NameOf(url_, path);
    TIERLINE_TRY(WithContext("cannot read " + name, start.status));
    auto fetch = [http = http_, url = start.url, name](
                     int64_t offset, int64_t bytes) -> absl::StatusOr<std::string> {
      Download download{url, offset, bytes};
      http->Fetch({&download, 1});
      TIERLINE_TRY(WithContext("cannot read " + name, download.status));
      if (std::ssize(download.body) != bytes) return BadFile("%s changed while it was read", name);
      return std::move(download.body);
    };
    auto file = std::make_unique<PartialFile>(name, start.total_bytes, std::move(fetch));
    file->Add(0, start.body);
    return file;
  }

  // Any error but absence is then met at Open.
  bool Exists(const Path& path) const override {
    if (!listing_) return !absl::IsNotFound(StartOf(path).status);
    return listing_->contains(path);
  }
  bool IsFolder(const Path& path) const override { return !path.has_filename(); }

  absl::StatusOr<std::vector<Path>> List(const Path& folder) const override {
    std::vector<Path> paths;
    if (!listing_) return paths;
    std::ranges::copy_if(*listing_, std::back_inserter(paths),
                         [&](const Path& path) { return path.parent_path() / "" == folder; });
    return paths;
  }

  void Expect(std::span<const Path> paths) const override {
    std::vector<Path> absent;
    std::vector<Download> downloads;
    for (const Path& path : paths) {
      if (!starts_.contains(path))
        downloads.push_back({url_.At(absent.emplace_back(path)), 0, kFirstBytes});
    }
    http_->Fetch(downloads);
    for (size_t i = 0; i < absent.size(); ++i) starts_[absent[i]] = std::move(downloads[i]);
  }

  // A manifest reads small integer tensors, such as Mach-2's 144 directories, one by one.
  void FetchDirectories(Container& container) const {
    constexpr size_t kMost = 1024;
    std::vector<Download> downloads;
    std::vector<PartialFile*> files;
    for (const Tensor& tensor : container.tensors) {
      const Extent& extent = tensor.extent;
      if (tensor.type->name != "I32" || extent.bytes == 0 || extent.bytes > 64 * kKiB) continue;
      if (files.size() == kMost) break;
      auto* file = files.emplace_back(dynamic_cast<PartialFile*>(&*container.files[extent.file]));
      downloads.push_back(
          {url_.At(file->path().substr(url_.origin.size())), extent.offset, extent.bytes});
    }
    http_->Fetch(downloads);
    for (size_t i = 0; i < files.size(); ++i) {
      if (downloads[i].status.ok()) files[i]->Add(downloads[i].offset, downloads[i].body);
    }
  }

 private:
  const Download& StartOf(const Path& path) const {
    Expect({&path, 1});
    return starts_.at(path);
  }

  std::shared_ptr<Http> http_;
  Url url_;
  std::optional<std::set<Path>> listing_;
  mutable std::map<Path, Download> starts_;
};

}  // namespace

absl::StatusOr<Container> OpenRemoteContainer(
    const std::shared_ptr<Http>& http, const Url& url,
    std::optional<std::set<std::filesystem::path>> listing) {
  const RemoteFiles files(http, url, std::move(listing));
  TIERLINE_ASSIGN(Container container, OpenContainer(url.path, files));
  files.FetchDirectories(container);
  return container;
}

}  // namespace tierline
