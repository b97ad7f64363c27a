#include "tools/command/host_options.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "io/environment.h"

namespace tierline {
namespace {

constexpr const char* kReadsAll = "reads the whole model into memory";
constexpr const char* kPlaces = "places weights behind the plan's back; use --ram and --vram";
constexpr const char* kOtherModel = "names another model";

struct Known {
  const char* names;  // The longest first. One in capitals follows LLAMA_ARG_ in the environment.
  const char* harm = nullptr;
  const char* harmless_values = "";
};
constexpr auto kKnown = std::to_array<Known>({
    {"--ctx-size -c"},
    {"--parallel -np"},
    {"--ubatch-size -ub"},
    {"--threads -t"},
    {"--cache-type-k -ctk"},
    {"--cache-type-v -ctv"},
    {"--cache-ram -cram"},
    {"--ctx-checkpoints -ctxcp --swa-checkpoints"},
    {"--spec-draft-model -md --model-draft SPEC_DRAFT_MODEL"},
    {"--mmproj -mm MMPROJ"},
    {"--flash-attn -fa FLASH_ATTN"},
    {"--swa-full SWA_FULL"},
    {"--no-mmap NO_MMAP", kReadsAll},
    {"--mlock MLOCK", kReadsAll},
    {"--direct-io -dio DIO", kReadsAll},
    {"--check-tensors", kReadsAll},
    {"--load-mode -lm LOAD_MODE", kReadsAll, "auto mmap"},
    {"--lazy-mode -lzm LAZY_MODE", "reads the n-gram table through the page cache", "off"},
    {"--warmup", "reads every expert, and flushes the cache"},
    {"--override-tensor -ot OVERRIDE_TENSOR", kPlaces},
    {"--cpu-moe -cmoe CPU_MOE", kPlaces},
    {"--n-cpu-moe -ncmoe N_CPU_MOE", kPlaces},
    {"--n-cpu-ffn -ncffn", kPlaces},
    {"--moe-cache-mib", kPlaces, "0"},
    {"--n-gpu-layers -ngl --gpu-layers", kPlaces},
    {"--device -dev", kPlaces},
    {"--split-mode -sm", kPlaces, "none layer"},
    {"--fit -fit", kPlaces, "off"},
    {"--model -m", kOtherModel},
    {"--hf-repo -hf -hfr HF_REPO", kOtherModel},
    {"--model-url -mu MODEL_URL", kOtherModel},
    {"--ple --shard", "adds a file that the plan does not know; use --table"},
});

std::vector<std::string> Words(const char* text) {
  return absl::StrSplit(text, ' ', absl::SkipEmpty());
}

}  // namespace

HostOptions::HostOptions(const std::vector<std::string>& words) {
  for (const Known& known : kKnown) {
    const std::vector<std::string> names = Words(known.names);
    const std::string variable = "LLAMA_ARG_" + names.back();
    if (const std::string value = Environment(variable.c_str());
        !value.empty() && value != "0" && value != "false")
      given_[names[0]] = {variable, value};
    for (size_t i = 0; i < words.size(); ++i) {
      // The host takes --no_mmap for --no-mmap.
      std::string word = words[i];
      std::ranges::replace(word, '_', '-');
      if (word.starts_with('-') && std::ranges::count(names, word) > 0)
        given_[names[0]] = {words[i], i + 1 < words.size() ? words[i + 1] : ""};
    }
  }
}

std::optional<std::string> HostOptions::Text(const std::string& name) const {
  const auto found = given_.find(name);
  return found != given_.end() ? std::optional(found->second.value) : std::nullopt;
}

absl::StatusOr<int64_t> HostOptions::Count(const std::string& name, int64_t otherwise,
                                           int64_t least, int64_t most) const {
  const std::optional<std::string> text = Text(name);
  int64_t count = otherwise;
  if (text && (!absl::SimpleAtoi(*text, &count) || count < least || count > most))
    return BadArgument("the host's %s must be from %d to %d to be planned for, not '%s'", name,
                       least, most, Printable(*text));
  return count;
}

absl::Status HostOptions::CheckAllowsTiering() const {
  std::vector<std::string> harms;
  for (const Known& known : kKnown) {
    const auto found = given_.find(Words(known.names)[0]);
    if (known.harm != nullptr && found != given_.end() &&
        std::ranges::count(Words(known.harmless_values), found->second.value) == 0)
      harms.push_back(absl::StrFormat("%s %s", found->second.as_typed, known.harm));
  }
  return harms.empty() ? absl::OkStatus()
                       : BadArgument("these host options defeat tiering:\n  %s",
                                     absl::StrJoin(harms, "\n  "));
}

}  // namespace tierline
