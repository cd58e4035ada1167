// Devices and their streams. A stream runs its work only when something waits
// for it, on the thread that waits, so a missing synchronisation gives a wrong
// answer every time.

#ifndef TARRY_TESTS_SIMGPU_DEVICE_H_
#define TARRY_TESTS_SIMGPU_DEVICE_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "cuda.h"

namespace tarry::simgpu {

// A device, which is also its primary context.
struct Device {
  int ordinal = 0;
  std::atomic<int> references = 0;
  // The first fault. Later work is dropped and later calls report it.
  std::atomic<CUresult> fault = CUDA_SUCCESS;
  // What events measure. The costs that work adds to it are made up, so that
  // the first of a tuner's candidates is never the fastest.
  std::atomic<int64_t> microseconds = 0;
};

// The calling thread's context, or null.
Device*& CurrentDevice();

// An error becomes the device's fault, with the codes of `Execute`.
using Work = std::function<absl::Status()>;

class Stream;

// Reached once the stream has done that many pieces of work.
struct Point {
  std::shared_ptr<Stream> stream;
  int64_t position = 0;
};

// Work that runs once, when several streams have all come to it.
struct Meeting {
  std::string name;
  size_t size = 0;
  Work work;

  // Guarded by the streams' lock.
  std::vector<Point> arrivals;
  bool has_started = false;
  std::optional<absl::Status> outcome;
};

class Stream : public std::enable_shared_from_this<Stream> {
 public:
  explicit Stream(Device& device) : device_(device) {}

  Device& device() const { return device_; }
  // Tells streams apart in the journal.
  int64_t id() const { return reinterpret_cast<intptr_t>(this); }

  void Enqueue(Work work);
  void Enqueue(std::shared_ptr<Meeting> meeting);
  // Holds later work back until another stream has reached `point`.
  void Enqueue(Point point);
  Point End();

  // Runs the work up to `point`. Unless `may_block`, gives up and returns false
  // where it would have to wait for another thread. A meeting that is short of
  // a stream fails after SIM_GPU_TIMEOUT seconds in which nothing happens.
  static bool Reach(const Point& point, bool may_block = true);
  static bool HasReached(const Point& point);

  // Lets every stream pass a meeting that has not started.
  static void Abandon(Meeting& meeting);

 private:
  class Runner;
  struct Item {
    Work work;
    std::shared_ptr<Meeting> meeting;
    Point after;
  };

  Device& device_;
  std::deque<Item> queue_;
  int64_t done_ = 0;
  bool is_busy_ = false;
};

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_DEVICE_H_
