// JSON objects in files, and the checking of their fields.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>
#include <string>

#include "io/file.h"

namespace tierline {

using Json = nlohmann::ordered_json;

// An ordered object finds its keys by search, which a file with many keys would make quadratic.
using FileJson = nlohmann::json;

// Refuses text that is nested too deeply or has too many values, in one pass that takes no memory.
// Returns how many objects the outermost one holds.
absl::StatusOr<int64_t> CheckJsonLimits(std::string_view source, std::string_view text);
// `keep`, if given, sees each value as it is parsed, and may leave it out.
absl::StatusOr<FileJson> ParseJsonObject(std::string_view source, const std::string& text,
                                         const FileJson::parser_callback_t& keep = nullptr);
absl::StatusOr<FileJson> ReadJsonObject(const File& file,
                                        const FileJson::parser_callback_t& keep = nullptr);
absl::StatusOr<std::string> ReadText(const File& file, int64_t offset, uint64_t bytes);

// One of Tierline's own files. `format` and `version` are checked where the file has them.
absl::StatusOr<FileJson> ReadOwnJson(const std::filesystem::path& path, std::string_view format,
                                     int version);
absl::Status WriteWhole(const std::filesystem::path& path, std::string_view text);
// Text from a model file may hold control characters or invalid UTF-8.
std::string JsonText(const Json& json);

// Takes the fields of an object. One that is absent leaves its target as it was.
class JsonFields {
 public:
  // `name` is how errors refer to the object.
  JsonFields(const FileJson& object, std::string name);

  const FileJson* Take(const std::string& key);
  void Text(const std::string& key, std::string& text);
  void Flag(const std::string& key, bool& flag);
  void Size(const std::string& key, int64_t& bytes);  // A number, or text such as "64G".
  // The file's number is `value / unit`, and lies from `least` to `most`.
  void Number(const std::string& key, double& value, double least, double most, double unit = 1);
  void Count(const std::string& key, int& count, int least, int most);
  void Update(const absl::Status& status) { status_.Update(status); }
  // The first error, or else one for a field that nobody took.
  absl::Status Finish();

 private:
  void Refuse(const std::string& key, std::string_view wanted);

  const FileJson& object_;
  std::string name_;
  std::set<std::string> known_;
  absl::Status status_;
};

}  // namespace tierline
