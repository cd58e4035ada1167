// An offer is an action, which must be the same on all ranks, then a line break
// and details for the error message.

#include "frontend/distributed/ranks/collective_matcher.h"

#include <algorithm>

#include "absl/base/call_once.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace tarry::frontend::ranks {
namespace {

// One second. It is quartered each time that it expires at the same call site.
constexpr int64_t kTimeoutTicks = 40;
constexpr int kMostDelaysCounted = 3;
constexpr size_t kMostExplained = 8;
constexpr absl::Duration kNoticeableWait = absl::Milliseconds(50);

std::string_view ActionIn(std::string_view offer) {
  return offer.substr(0, offer.find('\n'));
}

// Succeeds if all ranks have offered the same action, and otherwise aborts the
// mesh.
class Permit final : public runtime::Event {
 public:
  Permit(runtime::Mesh& mesh, std::shared_ptr<runtime::Reply> round)
      : mesh_(mesh), round_(std::move(round)) {}

  bool Wait(absl::Duration timeout) override {
    if (!round_->Wait(std::min(timeout, kNoticeableWait))) {
      if (timeout <= kNoticeableWait) return false;
      mesh_.NoteStalled(true);
      const bool ended = round_->Wait(timeout - kNoticeableWait);
      mesh_.NoteStalled(false);
      if (!ended) return false;
    }
    absl::call_once(compared_, [&] { status_ = Compare(); });
    return true;
  }

  absl::Status status() const override { return status_; }

 private:
  absl::Status Compare() const {
    if (!round_->status().ok() || round_->unanimous()) return round_->status();
    // The first rank with each action, and how many others have it.
    std::vector<std::pair<int, int>> groups;
    for (int rank = 0; rank < mesh_.count(); ++rank) {
      const auto group = std::ranges::find(
          groups, ActionIn(round_->answer(rank)), [&](const auto& group) {
            return ActionIn(round_->answer(group.first));
          });
      if (group != groups.end()) {
        ++group->second;
      } else if (groups.size() < kMostExplained) {
        groups.emplace_back(rank, 0);
      }
    }
    if (groups.size() == 1) return absl::OkStatus();
    std::string text = "the ranks' collectives do not match:";
    for (const auto& [rank, others] : groups) {
      absl::StrAppend(
          &text, "\n  ", mesh_.NameOf(rank),
          others > 0 ? absl::StrCat(" (like ", others, " more) ") : " ",
          absl::StrReplaceAll(round_->answer(rank), {{"\n", ""}}));
    }
    return mesh_.Abort(text);
  }

  runtime::Mesh& mesh_;
  const std::shared_ptr<runtime::Reply> round_;
  absl::once_flag compared_;
  absl::Status status_;
};

}  // namespace

std::shared_ptr<runtime::Event> CollectiveMatcher::Offer(
    std::string_view action, std::string_view detail) {
  return std::make_shared<Permit>(
      mesh_,
      mesh_.Offer(runtime::kAdvanceChannel,
                  absl::StrCat(action, "\n", last_line_.empty() ? "" : detail,
                               last_line_)));
}

void CollectiveMatcher::Announce(std::string_view call,
                                 std::string source_line) {
  last_line_ = std::move(source_line);
  ++announced_;
  open_.push_back(Offer(absl::StrCat("calls ", call), " at "));
}

std::shared_ptr<runtime::Event> CollectiveMatcher::Leave() {
  return Offer("left early", ", after its collective at ");
}

bool CollectiveMatcher::IsOverdue(int64_t tape_size) {
  const std::pair now(announced_, tape_size);
  if (open_.empty() || std::exchange(last_progress_, now) != now) {
    idle_ticks_ = 0;
    return false;
  }
  int& delays = delays_[{last_line_, tape_size}];
  if (++idle_ticks_ < kTimeoutTicks >> 2 * delays) return false;
  delays = std::min(delays + 1, kMostDelaysCounted);
  return true;
}

}  // namespace tarry::frontend::ranks
