// Abseil's mutex on the standard one, since ThreadSanitizer cannot see into the system's library.
// These symbols are hidden, so that library goes on using its own.
#pragma once

#include <absl/base/config.h>
#include <absl/base/thread_annotations.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>

#include <condition_variable>
#include <mutex>

namespace absl {
ABSL_NAMESPACE_BEGIN

class ABSL_LOCKABLE Mutex {
 public:
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  bool TryLock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) { return mutex_.try_lock(); }
  void Unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

 private:
  friend class CondVar;
  std::mutex mutex_;
};

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex* mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : mutex_(mutex) {
    mutex_->Lock();
  }
  MutexLock(const MutexLock&) = delete;
  MutexLock& operator=(const MutexLock&) = delete;
  ~MutexLock() ABSL_UNLOCK_FUNCTION() { mutex_->Unlock(); }

 private:
  Mutex* mutex_;
};

class CondVar {
 public:
  void Wait(Mutex* mutex) {
    std::unique_lock held(mutex->mutex_, std::adopt_lock);
    changed_.wait(held);
    held.release();
  }
  // Returns whether the deadline passed.
  bool WaitWithDeadline(Mutex* mutex, Time deadline) {
    std::unique_lock held(mutex->mutex_, std::adopt_lock);
    const std::cv_status status = changed_.wait_until(held, ToChronoTime(deadline));
    held.release();
    return status == std::cv_status::timeout;
  }
  void Signal() { changed_.notify_one(); }
  void SignalAll() { changed_.notify_all(); }

 private:
  std::condition_variable changed_;
};

ABSL_NAMESPACE_END
}  // namespace absl
