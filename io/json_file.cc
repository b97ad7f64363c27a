#include "io/json_file.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include "io/atomic_file.h"
#include "io/container.h"
#include "io/sizes.h"

namespace tierline {

absl::StatusOr<std::string> ReadText(const File& file, int64_t offset, uint64_t bytes) {
  if (bytes > kMaxHeaderBytes)
    return BadFile("%s: the header is longer than %s", file.path(), FormatSize(kMaxHeaderBytes));
  std::string text(bytes, '\0');
  TIERLINE_TRY(file.Read(offset, {reinterpret_cast<uint8_t*>(text.data()), text.size()}));
  return text;
}

absl::StatusOr<int64_t> CheckJsonLimits(std::string_view source, std::string_view text) {
  constexpr int kMaxDepth = 64;
  constexpr int64_t kMaxValues = 1 << 21;
  int64_t depth = 0;
  int64_t values = 0;
  int64_t objects = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char next = text[at];
    if (next == '"') {
      for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
    } else if (next == ']' || next == '}') {
      --depth;
    } else if (next == ',' || next == '[' || next == '{') {
      if (next == '{' && depth == 1) ++objects;
      if (next != ',' && ++depth > kMaxDepth)
        return BadFile("%s is nested more than %d deep", source, kMaxDepth);
      if (++values > kMaxValues) return BadFile("%s has more than %d values", source, kMaxValues);
    }
  }
  return objects;
}

absl::StatusOr<FileJson> ParseJsonObject(std::string_view source, const std::string& text,
                                         const FileJson::parser_callback_t& keep) {
  TIERLINE_TRY(CheckJsonLimits(source, text).status());
  try {
    FileJson json = FileJson::parse(text, keep);
    if (json.is_object()) return json;
    return BadFile("%s does not hold a JSON object", source);
  } catch (const FileJson::exception& error) {
    return BadFile("%s is not valid JSON in UTF-8: %s", source, Printable(error.what()));
  }
}

absl::StatusOr<FileJson> ReadJsonObject(const File& file, const FileJson::parser_callback_t& keep) {
  TIERLINE_ASSIGN(std::string text, ReadText(file, 0, file.size()));
  // Replacing is slow, so a refusal should not wait for it.
  TIERLINE_TRY(CheckJsonLimits(file.path(), text).status());
  // Python writes these for numbers that JSON cannot express.
  absl::StrReplaceAll({{" Infinity", " null"}, {" -Infinity", " null"}, {" NaN", " null"}}, &text);
  return ParseJsonObject(file.path(), text, keep);
}

absl::StatusOr<FileJson> ReadOwnJson(const std::filesystem::path& path, std::string_view format,
                                     int version) {
  TIERLINE_ASSIGN(const auto file, File::Open(path));
  if (file->size() > kMiB) return BadFile("%s is over 1 MiB, so it is no %s", file->path(), format);
  TIERLINE_ASSIGN(FileJson json, ReadJsonObject(*file));
  if (json.contains("format") && json["format"] != format)
    return BadFile("%s is not a %s file", file->path(), format);
  if (json.contains("version") && json["version"] != version) {
    return Unsupported("%s is not version %d of its format, which this release reads", file->path(),
                       version);
  }
  return json;
}

absl::Status WriteWhole(const std::filesystem::path& path, std::string_view text) {
  TIERLINE_ASSIGN(const auto file, AtomicFile::Create(path, AtomicFile::kShared));
  TIERLINE_TRY(file->Append(text));
  return file->Commit();
}

std::string JsonText(const Json& json) {
  return json.dump(2, ' ', true, Json::error_handler_t::replace) + "\n";
}

JsonFields::JsonFields(const FileJson& object, std::string name)
    : object_(object), name_(std::move(name)) {
  if (!object.is_object()) status_ = BadFile("%s must be an object", name_);
}

const FileJson* JsonFields::Take(const std::string& key) {
  known_.insert(key);
  const auto found = object_.find(key);
  return found == object_.end() ? nullptr : &*found;
}

void JsonFields::Refuse(const std::string& key, std::string_view wanted) {
  status_.Update(BadFile("'%s' of %s must be %s", Printable(key), name_, wanted));
}

void JsonFields::Text(const std::string& key, std::string& text) {
  const FileJson* field = Take(key);
  if (field == nullptr) return;
  if (!field->is_string()) return Refuse(key, "text");
  text = field->get<std::string>();
}

void JsonFields::Flag(const std::string& key, bool& flag) {
  const FileJson* field = Take(key);
  if (field == nullptr) return;
  if (!field->is_boolean()) return Refuse(key, "true or false");
  flag = field->get<bool>();
}

void JsonFields::Size(const std::string& key, int64_t& bytes) {
  const FileJson* field = Take(key);
  if (field == nullptr) return;
  const auto size = ParseSize(field->is_string()   ? field->get<std::string>()
                              : field->is_number() ? field->dump()
                                                   : "");
  // A bare 64 surely means gigabytes, but which kind is anyone's guess.
  if (!size.ok() || (*size > 0 && *size < kMiB)) return Refuse(key, "a size such as \"64G\"");
  bytes = *size;
}

void JsonFields::Number(const std::string& key, double& value, double least, double most,
                        double unit) {
  const FileJson* field = Take(key);
  if (field == nullptr) return;
  if (!field->is_number() || field->get<double>() < least || field->get<double>() > most)
    return Refuse(key, absl::StrFormat("a number from %g to %g", least, most));
  value = field->get<double>() * unit;
}

void JsonFields::Count(const std::string& key, int& count, int least, int most) {
  double value = count;
  Number(key, value, least, most);
  count = static_cast<int>(value);
  if (count != value) Refuse(key, "a whole number");
}

absl::Status JsonFields::Finish() {
  TIERLINE_TRY(status_);
  for (const auto& [key, value] : object_.items()) {
    if (!known_.contains(key)) {
      return BadFile("%s has no field '%s'; it has %s", name_, Printable(key),
                     absl::StrJoin(known_, ", "));
    }
  }
  return absl::OkStatus();
}

}  // namespace tierline
