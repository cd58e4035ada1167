// Keeps the ranks of per-rank mode calling the same collectives.
//
// Ranks record what they like and cut their tapes where they like, so graphs
// are not compared. Each collective is announced as it is recorded, well before
// it runs, and is cleared once all ranks have announced the same.

#ifndef TARRY_FRONTEND_DISTRIBUTED_RANKS_COLLECTIVE_MATCHER_H_
#define TARRY_FRONTEND_DISTRIBUTED_RANKS_COLLECTIVE_MATCHER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "runtime/device/event.h"
#include "runtime/distributed/mesh.h"
#include "support/lru_cache.h"

namespace tarry::frontend::ranks {

using Permits = std::vector<std::shared_ptr<runtime::Event>>;

class CollectiveMatcher {
 public:
  // How often `IsOverdue` is asked.
  static constexpr absl::Duration kTick = absl::Milliseconds(25);

  explicit CollectiveMatcher(runtime::Mesh& mesh) : mesh_(mesh) {}

  // For a collective that has just been recorded. `call` is all that the ranks
  // must agree on, in words.
  void Announce(std::string_view call, std::string source_line);
  bool has_open() const { return !open_.empty(); }
  // The permits of the open tape, which is being cut.
  Permits TakePermits() { return std::exchange(open_, {}); }

  // Whether the open tape holds a collective and has stopped growing. The
  // program may then be waiting, outside tarry, for a rank that needs it.
  bool IsOverdue(int64_t tape_size);
  const std::string& last_line() const { return last_line_; }

  // Ends once all ranks leave, or fails if one calls a collective instead.
  std::shared_ptr<runtime::Event> Leave();

 private:
  std::shared_ptr<runtime::Event> Offer(std::string_view action,
                                        std::string_view detail);

  runtime::Mesh& mesh_;
  Permits open_;
  std::string last_line_;
  int64_t announced_ = 0;

  // `announced_` and the size of the tape, when either last changed.
  std::pair<int64_t, int64_t> last_progress_;
  int64_t idle_ticks_ = 0;
  // How often a tape has been overdue at each source line and size.
  LruCache<std::pair<std::string, int64_t>, int> delays_{1024};
};

}  // namespace tarry::frontend::ranks

#endif  // TARRY_FRONTEND_DISTRIBUTED_RANKS_COLLECTIVE_MATCHER_H_
