#include "frontend/journal.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tarry::frontend {
namespace {

constexpr size_t kMaxSites = 256;
constexpr size_t kMaxGraphs = 64;
constexpr size_t kMaxNotes = 40;

std::string Describe(const CutSite& site) {
  constexpr const char* kReasons[] = {
      "to read a value",
      "by a call of sync",
      "at the end of a training step",
      "because the recorded work grew long",
      "because the recorded work held much uploaded data",
      "to report a failure",
  };
  return absl::StrCat(kReasons[static_cast<int>(site.reason)],
                      site.source_line.empty() ? "" : ", at ",
                      site.source_line);
}

}  // namespace

void Journal::NoteCut(const CutSite& site) {
  const bool room = cuts_.size() < kMaxSites || cuts_.contains(site);
  ++cuts_[room ? site : CutSite{site.reason, "other lines"}];
}

void Journal::NoteGraph(const CutSite& site, std::string what,
                        std::vector<std::string> notes) {
  if (notes.size() > kMaxNotes) {
    const size_t more = notes.size() - kMaxNotes;
    notes.resize(kMaxNotes);
    notes.push_back(absl::StrCat("... and ", more, " more."));
  }
  graphs_.push_back({site, std::move(what), std::move(notes)});
  if (graphs_.size() > kMaxGraphs) {
    graphs_.pop_front();
    ++forgotten_graphs_;
  }
}

std::string Journal::Report() const {
  if (cuts_.empty() && graphs_.empty()) return "No graph has been cut yet.\n";
  std::vector<std::pair<CutSite, int64_t>> cuts(cuts_.begin(), cuts_.end());
  std::ranges::stable_sort(cuts, std::greater(),
                           &std::pair<CutSite, int64_t>::second);
  std::string text = "Cuts\n";
  for (const auto& [site, count] : cuts) {
    absl::StrAppend(&text, "  ", count, count == 1 ? " time " : " times ",
                    Describe(site), "\n");
  }
  if (!graphs_.empty()) absl::StrAppend(&text, "Compilations\n");
  if (forgotten_graphs_ > 0) {
    absl::StrAppend(&text, "  (", forgotten_graphs_,
                    " earlier ones omitted)\n");
  }
  for (const Entry& entry : graphs_) {
    absl::StrAppend(&text, "  ", entry.what, "\n    It was cut ",
                    Describe(entry.site), ".\n");
    for (const std::string& note : entry.notes) {
      absl::StrAppend(&text, "    ", note, "\n");
    }
  }
  return text;
}

}  // namespace tarry::frontend
