// The command line. Exit status: 0 done, 1 failed or does not fit, 2 wrong usage.
#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <sys/resource.h>

#include <CLI/CLI.hpp>

#include "io/sizes.h"
#include "placement/catalogue.h"
#include "tools/command/commands.h"

namespace tierline {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;
constexpr const char* kModelHelp = "A GGUF (any shard), a safetensors file, or a folder of them";

constexpr const char* kNamedModelHelp =
    "A file or folder, a URL, a Hugging Face name, or mach2, gyro-s or gyro-m";
constexpr const char* kTraceHelp =
    "Recorded routing (default: generated, fitted to Qwen3.8-Flash-Next)";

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

// "32k" is 32,768.
void AddContext(CLI::App& app, int64_t& context, int64_t most, const char* help) {
  AddCount(app, "--ctx", context, 0, most, help)->transform([](const std::string& text) {
    const bool in_thousands = text.size() > 1 && absl::StrContains("kKmM", text.back());
    const auto tokens = ParseSize(text);
    return in_thousands && tokens.ok() ? std::to_string(*tokens) : text;
  });
}

// An option of the library, which also checks the value. A file is read later, as no usage error.
void AddChecked(const std::string& key, const std::string& value, api::Settings& settings) {
  api::Options options;
  const auto error =
      key == "plan" || key == "machine" ? nullptr : api::MakeOptions({{key, value}}, options);
  if (error) throw CLI::ValidationError(tierline_error_message(error.get()));
  settings.emplace_back(key, value);
}

void AddSetting(CLI::App& app, const std::string& key, const char* type, api::Settings& settings,
                const char* help) {
  app.add_option("--" + key, CLI::callback_t(), help)
      ->type_name(type)
      ->take_all()
      ->each([key, &settings](const std::string& value) { AddChecked(key, value, settings); });
}

void AddReproducible(CLI::App& app, api::Settings& settings) {
  app.add_flag_callback(
      "--reproducible", [&settings] { settings.emplace_back("reproducible", "yes"); },
      "Fix one processor for each class, so that no budget changes the digest");
}

void AddArithmeticSettings(CLI::App& app, api::Settings& settings) {
  AddSetting(app, "activations", "KIND", settings, "int8 (default), or exact for F32");
  AddSetting(app, "isa", "NAME", settings,
             "Force scalar, avx2, avx2-vnni, avx512, neon or neon-dot");
  AddSetting(app, "io", "METHOD", settings, "Force io_uring or threads");
}

void Describe(CLI::App& app, InspectArguments& arguments) {
  app.add_option("model", arguments.model, kNamedModelHelp)->required();
  app.add_option("--table", arguments.table, "Take the n-gram table from this file");
  app.add_flag("--weights", arguments.weights, "List every weight too");
}

void Describe(CLI::App& app, SynthArguments& arguments) {
  const std::map<std::string, Build> builds = BuildsByName();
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
  app.add_flag("--local-routing", size.local_routing,
               "Make routers favour some experts, so that caches miss about as on the real model");
  AddCount(app, "--seed", arguments.seed, 0, INT64_MAX, "Seed of the weights");
  app.callback([&arguments, &size, top_k] {
    if (size.local_routing && arguments.build == Build::kGyroS)
      throw CLI::ValidationError("--local-routing needs F32 routers, which gyro-s lacks");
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
  AddSetting(app, "plan", "FILE", arguments.settings, "A saved plan; other options override it");
  AddSetting(app, "machine", "FILE", arguments.settings,
             "Rates to plan by (default: those that bench measured)");
  AddSetting(app, "ram", "SIZE", arguments.settings,
             "Budget for this whole process, such as 12G (default: 4/5 of what is free)");
  AddSetting(app, "vram", "SIZE", arguments.settings,
             "Budget for each GPU, such as 12G or 12G+8G; 0 for none (default: 4/5 of GPU 0's)");
  AddReproducible(app, arguments.settings);
  AddCount(app, "--tokens", arguments.tokens, 1, INT32_MAX,
           "Tokens to decode, the first third untimed (default 64, or the whole trace)");
  AddCount(app, "--prompt", arguments.prompt, 0, INT32_MAX, "Tokens to prefill first");
  app.add_option("--trace", arguments.trace, kTraceHelp);
  AddContext(app, arguments.context, 1 << 22, "Tokens of context, for KV traffic (default: none)");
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

CLI::Option* AddShare(CLI::App& app, const std::string& name, double& share, const char* help) {
  const auto parse = [name, &share](std::string text) {
    absl::StripAsciiWhitespace(&text);
    const bool percent = text.ends_with('%');
    if (!absl::SimpleAtod(text.substr(0, text.size() - (percent ? 1 : 0)), &share)) share = -1;
    share /= percent ? 100 : 1;
    if (std::isnan(share) || share < 0 || share > 1)
      throw CLI::ValidationError(name + " must be a share such as 0.25 or 25%, not '" +
                                 Printable(text) + "'");
  };
  return app.add_option_function<std::string>(name, parse, help)->type_name("SHARE");
}

template <class Spec>
void AddPart(CLI::App& app, const char* name, std::string& part,
             absl::StatusOr<Spec> (*find)(std::string_view), const std::string& word,
             const char* help) {
  app.add_option(name, part, help)
      ->type_name("NAME")
      ->check([find, word](const std::string& typed) {
        return absl::AsciiStrToLower(typed) == word ? ""
                                                    : std::string(find(typed).status().message());
      });
}

void Describe(CLI::App& app, ScenarioArguments& arguments) {
  api::Settings& settings = arguments.settings;
  Usage& usage = arguments.usage;
  AddSetting(app, "ram", "SIZE", settings, "RAM budget (default: 4/5 of what is free)");
  AddSetting(app, "vram", "SIZE", settings,
             "Budget for each GPU, such as 12G or 12G+8G; 0 for none");
  AddPart(app, "--gpu", arguments.gpu, FindGpu, "none",
          "Plan for another machine, with a card such as rtx4090");
  AddPart(app, "--cpu", arguments.cpu, FindCpu, "this",
          "Likewise, such as 5900x; 'this' keeps this machine's");
  AddPart(app, "--drive", arguments.drive, FindDrive, "", "sata, pcie3, pcie4 or pcie5");
  AddSetting(app, "machine", "FILE", settings, "Plan for the machine that a file describes");
  AddContext(app, usage.context, kMostContext,
             "Tokens of context for each sequence; 0 leaves attention out");
  app.add_option_function<std::string>(
         "--kv-type",
         [&usage](const std::string& name) {
           usage.kv_type = FindCodec(absl::AsciiStrToUpper(name));
         },
         "Type of keys and values (default f16)")
      ->transform(
          CLI::IsMember({"f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"},
                        CLI::ignore_case));
  AddCount(app, "--sequences", usage.sequences, 1, kMostSequences,
           "Sequences that decode together");
  AddSetting(app, "host-ram", "SIZE", settings,
             "RAM that the host keeps (default: what replay does)");
  AddSetting(app, "host-vram", "SIZE", settings,
             "VRAM that the host keeps (default: 1G, or an eighth)");
  app.add_option("--pin", CLI::callback_t(),
                 "Keep a class or kv in vram, in ram or on nvme; may be repeated")
      ->type_name("CLASS=TIER")
      ->take_all()
      ->each([&arguments](const std::string& value) {
        const std::string pin = absl::AsciiStrToLower(absl::StrReplaceAll(value, {{" ", ""}}));
        if (!pin.starts_with("kv=")) return AddChecked("pin", value, arguments.settings);
        arguments.usage.kv_pin = ParseTier(pin.substr(3));
        if (!arguments.usage.kv_pin) throw CLI::ValidationError("a tier is vram, ram or nvme");
      });
  app.add_option("--trace", arguments.trace, kTraceHelp);
  AddSetting(app, "threads", "N", settings, "Threads that compute (default: the fast cores)");
  AddSetting(app, "table", "MODEL", settings, "Take the n-gram table from this file");
  AddSetting(app, "form", "FORM", settings, "Force packed or unpacked");
  AddSetting(app, "activations", "KIND", settings, "int8 (default), or exact for F32");
  AddReproducible(app, settings);
}

CLI::Option* AddDraft(CLI::App& app, ScenarioArguments& scenario) {
  auto* draft = app.add_option("--draft", scenario.draft,
                               "A draft model, or 'mtp' for the model's own MTP layer");
  AddCount(app, "--draft-tokens", scenario.draft_tokens, 1, 16,
           "Tokens that it proposes (default 3)")
      ->needs(draft);
  return draft;
}

void Describe(CLI::App& app, PlanArguments& arguments) {
  app.add_option("model", arguments.model, kNamedModelHelp)->required();
  ScenarioArguments& scenario = arguments.scenario;
  Describe(app, scenario);
  app.get_option("--ctx")->default_str("4096");
  AddCount(app, "--prompt", arguments.prompt, 1, kMostContext,
           "Tokens of the prompt that prefill is costed for (default 2048)");
  auto* draft = AddDraft(app, scenario);
  AddShare(app, "--draft-accepted", scenario.draft_accepted,
           "The share of them that is right (default 2/3)")
      ->needs(draft);
  app.add_option("-o,--output", arguments.output,
                 "Save the plan, for the option 'plan' of replay and of the library");
}

void Describe(CLI::App& app, ServeArguments& arguments) {
  app.add_option("model", arguments.model, "A GGUF (any shard)")->required();
  ScenarioArguments& scenario = arguments.scenario;
  Describe(app, scenario);
  for (const char* name : {"--gpu", "--cpu", "--drive", "--machine", "--trace"})
    app.remove_option(app.get_option(name));
  app.get_option("--ctx")->description(
      "Tokens of context, which the sequences share (default 8192)");
  app.get_option("--sequences")->description("Requests that run at once (default 4)");
  app.get_option("--host-ram")->description("More RAM for the host than it is reckoned to need");
  AddDraft(app, scenario);
  AddSetting(app, "prediction", "on|off", scenario.settings,
             "Read experts early while it pays (default on)");
  AddSetting(app, "io", "METHOD", scenario.settings, "Force io_uring or threads");
  AddCount(app, "--port", arguments.port, 1, 65535, "The port on 127.0.0.1 (default 8080)");
  app.add_option("--stats", arguments.stats, "Keep Tierline's counters current in this JSON file");
  app.add_option("--host-program", arguments.host,
                 "llama-server (default: the one beside this command)");
  app.add_option("--plugin", arguments.plugin, "The plug-in that was built for it (likewise)");
  app.add_flag("--always", arguments.always, "Tier a stock model even if it fits");
  app.add_flag("--dry-run", arguments.dry_run, "Plan, and start nothing");
  app.footer("Options after -- go to llama-server.");
}

void Describe(CLI::App& app, SimArguments& arguments) {
  const std::map<std::string, PolicyChoice> policies = {{"default", PolicyChoice::kDefault},
                                                        {"lru", PolicyChoice::kLru},
                                                        {"optimal", PolicyChoice::kOptimal}};
  auto* models = app.add_option("models", arguments.models,
                                std::string(kNamedModelHelp) + "; several are compared");
  Describe(app, arguments.scenario);
  AddCount(app, "--prompt", arguments.prompt, 0, kMostContext,
           "Tokens to prefill first, for each sequence");
  AddCount(app, "--tokens", arguments.tokens, 1, kMostContext,
           "Tokens to decode, likewise (default 1024, or the whole trace)");
  AddCount(app, "--seed", arguments.seed, 0, INT64_MAX, "Seed of the generated routing");
  app.add_flag("--sweep", arguments.sweep, "Also plan along VRAM, RAM and context");
  app.add_option("--html", arguments.html,
                 "Write a page with the ledger, the footprint and the sweeps");
  for (CLI::Option* option : app.get_options()) {
    if (option != models && option != app.get_help_ptr() && option->get_name() != "--trace")
      option->needs(models);
  }
  AddShare(app, "--pool", arguments.pool,
           "Without a model: the share of the experts that fit (default 0.25)")
      ->excludes(models);
  app.add_option_function<std::string>(
         "--policy",
         [policies, &arguments](const std::string& name) { arguments.policy = policies.at(name); },
         "Without a model: Tierline's own, LRU, or the offline optimum")
      ->transform(CLI::IsMember(policies, CLI::ignore_case))
      ->excludes(models);
  app.callback([&arguments] {
    if (arguments.models.empty() && arguments.scenario.trace.empty())
      throw CLI::RequiredError("A model or --trace");
  });
}

// "TYPE" for the experts and the spine, or "CLASS=TYPE". A class's own choice wins in any order.
void SetPackTypes(std::vector<std::string> choices, PerClass<const Codec*>& types) {
  std::ranges::stable_partition(
      choices, [](const std::string& text) { return !absl::StrContains(text, '='); });
  for (const std::string& choice : choices) {
    const size_t equals = choice.find('=');
    const auto classes =
        ParseClasses(equals == std::string::npos ? "expert,spine" : choice.substr(0, equals));
    if (!classes.ok()) throw CLI::ValidationError(std::string(classes.status().message()));
    const std::string name =
        absl::AsciiStrToUpper(absl::StripAsciiWhitespace(choice.substr(equals + 1)));
    const Codec* type = nullptr;
    std::string known;
    for (const Codec* each : PackableTypes()) {
      if (each->name == name) type = each;
      known.append(each->name).append(", ");
    }
    if (type == nullptr && name != "KEEP")
      throw CLI::ValidationError("a type is one of " + known + "or keep, not '" + Printable(name) +
                                 "'");
    for (const WeightClass kind : kAllClasses) {
      if ((*classes)[kind]) types[kind] = type;
    }
  }
  if (types[WeightClass::kSmall] != nullptr)
    throw CLI::ValidationError("the class small has no matrices to pack");
}

void Describe(CLI::App& app, PackSettings& settings) {
  app.add_option("source", settings.source, kModelHelp)->required();
  app.add_option("-o,--output", settings.output, "The GGUF file to write")->required();
  app.add_option_function<std::vector<std::string>>(
         "--type", [&settings](const auto& choices) { SetPackTypes(choices, settings.types); },
         "A Gyro type or Q4G128 for the experts and the spine, or CLASS=TYPE, or CLASS=keep; may "
         "be repeated")
      ->required()
      ->allow_extra_args(false);
  auto* calibration =
      app.add_option("--calibration", settings.calibration,
                     "Fit the codes to sample inputs, from tierline.hf.calibrate or llama-imatrix");
  AddShare(app, "--alpha", settings.alpha,
           "How strongly it scales the columns (default 0.25); other readers need 0")
      ->needs(calibration);
  app.add_option_function<std::string>(
         "--ram",
         [&settings](const std::string& text) {
           const auto bytes = ParseSize(text);
           if (!bytes.ok())
             throw CLI::ValidationError("ram", std::string(bytes.status().message()));
           settings.ram_bytes = *bytes;
         },
         "Budget for this whole process (default: 4/5 of what is free)")
      ->type_name("SIZE");
  AddCount(app, "--threads", settings.threads, 1, 1024,
           "Threads that encode (default: the fast cores)");
  AddCount(app, "--seed", settings.seed, 0, INT64_MAX, "Seed of the rotation's signs");
  app.footer("After an interruption, the same command goes on from where it stopped.");
}

void Describe(CLI::App& app, BenchArguments& arguments) {
  app.add_option("model", arguments.model, "Also time cold reads of this model's experts");
  app.add_option("--only", arguments.only, "Only kernels whose name holds this text");
  AddCount(app, "--tokens", arguments.tokens, 1, 4096, "Batch sizes (default 1,8,64)")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("-o,--output", arguments.output, "Also save the rates as a machine file");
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
    return arguments;
  };
  add("inspect", "Bytes and bits per weight by class, and bytes read per token", Inspect);
  add("plan", "What goes where, how fast it will be, and what would help", PlanCommand);
  const auto serve =
      add("serve", "Start llama.cpp's server with the plug-in, under the budgets", Serve);
  add("synth", "Write a model with true shapes and seeded random weights", Synth);
  add("pack", "Encode a checkpoint's matrices as a Gyro type or Q4G128", Pack);
  add("replay", "Run every weight operation of each token under a budget; no attention, no text",
      Replay);
  add("sim", "Play a workload with no weights, sweep budgets, or count a policy's misses", Sim);
  add("bench", "Time the kernels, RAM and the drive, and remember the rates", Bench);
  add("doctor", "Say which fast paths work here, and how to get the others", Doctor);
  if (argc > 1 && argv[1] == std::string_view("serve")) {
    char** dashes = std::find(argv, argv + argc, std::string_view("--"));
    serve->host_options.assign(std::min(dashes + 1, argv + argc), argv + argc);
    argc = static_cast<int>(dashes - argv);
  }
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
