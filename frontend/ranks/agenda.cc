// An offer is a deed, which must be the same on all ranks, and after a line
// break some detail for the message if it is not.

#include "frontend/ranks/agenda.h"

#include <algorithm>

#include "absl/base/call_once.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace tarry::frontend::ranks {
namespace {

// A second, at first. It is quartered each time that it runs out at one place.
constexpr int64_t kPatienceTicks = 40;
constexpr int kMostDelaysCounted = 3;
constexpr size_t kMostPlaces = 1024;
constexpr size_t kMostExplained = 8;
constexpr absl::Duration kNoticeableWait = absl::Milliseconds(50);

std::string_view DeedIn(std::string_view offer) {
  return offer.substr(0, offer.find('\n'));
}

// Ends well if all ranks have offered one deed, and otherwise ends the mesh.
class Clearance final : public runtime::Event {
 public:
  Clearance(runtime::Mesh& mesh, std::shared_ptr<runtime::Reply> round)
      : mesh_(mesh), round_(std::move(round)) {}

  bool Wait(absl::Duration timeout) override {
    if (!round_->Wait(std::min(timeout, kNoticeableWait))) {
      if (timeout <= kNoticeableWait) return false;
      mesh_.NoteStalled(true);
      const bool ended = round_->Wait(timeout - kNoticeableWait);
      mesh_.NoteStalled(false);
      if (!ended) return false;
    }
    absl::call_once(judged_, [&] { status_ = Judge(); });
    return true;
  }

  absl::Status status() const override { return status_; }

 private:
  absl::Status Judge() const {
    if (!round_->status().ok() || round_->unanimous()) return round_->status();
    // The first rank with each deed, and how many others have it.
    std::vector<std::pair<int, int>> groups;
    for (int rank = 0; rank < mesh_.count(); ++rank) {
      const auto group = std::ranges::find(
          groups, DeedIn(round_->answer(rank)), [&](const auto& group) {
            return DeedIn(round_->answer(group.first));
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
  absl::once_flag judged_;
  absl::Status status_;
};

}  // namespace

std::shared_ptr<runtime::Event> Agenda::Offer(std::string_view deed,
                                              std::string_view detail) {
  return std::make_shared<Clearance>(
      mesh_,
      mesh_.Offer(runtime::kAdvanceChannel,
                  absl::StrCat(deed, "\n", last_line_.empty() ? "" : detail,
                               last_line_)));
}

void Agenda::Announce(std::string_view call, std::string source_line) {
  last_line_ = std::move(source_line);
  ++announced_;
  open_.push_back(Offer(absl::StrCat("calls ", call), " at "));
}

std::shared_ptr<runtime::Event> Agenda::Leave() {
  return Offer("left early", ", after its collective at ");
}

bool Agenda::IsOverdue(int64_t tape_size) {
  const std::pair now(announced_, tape_size);
  if (open_.empty() || std::exchange(standstill_, now) != now) {
    idle_ticks_ = 0;
    return false;
  }
  if (delays_.size() >= kMostPlaces) delays_.clear();
  int& delays = delays_[{last_line_, tape_size}];
  if (++idle_ticks_ < kPatienceTicks >> 2 * delays) return false;
  delays = std::min(delays + 1, kMostDelaysCounted);
  return true;
}

}  // namespace tarry::frontend::ranks
