// An offer is a header and then, after a failure, "code origin message".

#include "runtime/execute/quorum.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

constexpr std::string_view kCauseHeader = "cause";
constexpr char kWithChecks = '+';

std::string Heading(uint64_t fingerprint) {
  return absl::StrFormat("ballot %016x", fingerprint);
}

std::string Encode(const Outcome& outcome) {
  if (outcome.status.ok()) return "";
  return absl::StrCat(outcome.status.raw_code(), " ",
                      outcome.failed_check.value_or(-1), " ",
                      outcome.status.message());
}

Outcome Decode(std::string_view text) {
  if (text.empty()) return {};
  const std::vector<std::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits(' ', 2));
  int code = 0;
  int64_t origin = 0;
  if (parts.size() != 3 || !absl::SimpleAtoi(parts[0], &code) ||
      !absl::SimpleAtoi(parts[1], &origin)) {
    return {OutOfStepError()};
  }
  return {{static_cast<absl::StatusCode>(code), parts[2]},
          origin < 0 ? std::nullopt : std::optional(origin)};
}

int DistinctAnswers(const Reply& round, const Mesh& mesh) {
  return round.unanimous() ? 1 : mesh.count();
}

}  // namespace

absl::Status Quorum::Agree(absl::Status status) {
  const bool all_well = rendezvous_.Agree(status.ok());
  return all_well || !status.ok() ? std::move(status) : SkippedError();
}

std::shared_ptr<Reply> Quorum::Offer(int device, const std::string& header,
                                     Outcome outcome) {
  outcomes_[device] = std::move(outcome);
  rendezvous_.Meet();
  if (device == 0) {
    round_ =
        mesh_->Offer(kExecutionChannel, header + Encode(WorstOf(outcomes_)));
  }
  rendezvous_.Meet();
  return round_;
}

Outcome Quorum::CauseIn(const Reply& round, size_t header_bytes) const {
  std::vector<Outcome> outcomes;
  for (int process = 0; process < DistinctAnswers(round, *mesh_); ++process) {
    const std::string_view answer = round.answer(process);
    Outcome& outcome = outcomes.emplace_back(
        Decode(answer.substr(std::min(header_bytes, answer.size()))));
    if (!outcome.status.ok() && !outcome.failed_check && !round.unanimous()) {
      outcome.status = {
          outcome.status.code(),
          absl::StrCat(mesh_->NameOf(process), ": ", outcome.status.message())};
    }
  }
  return WorstOf(outcomes);
}

Ballot Quorum::Cast(int device, uint64_t fingerprint, bool has_checks,
                    absl::Status ready) {
  const std::string header =
      Heading(fingerprint) + (has_checks ? kWithChecks : ' ');
  return {fingerprint, Offer(device, header, {std::move(ready)})};
}

absl::StatusOr<bool> Quorum::Count(const Ballot& ballot) const {
  RETURN_IF_ERROR(ballot.round->Await());
  const std::string heading = Heading(ballot.fingerprint);
  bool any_checks = false;
  for (int process = 0; process < DistinctAnswers(*ballot.round, *mesh_);
       ++process) {
    const std::string& answer = ballot.round->answer(process);
    if (!answer.starts_with(heading)) return OutOfStepError();
    any_checks |= answer[heading.size()] == kWithChecks;
  }
  RETURN_IF_ERROR(CauseIn(*ballot.round, heading.size() + 1).status);
  return any_checks;
}

Outcome Quorum::FindCause(int device, Outcome outcome) {
  const std::shared_ptr<Reply> round =
      Offer(device, std::string(kCauseHeader), std::move(outcome));
  if (absl::Status failure = round->Await(); !failure.ok()) return {failure};
  return CauseIn(*round, kCauseHeader.size());
}

}  // namespace tarry::runtime
