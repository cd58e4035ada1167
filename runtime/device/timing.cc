#include "runtime/device/timing.h"

#include <chrono>
#include <utility>

namespace tarry::runtime {
namespace {

class HostClock final : public Stopwatch {
 public:
  absl::Status Mark() override {
    marks_.push_back(NowNanoseconds() - start_);
    return absl::OkStatus();
  }
  absl::StatusOr<std::vector<int64_t>> Read() override { return marks_; }

 private:
  const int64_t start_ = NowNanoseconds();
  std::vector<int64_t> marks_;
};

}  // namespace

int64_t NowNanoseconds() {
  using std::chrono::nanoseconds, std::chrono::steady_clock;
  return nanoseconds(steady_clock::now().time_since_epoch()).count();
}

std::unique_ptr<Stopwatch> HostStopwatch() {
  return std::make_unique<HostClock>();
}

void LapTimer::Start(std::unique_ptr<Stopwatch> stopwatch) {
  stopwatch_ = std::move(stopwatch);
  issued_ = NowNanoseconds();
  status_ = stopwatch_->Mark();
}

void LapTimer::EndLap(Lap::Kind kind, int32_t step) {
  if (status_.ok()) status_ = stopwatch_->Mark();
  laps_.push_back({kind, step});
}

void LapTimer::Stop() {
  const std::unique_ptr<Stopwatch> stopwatch = std::move(stopwatch_);
  if (stopwatch == nullptr || !status_.ok()) return;
  const absl::StatusOr<std::vector<int64_t>> marks = stopwatch->Read();
  if (!marks.ok()) return;
  for (size_t i = 0; i < laps_.size(); ++i) laps_[i].end = (*marks)[i + 1];
  stopped_ = true;
}

std::span<const Lap> LapTimer::laps() const {
  return stopped_ ? std::span(laps_) : std::span<const Lap>();
}

}  // namespace tarry::runtime
