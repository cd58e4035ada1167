#include "frontend/diagnostics/perfetto.h"

#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/wrappers.pb.h"

namespace tarry::frontend {
namespace {

// About 100 MB, beyond which a viewer struggles.
constexpr int64_t kMostEventsOnTrack = 300'000;

std::string Quoted(std::string_view text) {
  google::protobuf::StringValue value;
  value.set_value(text);
  std::string json;
  const bool ok =
      google::protobuf::json::MessageToJsonString(value, &json).ok();
  return ok ? json : R"("")";
}

std::string Microseconds(int64_t nanoseconds) {
  return absl::StrFormat("%d.%03d", nanoseconds / 1000, nanoseconds % 1000);
}

}  // namespace

PerfettoTrace::PerfettoTrace(const std::string& path) : path_(path) {
  if (path.empty()) return;
  out_.open(path);
  out_ << R"({"displayTimeUnit":"ns","traceEvents":[)" << '\n'
       << R"({"ph":"M","name":"process_name","args":{"name":"tarry"},"pid":)"
       << getpid() << '}';
}

void PerfettoTrace::AddSlice(std::string_view track, const Activity& activity,
                             int64_t begin, int64_t end) {
  const Track* admitted = Admit(track, begin);
  if (admitted == nullptr) return;
  Write(*admitted,
        absl::StrFormat(R"("ph":"X","ts":%s,"dur":%s,%s)", Microseconds(begin),
                        Microseconds(end - begin), FieldsOf(activity)));
}

void PerfettoTrace::AddOverlap(std::string_view track, const Activity& activity,
                               int64_t begin, int64_t end) {
  const Track* admitted = Admit(track, begin);
  if (admitted == nullptr) return;
  ++overlaps_;
  for (const auto& [phase, time] : {std::pair('b', begin), {'e', end}}) {
    Write(*admitted,
          absl::StrFormat(R"("ph":"%c","id2":{"local":"%d"},"ts":%s,%s)", phase,
                          overlaps_, Microseconds(time), FieldsOf(activity)));
  }
}

absl::Status PerfettoTrace::Close() {
  if (path_.empty()) return absl::OkStatus();
  out_ << "\n]}\n";
  out_.close();
  if (out_) return absl::OkStatus();
  return absl::ErrnoToStatus(errno != 0 ? errno : EIO,
                             absl::StrCat("cannot write the trace ", path_));
}

const PerfettoTrace::Track* PerfettoTrace::Admit(std::string_view name,
                                                 int64_t time) {
  if (!out_.is_open()) return nullptr;
  Track& track = tracks_[name];
  if (track.id == 0) {
    track.id = static_cast<int>(tracks_.size());
    Write(track, absl::StrCat(R"("ph":"M","name":"thread_name",)",
                              R"("args":{"name":)", Quoted(name), "}"));
  }
  if (track.events++ == kMostEventsOnTrack) {
    Write(track, absl::StrCat(R"("ph":"i","name":"the rest is left out","ts":)",
                              Microseconds(time)));
  }
  return track.events <= kMostEventsOnTrack ? &track : nullptr;
}

const std::string& PerfettoTrace::FieldsOf(const Activity& activity) {
  std::string& fields = fields_[&activity];
  if (!fields.empty()) return fields;
  absl::StrAppendFormat(&fields,
                        R"("name":%s,"cat":%s,"args":{"bytes":%d,)"
                        R"("operations":%d)",
                        Quoted(activity.name), Quoted(activity.kind),
                        activity.bytes, activity.operations);
  for (const auto& [key, text] : {std::pair("source", &activity.source),
                                  {"shapes", &activity.shapes},
                                  {"kernel", &activity.kernel}}) {
    if (text->empty()) continue;
    absl::StrAppendFormat(&fields, R"(,"%s":%s)", key, Quoted(*text));
  }
  return fields += "}";
}

void PerfettoTrace::Write(const Track& track, std::string_view fields) {
  out_ << ",\n{"
       << absl::StrFormat(R"(%s,"pid":%d,"tid":%d})", fields, getpid(),
                          track.id);
}

}  // namespace tarry::frontend
