// Keeps the ranks of per-rank mode calling the same collectives.
//
// Ranks record what they like and cut their tapes where they like, so graphs
// are not compared. Each collective is announced as it is recorded, well before
// it runs, and is cleared once all ranks have announced the same.

#ifndef TARRY_FRONTEND_RANKS_AGENDA_H_
#define TARRY_FRONTEND_RANKS_AGENDA_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/time/time.h"
#include "runtime/event.h"
#include "runtime/mesh.h"

namespace tarry::frontend::ranks {

using Clearances = std::vector<std::shared_ptr<runtime::Event>>;

class Agenda {
 public:
  // How often `IsOverdue` is asked.
  static constexpr absl::Duration kTick = absl::Milliseconds(25);

  explicit Agenda(runtime::Mesh& mesh) : mesh_(mesh) {}

  // For a collective that has just been recorded. `call` is all that the ranks
  // must agree on, in words.
  void Announce(std::string_view call, std::string source_line);
  bool has_open() const { return !open_.empty(); }
  // Those of the open tape, which is being cut.
  Clearances TakeClearances() { return std::exchange(open_, {}); }

  // Whether the open tape holds a collective and has stopped growing. The
  // program may then be waiting, outside tarry, for a rank that needs it.
  bool IsOverdue(int64_t tape_size);
  const std::string& last_line() const { return last_line_; }

  // Ends once all ranks leave, or fails if one calls a collective instead.
  std::shared_ptr<runtime::Event> Leave();

 private:
  std::shared_ptr<runtime::Event> Offer(std::string_view deed,
                                        std::string_view detail);

  runtime::Mesh& mesh_;
  Clearances open_;
  std::string last_line_;
  int64_t announced_ = 0;

  // Counts of announcements and of the tape, when they last changed.
  std::pair<int64_t, int64_t> standstill_;
  int64_t idle_ticks_ = 0;
  // How often a tape has been overdue at each place.
  absl::flat_hash_map<std::pair<std::string, int64_t>, int> delays_;
};

}  // namespace tarry::frontend::ranks

#endif  // TARRY_FRONTEND_RANKS_AGENDA_H_
