// Several threads drive the C API while reads and allocations fail. The calls follow from a seed,
// and their interleaving is the scheduler's.
//
// TIERLINE_STRESS_OPERATIONS and TIERLINE_STRESS_SEED ask for a longer or another run.
#include <thread>

#include "io/environment.h"
#include "io/sizes.h"
#include "tests/stress/client.h"

namespace tierline {
namespace {

constexpr int kClients = 4;
constexpr int kActsPerRound = 500;  // Of each client.

// ThreadSanitizer cannot see into oneTBB.
#ifdef TIERLINE_UNDER_TSAN
constexpr bool kMayUseTbb = false;
#else
constexpr bool kMayUseTbb = true;
#endif

void RunOnNewThreads(void* /*context*/, int32_t count, tierline_body body, void* argument) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int32_t index = 0; index < count; ++index) threads.emplace_back(body, argument, index);
}

void EachClient(std::vector<Client>& clients, absl::FunctionRef<void(Client&)> work) {
  std::vector<std::jthread> threads;
  threads.reserve(clients.size());
  for (Client& client : clients) threads.emplace_back(work, std::ref(client));
}

api::Settings SomeSettings(Random& random) {
  api::Settings settings = {{"ram", absl::StrFormat("least+%d", random.Below(3) * random.Below(3))},
                            {"io", random.Below(2) == 0 ? "auto" : "threads"},
                            {"threads", "2"}};
  for (const char* pin : {"spine=nvme", "head=nvme", "table=nvme"}) {
    if (random.Below(2) == 0) settings.emplace_back("pin", pin);
  }
  return settings;
}

// With the faults gone, every call must work, and nothing may still be pinned.
void ExpectRecovery(Service& service, std::vector<Client>& clients) {
  service.has_faults = false;
  for (Client& client : clients) {
    for (int act = 0; act < 20; ++act) client.Act();
    client.FinishEverything();
  }
  EXPECT_EQ(service.host.Count(TIERLINE_KV, TIERLINE_RESIDENT_BYTES), 0);
  ASSERT_OK(service.host.SetRam(service.host.LeastRam()));
  ASSERT_OK(service.host.Lease(1, {0, 1}).status());
}

void RunRound(uint64_t seed, const Host& reference, Outcomes& outcomes) {
  Random random(seed);
  const TempFolder folder;
  api::Settings settings = SomeSettings(random);
  const bool has_kv = seed % 4 == 0;
  if (has_kv) settings.insert(settings.end(), {{"kv-ram", "16M"}, {"kv-folder", folder.path()}});
  std::optional<HostThreads> lent;
  if (!kMayUseTbb || random.Below(2) == 0) lent = {2, RunOnNewThreads, nullptr};

  CountingDevice device;
  auto reader = seed % 5 != 0 ? std::make_unique<UnrulyReader>(seed, false) : nullptr;
  UnrulyReader* unruly = reader.get();
  Host host(settings, SmallestModelPath(), {std::move(reader), &device}, lent);
  if (has_kv) {
    ASSERT_OK(
        ToStatus(tierline_kv_define(host.model(), kStressLanes.data(), 2, kStressStateBytes, 2)));
  }
  Service service{host, reference, device, outcomes, has_kv};
  if (unruly != nullptr) {
    unruly->SetStalled(random.Below(3) == 0);
    unruly->SetFault([&service, dice = Random(seed)](const ReadOp&) mutable {
      const int error = std::array{EIO, EINTR, EAGAIN}[dice.Below(3)];
      return service.has_faults && dice.Below(60) == 0 ? error : 0;
    });
  }

  std::vector<Client> clients;
  clients.reserve(kClients);
  for (int i = 0; i < kClients; ++i) clients.emplace_back(service, random.Next());
  EachClient(clients, [](Client& client) {
    for (int act = 0; act < kActsPerRound; ++act) client.Act();
  });
  if (random.Below(2) == 0) {
    EachClient(clients, [](Client& client) { client.FinishEverything(); });
    ExpectRecovery(service, clients);
  }
  // Hints and leases are still loading. Whichever thread lets go last takes the model down.
  {
    const std::jthread closer([&] { host.Close(); });
    EachClient(clients, [](Client& client) { client.FinishEverything(); });
  }
  EXPECT_EQ(device.HeldBytes(), 0);
}

int64_t Setting(const char* name, int64_t usual) {
  return std::stoll(Environment(name, std::to_string(usual)));
}

TEST(StressTest, NoWrongBitHangLeakOrBrokenBudget) {
  const Host reference({{"ram", "1G"}, {"threads", "1"}, {"pin", "table=ram"}, {"form", "packed"}},
                       SmallestModelPath());
  const int64_t rounds =
      CeilDiv(Setting("TIERLINE_STRESS_OPERATIONS", 40'000), kClients * kActsPerRound);
  const int64_t first = Setting("TIERLINE_STRESS_SEED", 1);
  Outcomes outcomes;
  for (int64_t seed = first; seed < first + rounds; ++seed) {
    RunRound(seed, reference, outcomes);
    ASSERT_FALSE(HasFailure()) << "with TIERLINE_STRESS_SEED=" << seed;
  }
  EXPECT_EQ(reference.Count(TIERLINE_EXPERT, TIERLINE_READ_BYTES), 0);
  for (const auto& [name, count] : {std::pair("right", outcomes.right.load()),
                                    {"failed reads", outcomes.failed_reads},
                                    {"failed allocations", outcomes.failed_allocations},
                                    {"refused for room", outcomes.no_room},
                                    {"cancelled leases", outcomes.cancelled},
                                    {"budget changes", outcomes.budget_changes}}) {
    absl::PrintF("%s: %d\n", name, count);
    EXPECT_GT(count, 0) << name;
  }
}

}  // namespace
}  // namespace tierline
