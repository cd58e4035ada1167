#include "runtime/device/threads.h"

#include <thread>
#include <vector>

#include "absl/synchronization/notification.h"
#include "gtest/gtest.h"

namespace tarry::runtime {
namespace {

TEST(WorkQueueTest, RunsAJobInPlaceOnlyIfThatKeepsTheOrder) {
  std::vector<std::thread::id> runners;
  const auto note = [&] { runners.push_back(std::this_thread::get_id()); };
  absl::Notification released;
  {
    WorkQueue queue("test");
    queue.RunOrPush(note);
    queue.Push([&] { released.WaitForNotification(), note(); });
    queue.RunOrPush(note);
    EXPECT_EQ(runners, std::vector{std::this_thread::get_id()});
    released.Notify();
  }
  ASSERT_EQ(runners.size(), 3);
  EXPECT_NE(runners[1], runners[0]);
  EXPECT_EQ(runners[2], runners[1]);
}

}  // namespace
}  // namespace tarry::runtime
