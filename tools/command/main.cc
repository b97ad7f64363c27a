// The command line. Exit status: 0 done, 1 failed or does not fit, 2 wrong usage.
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <sys/resource.h>

#include <CLI/CLI.hpp>

#include "tools/command/commands.h"

namespace tierline {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;
constexpr const char* kModelHelp = "A GGUF (any shard), a safetensors file, or a folder of them";

// CLI11 would read a leading zero as octal.
const CLI::Validator kDecimal(
    [](std::string& text) {
      text.erase(0, std::min(text.find_first_not_of('0'), std::max<size_t>(text.size(), 1) - 1));
      return text.empty() || text.find_first_not_of("0123456789") != std::string::npos
                 ? "'" + Printable(text) + "' is not a whole number"
                 : "";
    },
    "");

template <class T>
CLI::Option* AddCount(CLI::App& app, const char* name, T& value, int64_t least, int64_t most,
                      const char* help) {
  return app.add_option(name, value, help)
      ->transform(kDecimal)
      ->check(CLI::Range(least, most).description(""));
}

// An option of the library, which also checks the value.
void AddSetting(CLI::App& app, const std::string& key, const char* type, api::Settings& settings,
                const char* help) {
  app.add_option("--" + key, CLI::callback_t(), help)
      ->type_name(type)
      ->take_all()
      ->each([key, &settings](const std::string& value) {
        api::Options options;
        if (const auto error = api::MakeOptions({{key, value}}, options))
          throw CLI::ValidationError(tierline_error_message(error.get()));
        settings.emplace_back(key, value);
      });
}

void AddArithmeticSettings(CLI::App& app, api::Settings& settings) {
  AddSetting(app, "activations", "KIND", settings, "int8 (default), or exact for F32");
  AddSetting(app, "isa", "NAME", settings,
             "Force scalar, avx2, avx2-vnni, avx512, neon or neon-dot");
  AddSetting(app, "io", "METHOD", settings, "Force io_uring or threads");
}

void Describe(CLI::App& app, InspectArguments& arguments) {
  app.add_option("model", arguments.model, kModelHelp)->required();
  app.add_option("--table", arguments.table, "Take the n-gram table from this file");
  app.add_flag("--weights", arguments.weights, "List every weight too");
}

void Describe(CLI::App& app, SynthArguments& arguments) {
  const std::map<std::string, Build> builds = {
      {"mach2", Build::kMach2}, {"gyro-s", Build::kGyroS}, {"gyro-m", Build::kGyroM}};
  app.add_option_function<std::string>(
         "build",
         [builds, &arguments](const std::string& name) { arguments.build = builds.at(name); },
         "Whose types to use")
      ->required()
      ->transform(CLI::IsMember(builds, CLI::ignore_case));
  app.add_option("-o,--output", arguments.output, "The GGUF file to write")->required();
  FlashNextSize& size = arguments.size;
  auto* layers = AddCount(app, "--layers", size.layers, 1, kMostSynthLayers, "Layers (default 48)");
  auto* experts = AddCount(app, "--experts", size.experts, 1, kMostSynthExperts,
                           "Experts in a layer (default 512)");
  auto* top_k = AddCount(app, "--top-k", size.top_k, 1, kMostSynthExperts,
                         "Experts that a token uses (default 10)");
  app.add_option("--like-trace", arguments.like_trace, "Take those three from a routing trace")
      ->excludes(layers, experts, top_k);
  AddCount(app, "--vocab", size.vocabulary, kLeastVocabulary, 1 << 19, "Tokens (default 248320)");
  AddCount(app, "--table-rows", size.table_rows, 0, INT32_MAX - 1,
           "Rows of the n-gram table (default 1048576; the real one has 320001536; 0 for none)");
  AddCount(app, "--seed", arguments.seed, 0, INT64_MAX, "Seed of the weights");
  app.callback([&size, top_k] {
    if (top_k->empty()) size.top_k = std::min(size.top_k, size.experts);
    if (size.top_k > size.experts) throw CLI::ValidationError("--top-k is larger than --experts");
    if (size.table_rows > 0 && size.table_rows < kLeastTableRows) {
      throw CLI::ValidationError(
          absl::StrFormat("--table-rows must be 0, or at least %d", kLeastTableRows));
    }
  });
}

void Describe(CLI::App& app, ReplayArguments& arguments) {
  app.add_option("model", arguments.model, kModelHelp)->required();
  AddSetting(app, "ram", "SIZE", arguments.settings,
             "Budget for this whole process, such as 12G (default: 4/5 of what is free)");
  AddSetting(app, "vram", "SIZE", arguments.settings,
             "Budget for each GPU, such as 12G or 12G+8G; 0 for none (default: 4/5 of GPU 0's)");
  app.add_flag_callback(
      "--reproducible", [&arguments] { arguments.settings.emplace_back("reproducible", "yes"); },
      "Fix one processor for each class, so that no budget changes the digest");
  AddCount(app, "--tokens", arguments.tokens, 1, INT32_MAX,
           "Tokens to decode, the first third untimed (default 64, or the whole trace)");
  AddCount(app, "--prompt", arguments.prompt, 0, INT32_MAX, "Tokens to prefill first");
  app.add_option("--trace", arguments.trace,
                 "Recorded routing (default: generated, fitted to Qwen3.8-Flash-Next)");
  AddCount(app, "--ctx", arguments.context, 0, 1 << 22,
           "Tokens of context, for KV traffic (default: none)");
  AddSetting(app, "kv-ram", "SIZE", arguments.settings, "The part of --ram for KV (default 1G)");
  AddSetting(app, "kv-vram", "SIZE", arguments.settings,
             "The part of --vram for KV (default 256M)");
  AddSetting(app, "kv-folder", "DIR", arguments.settings,
             "Where the rest of KV goes (default: beside the model)");
  AddSetting(app, "prediction", "on|off", arguments.settings,
             "Read experts early while it pays (default on)");
  app.add_option("--hot-set", arguments.hot_set,
                 "Start warm from this file if it exists, and save it at the end");
  app.add_option("--record", arguments.record, "Save the routing as a trace");
  app.add_option("--timeline", arguments.timeline,
                 "Save the latest reads, copies and kernels for ui.perfetto.dev");
  AddSetting(app, "threads", "N", arguments.settings,
             "Threads that compute (default: the fast cores)");
  AddSetting(app, "table", "FILE", arguments.settings, "Take the n-gram table from this file");
  AddSetting(app, "pin", "CLASS=TIER", arguments.settings,
             "Keep a class in vram, in ram or on nvme; may be repeated");
  AddSetting(app, "form", "FORM", arguments.settings, "Force packed or unpacked");
  AddArithmeticSettings(app, arguments.settings);
  AddCount(app, "--seed", arguments.seed, 0, INT64_MAX,
           "Seed of the inputs, tokens and generated routing");
}

void Describe(CLI::App& app, SimArguments& arguments) {
  const std::map<std::string, PolicyChoice> policies = {{"default", PolicyChoice::kDefault},
                                                        {"lru", PolicyChoice::kLru},
                                                        {"optimal", PolicyChoice::kOptimal}};
  app.add_option("--trace", arguments.trace, "Recorded routing")->required();
  app.add_option_function<std::string>(
      "--pool",
      [&arguments](std::string text) {
        absl::StripAsciiWhitespace(&text);
        const bool percent = text.ends_with('%');
        double& pool = arguments.pool;
        if (!absl::SimpleAtod(text.substr(0, text.size() - (percent ? 1 : 0)), &pool)) pool = -1;
        pool /= percent ? 100 : 1;
        if (std::isnan(pool) || pool < 0 || pool > 1)
          throw CLI::ValidationError("--pool must be a share such as 0.25 or 25%, not '" +
                                     Printable(text) + "'");
      },
      "The share of the experts that fit (default 0.25)");
  app.add_option_function<std::string>(
         "--policy",
         [policies, &arguments](const std::string& name) { arguments.policy = policies.at(name); },
         "Tierline's own, LRU, or the offline optimum")
      ->transform(CLI::IsMember(policies, CLI::ignore_case));
}

void Describe(CLI::App& app, BenchArguments& arguments) {
  app.add_option("model", arguments.model, "Also time cold reads of this model's experts");
  app.add_option("--only", arguments.only, "Only kernels whose name holds this text");
  AddCount(app, "--tokens", arguments.tokens, 1, 4096, "Batch sizes (default 1,8,64)")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_flag("--all-shapes", arguments.all_shapes, "Every matrix shape of the models");
  AddSetting(app, "vram", "SIZE", arguments.settings, "0 leaves out the GPU; 0+auto times GPU 1");
  AddArithmeticSettings(app, arguments.settings);
}

void Describe(CLI::App& app, std::string& model) {
  app.add_option("model", model, "Also check how this model can be read");
}

int Main(int argc, char** argv) {
  CLI::App app("Runs mixture-of-experts models that are larger than memory.", "tierline");
  app.set_version_flag("--version", tierline_version());
  app.require_subcommand(1);
  bool json = false;
  std::map<CLI::App*, std::function<absl::Status()>> commands;
  const auto add = [&]<class Arguments>(const char* name, const char* help,
                                        absl::Status (*run)(Arguments, bool)) {
    auto arguments = std::make_shared<std::remove_cvref_t<Arguments>>();
    CLI::App* command = app.add_subcommand(name, help);
    Describe(*command, *arguments);
    command->add_flag("--json", json, "Output for programs");
    commands[command] = [run, arguments, &json] { return run(*arguments, json); };
  };
  add("inspect", "Bytes and bits per weight by class, and bytes read per token", Inspect);
  add("synth", "Write a model with true shapes and seeded random weights", Synth);
  add("replay", "Run every weight operation of each token under a budget; no attention, no text",
      Replay);
  add("sim", "Count an eviction policy's misses on a routing trace", Sim);
  add("bench", "Time the kernels beside this machine's memory bandwidth", Bench);
  add("doctor", "Say which fast paths work here, and how to get the others", Doctor);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongUsage;
  }

  // Some models come as over a thousand shards.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  absl::Status status = commands.at(app.get_subcommands().front())();
  if (std::fflush(stdout) != 0) status.Update(SystemError(errno, "cannot write the output"));
  if (!status.ok()) absl::FPrintF(stderr, "tierline: %s\n", status.message());
  return status.ok() ? 0 : kFailed;
}

}  // namespace
}  // namespace tierline

int main(int argc, char** argv) {
  try {
    return tierline::Main(argc, argv);
  } catch (const std::exception& error) {
    absl::FPrintF(stderr, "tierline: %s\n", error.what());
    return tierline::kFailed;
  }
}
