#include "tests/fuzz/model_files.h"

#include <absl/strings/str_split.h>

#include <cerrno>
#include <map>

#include "io/sizes.h"
#include "placement/attention.h"
#include "placement/plan.h"
#include "tests/fuzz/fuzz_target.h"

namespace tierline {
namespace {

constexpr const char* kFileMark = "\n#file ";
constexpr const char* kFolder = "/model";

class InputFile final : public File {
 public:
  InputFile(const std::string& path, std::string_view bytes, bool huge)
      : File(path, -1, huge ? int64_t{1} << 48 : std::ssize(bytes)), bytes_(bytes) {}

  absl::Status Read(int64_t offset, std::span<uint8_t> out) const override {
    Require(offset >= 0, "no read starts before its file");
    if (offset + std::ssize(out) > size()) return EndsEarly(offset + std::ssize(out));
    // As F16 this is near 1, and as a count it is past every limit.
    std::ranges::fill(out, 0x3C);
    std::ranges::copy(bytes_.substr(std::min<size_t>(offset, bytes_.size()), out.size()),
                      out.begin());
    return absl::OkStatus();
  }

 private:
  std::string_view bytes_;
};

class InputFolder final : public FileSource {
 public:
  explicit InputFolder(std::string_view input) {
    for (const auto part :
         absl::StrSplit(absl::string_view(input.data(), input.size()), kFileMark)) {
      const std::string_view text(part.data(), part.size());
      const size_t end = text.find('\n');
      if (end == std::string_view::npos || end == 0) continue;
      const Path path = Path(kFolder) / text.substr(1, end - 1);
      if (files_.empty()) first_ = path;
      files_[path] = {text.substr(end + 1), text[0] == '+'};
    }
  }

  const Path& first() const { return first_; }

  absl::StatusOr<std::unique_ptr<File>> Open(const Path& path) const override {
    const auto found = files_.find(path);
    if (found == files_.end()) return SystemError(ENOENT, path.string());
    return std::make_unique<InputFile>(path, found->second.first, found->second.second);
  }
  bool Exists(const Path& path) const override { return files_.contains(path); }
  bool IsFolder(const Path& path) const override { return path == kFolder; }
  absl::StatusOr<std::vector<Path>> List(const Path& /*folder*/) const override {
    std::vector<Path> paths;
    paths.reserve(files_.size());
    for (const auto& [path, file] : files_) paths.push_back(path);
    return paths;
  }

 private:
  std::map<Path, std::pair<std::string_view, bool>> files_;
  Path first_;
};

void CheckExtents(const Manifest& manifest) {
  for (const Weight& weight : manifest.weights) {
    for (int part = 0; part < weight.codec->part_count(); ++part) {
      const Extent last = weight.RowExtent(weight.count() - 1, part, 0, weight.rows);
      Require(last.offset >= 0 && last.bytes > 0 && last.end() <= manifest.files[last.file]->size(),
              "every weight lies inside its file");
    }
  }
}

}  // namespace

std::string FuzzedFile(std::string_view name, std::string_view bytes, bool huge) {
  return absl::StrFormat("%s%c%s\n%s", kFileMark, huge ? '+' : ' ', name, bytes);
}

void OpenAndPlan(std::string_view input, bool as_folder) {
  const InputFolder folder(input);
  auto container = OpenContainer(as_folder ? kFolder : folder.first(), folder);
  if (!container.ok()) return;
  const auto manifest = Manifest::FromContainer(*std::move(container));
  if (!manifest.ok()) return;
  CheckExtents(*manifest);
  Require(Attention::Of(*manifest).full_values >= 0, "attention has a size");
  const Footprints footprints(*manifest, {Isa::kScalar});
  for (const PlanRequest& request :
       {PlanRequest{.ram_bytes = kGiB}, {.ram_bytes = 64 * kGiB, .vram_bytes = {8 * kGiB}}}) {
    const auto plan = Plan::Make(footprints, request);
    Require(!plan.ok() || plan->total_bytes() <= request.ram_bytes, "a plan keeps its budget");
  }
}

}  // namespace tierline
