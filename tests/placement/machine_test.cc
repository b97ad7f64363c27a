#include "placement/machine.h"

#include "tests/support/checks.h"

namespace tierline {
namespace {

TEST(ContainerLimitsTest, VersionTwoLimitOnAParent) {
  const TempFolder root;
  WriteFile(root / "proc/self/cgroup", "0::/pod/app\n");
  WriteFile(root / "sys/fs/cgroup/pod/memory.max", "1000\n");
  WriteFile(root / "sys/fs/cgroup/pod/memory.current", "700\n");
  WriteFile(root / "sys/fs/cgroup/pod/memory.stat",
            "anon 300\ninactive_file 350\nactive_file 50\n");
  WriteFile(root / "sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  WriteFile(root / "sys/fs/cgroup/pod/app/memory.max", "max\n");
  WriteFile(root / "sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  const auto limits = ContainerLimits::Read(root.path());
  EXPECT_EQ(std::tuple(limits.memory, limits.memory_available, limits.cpus),
            std::tuple(1000, 700, 3));
}

TEST(ContainerLimitsTest, VersionOneMountedAtTheContainersOwnGroup) {
  const TempFolder root;
  WriteFile(root / "proc/self/cgroup", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n");
  WriteFile(root / "sys/fs/cgroup/memory/memory.limit_in_bytes", "2000\n");
  WriteFile(root / "sys/fs/cgroup/memory/memory.usage_in_bytes", "500\n");
  WriteFile(root / "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  WriteFile(root / "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  const auto limits = ContainerLimits::Read(root.path());
  EXPECT_EQ(std::tuple(limits.memory, limits.memory_available, limits.cpus),
            std::tuple(2000, 1500, 1));
}

TEST(MachineTest, DescribesThisOne) {
  const Machine machine = Machine::Detect();
  EXPECT_GT(machine.DefaultRamBudget(), 0);
  EXPECT_LE(machine.ram_available, machine.ram_total);
  EXPECT_GE(machine.cores, 1);
}

}  // namespace
}  // namespace tierline
