#include "runtime/device/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "runtime/device/cores.h"

namespace tarry::runtime {
namespace {

TEST(ThreadPoolTest, DoesEachTaskOnce) {
  ThreadPool pool(5);
  for (int round = 0; round < 3000; ++round) {
    std::vector<int> visits(round % 41);
    pool.Run(
        std::ssize(visits),
        [&](int64_t begin, int64_t end) {
          pool.Run(end - begin, [&](int64_t first, int64_t last) {
            for (int64_t i = first; i < last; ++i) ++visits[begin + i];
          });
        },
        round % 7);
    ASSERT_EQ(visits, std::vector<int>(visits.size(), 1));
  }
}

TEST(ThreadPoolTest, DealsEachTaskToAWorkerThatHasNoOther) {
  ThreadPool pool(5);
  for (int tasks = 0; tasks < 300; ++tasks) {
    std::vector<int> visits(tasks);
    std::vector<std::atomic<bool>> busy(pool.WorkersFor(tasks));
    const auto visit = [&](int worker, int64_t task) {
      if (busy.at(worker).exchange(true)) return absl::InternalError("shared");
      ++visits[task];
      std::this_thread::yield();
      busy[worker] = false;
      return absl::OkStatus();
    };
    ASSERT_EQ(pool.ForEachWithWorker(tasks, visit), absl::OkStatus());
    ASSERT_EQ(visits, std::vector<int>(tasks, 1));
  }
  EXPECT_TRUE(absl::IsAborted(pool.ForEachWithWorker(99, [](int, int64_t task) {
    return task == 70 ? absl::AbortedError("") : absl::OkStatus();
  })));
}

TEST(ThreadPoolTest, RunsTasksAtOnceOnThreadsThatTakeNoSignals) {
  ThreadPool pool(3);
  Rendezvous everybody(3);
  std::atomic<int> deaf = 0;
  pool.Run(3, [&](int64_t, int64_t) {
    everybody.Meet();
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    deaf += sigismember(&blocked, SIGINT);
  });
  EXPECT_EQ(deaf, 2);
}

TEST(ThreadPoolTest, UsesEveryThreadOnceRecordingHasFallenSilent) {
  const int threads = std::max(UsableCores(), 2);
  ThreadPool pool(threads);
  Rendezvous everybody(threads);
  std::thread(NoteRecording).join();
  ASSERT_TRUE(IsRecording());
  pool.Run(threads, [&](int64_t, int64_t) { everybody.Meet(); });
  EXPECT_FALSE(IsRecording());
}

TEST(ThreadPoolTest, EndsRecordingWhenTheProgramRunsALoopItself) {
  ThreadPool pool(2);
  NoteRecording();
  pool.Run(2, [](int64_t, int64_t) { EXPECT_FALSE(IsRecording()); });
}

}  // namespace
}  // namespace tarry::runtime
