// A mesh and a network whose processes are threads of the test.

#ifndef TARRY_RUNTIME_CLIENT_TEST_HOSTS_H_
#define TARRY_RUNTIME_CLIENT_TEST_HOSTS_H_

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/log/log.h"
#include "absl/synchronization/mutex.h"
#include "runtime/distributed/mesh.h"
#include "runtime/distributed/network.h"

namespace tarry::runtime {

// Each host's nth offer on a channel makes up that channel's nth round.
class Rounds {
 public:
  struct Round : Latch<Reply> {
    const std::string& answer(int process) const override {
      return offers[process];
    }
    bool unanimous() const override {
      return std::ranges::count(offers, offers[0]) == std::ssize(offers);
    }

    std::vector<std::string> offers;
    int missing = 0;
  };

  explicit Rounds(int hosts) : hosts_(hosts) {}

  int hosts() const { return hosts_; }

  std::shared_ptr<Round> Offer(int host, std::string_view channel,
                               std::string offer) {
    absl::MutexLock lock(mutex_);
    std::shared_ptr<Round> round =
        At(channel, made_[{std::string(channel), host}]++, hosts_);
    round->offers[host] = std::move(offer);
    if (--round->missing == 0) round->End();
    return round;
  }

  // A key is a round of one offer.
  std::shared_ptr<Round> Key(std::string_view key) {
    absl::MutexLock lock(mutex_);
    return At(key, -1, 1);
  }

 private:
  std::shared_ptr<Round> At(std::string_view name, int number, int size) {
    std::shared_ptr<Round>& round = rounds_[{std::string(name), number}];
    if (round) return round;
    round = std::make_shared<Round>();
    round->offers.resize(round->missing = size);
    return round;
  }

  const int hosts_;
  absl::Mutex mutex_;
  std::map<std::pair<std::string, int>, int> made_;
  std::map<std::pair<std::string, int>, std::shared_ptr<Round>> rounds_;
};

class TestHost : public Mesh, public Network {
 public:
  TestHost(Rounds& rounds, int index, bool has_all_to_all)
      : rounds_(rounds), index_(index), has_all_to_all_(has_all_to_all) {}

  int index() const override { return index_; }
  int count() const override { return rounds_.hosts(); }
  absl::Status status() const override { return absl::OkStatus(); }
  std::shared_ptr<Event> joined() const override { return Ended(); }
  std::string NameOf(int process) const override {
    return std::to_string(process);
  }
  std::string address() const override { return "127.0.0.1"; }
  std::shared_ptr<Reply> Offer(std::string_view channel,
                               std::string payload) override {
    return rounds_.Offer(index_, channel, std::move(payload));
  }
  void Put(std::string_view key, std::string value) override {
    rounds_.Key(key)->offers[0] = std::move(value);
    rounds_.Key(key)->End();
  }
  std::shared_ptr<Reply> Get(std::string_view key) override {
    return rounds_.Key(key);
  }
  void NoteDevices(std::string_view) override {}
  void NoteProgress(int64_t, std::string_view) override {}
  void NoteStalled(bool) override {}
  absl::Status Abort(std::string_view cause) override { LOG(FATAL) << cause; }
  std::shared_ptr<Event> Leave() override { return Ended(); }

  std::shared_ptr<Event> Sum(std::byte* data, int64_t count,
                             proto::DType dtype) override {
    // The only floats are the zeros with which speeds are measured.
    CHECK(dtype == proto::I32 || dtype == proto::F32);
    const auto round = Exchange(data, 4 * count);
    received_bytes_ += (this->count() - 1) * 4 * count;
    auto* sums = reinterpret_cast<int32_t*>(data);
    std::fill_n(sums, count, 0);
    for (const std::string& offer : round->offers) {
      for (int64_t i = 0; i < count; ++i)
        sums[i] += reinterpret_cast<const int32_t*>(offer.data())[i];
    }
    return round;
  }

  std::shared_ptr<Event> Gather(std::byte* slots, int64_t bytes) override {
    return Fill(slots, bytes, Exchange(slots + index_ * bytes, bytes), 0);
  }

  std::shared_ptr<Event> AllToAll(const std::byte* from, std::byte* to,
                                  int64_t bytes) override {
    CHECK(has_all_to_all_);
    return Fill(to, bytes, Exchange(from, count() * bytes), index_ * bytes);
  }

  bool has_all_to_all() const override { return has_all_to_all_; }

  // What the network has brought from the other hosts.
  int64_t received_bytes() const { return received_bytes_; }

 private:
  static std::shared_ptr<Event> Ended() {
    auto event = std::make_shared<Latch<>>();
    event->End();
    return event;
  }

  std::shared_ptr<Rounds::Round> Exchange(const std::byte* data,
                                          int64_t bytes) {
    auto round =
        rounds_.Offer(index_, "network",
                      std::string(reinterpret_cast<const char*>(data), bytes));
    CHECK_OK(round->Await());
    return round;
  }

  // Each slot gets its host's offer, from `offset` on.
  std::shared_ptr<Event> Fill(std::byte* slots, int64_t bytes,
                              std::shared_ptr<Rounds::Round> round,
                              int64_t offset) {
    received_bytes_ += (count() - 1) * bytes;
    for (int host = 0; host < count(); ++host)
      std::copy_n(round->offers[host].data() + offset, bytes,
                  reinterpret_cast<char*>(slots) + host * bytes);
    return round;
  }

  Rounds& rounds_;
  const int index_;
  const bool has_all_to_all_;
  std::atomic<int64_t> received_bytes_ = 0;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_TEST_HOSTS_H_
