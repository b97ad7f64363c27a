#include "runtime/options.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <vector>

#include "io/sizes.h"

namespace tierline {
namespace {

template <class T>
using Named = std::vector<std::pair<std::string_view, T>>;

template <class T>
absl::Status Choose(std::string_view what, std::string_view typed, const Named<T>& choices,
                    T& chosen) {
  const std::string value = absl::AsciiStrToLower(absl::StripAsciiWhitespace(std::string(typed)));
  std::string names;
  for (const auto& [name, choice] : choices) {
    if (name == value) {
      chosen = choice;
      return absl::OkStatus();
    }
    names.append(names.empty() ? "" : ", ").append(name);
  }
  return BadArgument("%s must be one of %s, not '%s'", what, names, Printable(typed));
}

template <class T, class Field>
absl::Status SetParsed(std::string_view key, const absl::StatusOr<T>& parsed, Field& field) {
  if (parsed.ok()) field = *parsed;
  return WithContext(key, parsed.status());
}

template <class T>
absl::Status SetCount(std::string_view key, std::string_view value, int least, int most, T& count) {
  int parsed = 0;
  if (!absl::SimpleAtoi(std::string(value), &parsed) || parsed < least || parsed > most)
    return BadArgument("%s must be from %d to %d, not '%s'", key, least, most, Printable(value));
  count = parsed;
  return absl::OkStatus();
}

absl::Status SetPin(std::string_view value, PerClass<std::optional<Tier>>& pinned) {
  const size_t equals = value.find('=');
  if (equals == std::string_view::npos)
    return BadArgument("pin must look like table=nvme, not '%s'", Printable(value));
  Named<WeightClass> classes;
  for (const WeightClass kind : kAllClasses) classes.emplace_back(ClassName(kind), kind);
  WeightClass kind{};
  TIERLINE_TRY(Choose("a pinned class", value.substr(0, equals), classes, kind));
  return Choose("a tier", value.substr(equals + 1),
                {{"vram", Tier::kVram}, {"ram", Tier::kRam}, {"nvme", Tier::kNvme}}, pinned[kind]);
}

absl::Status SetVram(std::string_view value, std::vector<std::optional<int64_t>>& budgets) {
  constexpr size_t kMostGpus = 64;
  const std::vector<std::string> texts = absl::StrSplit(std::string(value), '+');
  if (texts.size() > kMostGpus) return BadArgument("at most %d GPUs can be named", kMostGpus);
  std::vector<std::optional<int64_t>> parsed;
  for (const std::string& text : texts) {
    parsed.emplace_back();
    if (absl::AsciiStrToLower(absl::StripAsciiWhitespace(text)) == "auto") continue;
    const auto bytes = ParseSize(text);
    if (!bytes.ok())
      return BadArgument("%s; for several GPUs, write 12G+8G",
                         std::string(bytes.status().message()));
    parsed.back() = *bytes;
  }
  budgets = std::move(parsed);
  return absl::OkStatus();
}

absl::Status SetIsa(std::string_view value, std::optional<Isa>& isa) {
  Named<std::optional<Isa>> supported = {{"auto", std::nullopt}};
  for (const Isa each : kAllIsas) {
    if (CpuSupports(each)) supported.emplace_back(IsaName(each), each);
  }
  return Choose("on this CPU, isa", value, supported, isa);
}

}  // namespace

// NOLINTNEXTLINE(misc-no-recursion): a plan's options do not include a plan.
absl::Status Options::Set(std::string_view key, std::string_view value) {
  const Named<bool> switches = {{"yes", true},  {"no", false},  {"on", true},
                                {"off", false}, {"true", true}, {"false", false}};
  if (key == "ram") return SetParsed(key, ParseSize(value), ram_bytes);
  if (key == "host-ram") return SetParsed(key, ParseSize(value), host_bytes);
  if (key == "kv-ram") return SetParsed(key, ParseSize(value), kv_ram_bytes);
  if (key == "vram") return WithContext(key, SetVram(value, vram_bytes));
  if (key == "host-vram") return SetParsed(key, ParseSize(value), host_vram_bytes);
  if (key == "kv-vram") return SetParsed(key, ParseSize(value), kv_vram_bytes);
  if (key == "reproducible") return Choose(key, value, switches, reproducible);
  if (key == "prediction") return Choose(key, value, switches, prediction);
  if (key == "threads") return SetCount(key, value, 1, kMaxThreads, threads);
  if (key == "prompt") return SetCount(key, value, 1, kMostContext, prompt);
  if (key == "record-tokens") return SetCount(key, value, 0, 1 << 20, trace_tokens);
  if (key == "timeline-events") return SetCount(key, value, 0, 1 << 26, timeline_events);
  if (key == "table" || key == "kv-folder") {
    (key == "table" ? table_path : kv_folder) = value;
    return absl::OkStatus();
  }
  if (key == "activations") return Choose(key, value, {{"int8", false}, {"exact", true}}, exact);
  if (key == "form") {
    return Choose(key, value,
                  {{"auto", FormChoice::kAuto},
                   {"packed", FormChoice::kPacked},
                   {"unpacked", FormChoice::kUnpacked}},
                  form);
  }
  if (key == "io") {
    return Choose(key, value,
                  {{"auto", IoMethod::kAuto},
                   {"io_uring", IoMethod::kUring},
                   {"threads", IoMethod::kThreads}},
                  io);
  }
  if (key == "machine") {
    TIERLINE_ASSIGN(machine, MachineFile::Read(value));
    return absl::OkStatus();
  }
  if (key == "plan") {
    Options planned = *this;
    TIERLINE_ASSIGN(planned.plan, PlanFile::Read(value));
    for (const auto& [its_key, its_value] : planned.plan->options)
      TIERLINE_TRY(WithContext(value, planned.Set(its_key, its_value)));
    *this = std::move(planned);
    return absl::OkStatus();
  }
  if (key == "classes") return SetParsed(key, ParseClasses(value), subset.classes);
  if (key == "skip") {
    subset.skipped = SplitAtCommas(value);
    return absl::OkStatus();
  }
  if (key == "layers") return SetParsed(key, Interval::Parse(value), subset.layers);
  if (key == "experts") return SetParsed(key, Interval::Parse(value), subset.experts);
  if (key == "pin") return SetPin(value, pinned);
  if (key == "isa") return SetIsa(value, isa);
  return BadArgument(
      "unknown option '%s'; the options are ram, host-ram, vram, host-vram, kv-ram, kv-vram, "
      "kv-folder, reproducible, prediction, threads, activations, form, pin, table, io, isa, "
      "classes, layers, experts, skip, plan, machine, prompt, record-tokens and timeline-events",
      Printable(key));
}

PlanRequest Options::RequestFor(const Machine& host) const {
  return {.ram_bytes = ram_bytes.value_or(host.DefaultRamBudget()),
          .host_bytes = host_bytes,
          .threads = host_threads ? host_threads->threads : threads.value_or(host.cores),
          .arithmetic = {isa.value_or(host.isa), exact},
          .form = form,
          .pinned = pinned,
          .host_vram_bytes = host_vram_bytes,
          .reproducible = reproducible,
          .kv_ram_bytes = kv_ram_bytes,
          .kv_vram_bytes = kv_vram_bytes,
          .trace_tokens = trace_tokens,
          .timeline_events = timeline_events};
}

}  // namespace tierline
