// Reduce-scatter, all-gather and all-to-all between CPU devices.

#include <algorithm>
#include <vector>

#include "runtime/cpu/collectives/collectives.h"
#include "runtime/cpu/collectives/combine.h"
#include "runtime/format/shard_layout.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

// Combines the same `piece` of several buffers into a dense result.
class PieceCombiner {
 public:
  explicit PieceCombiner(const proto::Step& step)
      : combine_(CombinerFor(step)),
        width_(BytesOf(step.operands(0).dtype())) {}

  void operator()(Pointers buffers, const ShardLayout& piece,
                  std::byte* result) const {
    std::vector<std::byte*> from(buffers.size());
    for (int64_t done = 0; done < piece.bytes();) {
      const int64_t within = done % piece.row_bytes;
      const int64_t bytes = std::min(piece.row_bytes - within, kBlock * width_);
      const int64_t offset = piece.OffsetOf(done / piece.row_bytes) + within;
      for (size_t i = 0; i < from.size(); ++i) from[i] = buffers[i] + offset;
      combine_(from, {{result + done}}, bytes / width_);
      done += bytes;
    }
  }

 private:
  BlockCombiner combine_;
  int64_t width_;
};

}  // namespace

Thunk Collectives::SendPiecesLocally(const proto::Step& step, int device) {
  return {[this, device, group = LocalGroup(step, device),
           combine = PieceCombiner(step),
           pieces = Pieces(step, device_mesh_, first_device_ + device)](
              Pointers pointers, std::byte*) {
    sent_[device] = pieces.sent;
    Exchange(device, pointers, [&] {
      const int64_t own = device - group.begin;
      std::vector<std::byte*> operands;
      for (int64_t i = 0; i < group.size; ++i) {
        operands.push_back(pointers_[group.begin + i][0]);
        if (pieces.combines) continue;
        CopyShard(operands[i], sent_[group.begin + i][own], pointers[1],
                  pieces.received[i]);
      }
      if (pieces.combines) combine(operands, pieces.sent[own], pointers[1]);
    });
    return absl::OkStatus();
  }};
}

// Every piece travels in a slot of the size of the largest. A process sends a
// batch of slots to each process. In it, each device there has one slot for
// each device here that is in its group, or a single one if their pieces can be
// combined first. An all-gather sends the same batch to all, with each sender's
// piece in that sender's slot.
Thunk Collectives::SendPiecesRemotely(const proto::Step& step, int device) {
  const Pieces pieces(step, device_mesh_, first_device_ + device);
  const Range group = LocalGroup(step, device);
  const bool is_gather = !step.collective().has_to();
  const int64_t hosts = mesh_->count(), host = mesh_->index();
  const int64_t senders = is_gather || pieces.combines ? 1 : group.size;
  const int64_t batch = device_count() * senders;
  const int64_t outgoing = is_gather ? batch : hosts * batch;
  // Groups may differ in size, but must all choose the same algorithm.
  const bool is_small =
      group.size == device_count() &&
      hosts * outgoing * pieces.largest_bytes <= kSmallGatherBytes;
  const bool by_gather = is_gather || is_small || !network_->has_all_to_all();
  const int64_t first_sent = by_gather ? host * outgoing : 0;
  const auto batch_from = [=](int64_t sender) {
    if (!by_gather) return outgoing + sender * batch;
    return sender * outgoing + (is_gather ? 0 : host * batch);
  };

  return {[=, this, combine = PieceCombiner(step)](Pointers pointers,
                                                   std::byte*) {
    sent_[device] = pieces.sent;
    const auto pack = [&](Transfer& transfer) {
      std::vector<std::byte*> operands(group.size);
      for (int64_t i = 0; i < group.size; ++i) {
        operands[i] = pointers_[group.begin + i][0];
      }
      for (int64_t to = 0; to < outgoing / batch; ++to) {
        const int64_t member = to * group.size + device - group.begin;
        for (int64_t i = 0; i < senders; ++i) {
          const int64_t sender = is_gather ? device : group.begin + i;
          const int64_t slot = first_sent + to * batch + device * senders + i;
          const ShardLayout& piece = sent_[sender][member];
          if (pieces.combines) {
            combine(operands, piece, transfer.slot(slot));
          } else {
            piece.Extract(pointers_[sender][0], transfer.slot(slot));
          }
          transfer.Pad(slot, piece.bytes());
        }
      }
    };
    const std::shared_ptr<Transfer> transfer =
        Stage(device, pointers, (by_gather ? hosts : 2) * outgoing,
              pieces.largest_bytes, pack);
    if (!transfer) return absl::OkStatus();
    transfer->Start([&] {
      const int64_t bytes = transfer->slot_bytes();
      return by_gather
                 ? network_->Gather(transfer->slot(0), outgoing * bytes)
                 : network_->AllToAll(transfer->slot(0),
                                      transfer->slot(outgoing), batch * bytes);
    });
    RETURN_IF_ERROR(transfer->Await());

    std::vector<std::byte*> terms;
    for (int64_t from = 0; from < hosts; ++from) {
      const int64_t first =
          batch_from(from) + (is_gather ? group.begin : device * senders);
      terms.push_back(transfer->slot(first));
      for (int64_t i = 0; i < group.size && !pieces.combines; ++i) {
        pieces.received[from * group.size + i].Insert(transfer->slot(first + i),
                                                      pointers[1]);
      }
    }
    if (pieces.combines) combine(terms, pieces.received[0], pointers[1]);
    return absl::OkStatus();
  }};
}

}  // namespace tarry::runtime::cpu
