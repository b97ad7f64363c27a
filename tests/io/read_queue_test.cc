#include "io/read_queue.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <thread>

#include "tests/support/checks.h"
#include "tests/support/unruly_reader.h"

namespace tierline {
namespace {

struct alignas(kPageBytes) Page {
  std::array<uint8_t, kPageBytes> bytes;
};

struct Read {
  Read(int64_t offset, int64_t bytes)
      : extent{0, offset, bytes}, pages(extent.paged_bytes() / kPageBytes) {}

  void Start(ReadQueue& queue, Priority priority = Priority::kDemand) {
    const ReadRequest request{extent, reinterpret_cast<uint8_t*>(pages.data()), &group};
    queue.Submit({&request, 1}, priority);
  }
  absl::StatusOr<std::string> Finish(ReadQueue& queue) {
    queue.WaitUntil([&] { return group.done(); });
    TIERLINE_TRY(group.status());
    return std::string(reinterpret_cast<const char*>(pages.data()) + extent.lead(), extent.bytes);
  }

  Extent extent;
  std::vector<Page> pages;
  ReadGroup group;
};

absl::StatusOr<std::string> ReadNow(ReadQueue& queue, int64_t offset, int64_t bytes) {
  Read read(offset, bytes);
  read.Start(queue);
  return read.Finish(queue);
}

class ReadQueueTest : public testing::Test {
 protected:
  ReadQueueTest() : content_(6 * kMiB + 77, '\0') {
    Random(1).Fill({reinterpret_cast<uint8_t*>(content_.data()), content_.size()});
    WriteFile(folder_ / "data", content_);
    files_.push_back(*File::Open(folder_ / "data"));
    fdatasync(files_[0]->descriptor());
    posix_fadvise(files_[0]->descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  }

  std::unique_ptr<Reader> Unruly() {
    auto reader = std::make_unique<UnrulyReader>(1);
    unruly_ = reader.get();
    return reader;
  }

  // From several threads, and up to the file's last byte, which is off any block boundary.
  void ExpectRightBytes(ReadQueue& queue) {
    std::vector<std::jthread> threads;
    threads.reserve(3);
    for (int seed = 0; seed < 3; ++seed) {
      threads.emplace_back([&, seed] {
        Random random(seed);
        for (int i = 0; i < 20; ++i) {
          const int64_t offset = random.Below(std::ssize(content_));
          const int64_t bytes = i == 0 ? std::ssize(content_) - offset
                                       : 1 + random.Below(std::ssize(content_) - offset) / (i * i);
          EXPECT_TRUE(ReadNow(queue, offset, bytes).value_or("") == content_.substr(offset, bytes));
        }
      });
    }
  }

  TempFolder folder_;
  std::string content_;
  Files files_;
  UnrulyReader* unruly_ = nullptr;
};

TEST_F(ReadQueueTest, UringReadsTheRightBytes) {
  auto reader = MakeUringReader();
  if (!reader.ok()) GTEST_SKIP() << reader.status();
  ReadQueue queue(files_, *std::move(reader));
  ExpectRightBytes(queue);
}

TEST_F(ReadQueueTest, ThreadsReadTheRightBytes) {
  ReadQueue queue(files_, MakeThreadReader());
  ExpectRightBytes(queue);
}

TEST_F(ReadQueueTest, ShortRefusedAndReorderedReadsAreCompleted) {
  ReadQueue queue(files_, Unruly());
  ExpectRightBytes(queue);
}

TEST_F(ReadQueueTest, FallsBackToThreadsWhereASandboxRefusesUring) {
  for (const uint32_t refused_call : {__NR_io_uring_setup, __NR_io_uring_enter}) {
    // A filter binds only its own thread and those that it starts.
    std::jthread([&] {
      std::array<sock_filter, 4> filter = {
          {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
           BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, refused_call, 0, 1),
           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
           BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
      const sock_fprog program{filter.size(), filter.data()};
      prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
      if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) GTEST_SKIP() << "no seccomp";
      EXPECT_THAT(MakeReader(IoMethod::kUring), FailsWith("io_uring"));
      ReadQueue queue(files_, *MakeReader(IoMethod::kAuto));
      EXPECT_EQ(queue.method(), "threads");
      ExpectRightBytes(queue);
    }).join();
  }
}

TEST_F(ReadQueueTest, DirectRefusedAtTheFirstReadLeavesNoPagesBehind) {
  if (!files_[0]->direct() || files_[0]->CachedBytes().value_or(1) != 0)
    GTEST_SKIP() << "this file system keeps files in memory";
  ReadQueue queue(files_, Unruly());
  unruly_->SetFault([](const ReadOp& read) {
    return (fcntl(read.descriptor, F_GETFL) & O_DIRECT) != 0 ? EINVAL : 0;
  });
  EXPECT_TRUE(ReadNow(queue, 0, std::ssize(content_)).value_or("") == content_);
  EXPECT_FALSE(files_[0]->direct());
  EXPECT_EQ(*files_[0]->CachedBytes(), 0);
}

TEST_F(ReadQueueTest, AFailedReadNamesTheFileAndTheNextWorks) {
  ReadQueue queue(files_, Unruly());
  unruly_->SetFault([](const ReadOp& read) { return read.offset == 2 * kMiB ? EIO : 0; });
  EXPECT_THAT(ReadNow(queue, 0, 4 * kMiB), FailsWith("/data: Input/output error"));
  EXPECT_EQ(ReadNow(queue, 5, 100).value_or(""), content_.substr(5, 100));
}

TEST_F(ReadQueueTest, AFileCutWhileOpenIsAnErrorAndNeverZeros) {
  ReadQueue queue(files_, *MakeReader(IoMethod::kAuto));
  std::filesystem::resize_file(folder_ / "data", 10'000);
  EXPECT_THAT(ReadNow(queue, 9'000, 1'001), FailsWith("is truncated: it ends at byte 10000"));
  EXPECT_THAT(ReadNow(queue, kMiB, 10), FailsWith("is truncated"));
  EXPECT_EQ(ReadNow(queue, 9'000, 1'000).value_or(""), content_.substr(9'000, 1'000));
}

TEST_F(ReadQueueTest, DemandsOvertakeGuessesAndAGuessCanBePromoted) {
  Read guess(0, 5 * kMiB);
  Read demand(5 * kMiB, 100);
  ReadQueue queue(files_, Unruly());
  unruly_->SetStalled(true);
  guess.Start(queue, Priority::kGuess);
  demand.Start(queue);
  ASSERT_EQ(unruly_->started().size(), files_[0]->direct() ? 5 : 3);
  EXPECT_EQ(unruly_->started().back().offset, 5 * kMiB);
  if (!files_[0]->direct()) return;
  queue.Promote(guess.group);
  EXPECT_EQ(unruly_->started().size(), 6);
  EXPECT_TRUE(guess.Finish(queue).value_or("") == content_.substr(0, 5 * kMiB));
}

TEST_F(ReadQueueTest, CancellingEndsEveryRead) {
  Read guess(0, 5 * kMiB);
  ReadQueue queue(files_, Unruly());
  guess.Start(queue, Priority::kGuess);
  queue.CancelAll();
  EXPECT_TRUE(guess.group.done());
  EXPECT_THAT(guess.group.status(), FailsWith("cancelled"));
}

}  // namespace
}  // namespace tierline
