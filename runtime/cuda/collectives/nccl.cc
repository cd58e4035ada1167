#include "runtime/cuda/collectives/nccl.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "runtime/cuda/driver/builtins.h"
#include "runtime/format/shard_layout.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime::cuda {
namespace {

// The type in which NCCL combines. Empty where it cannot: it has no 16-bit
// integers, and its minimum and maximum lose NaNs.
std::optional<ncclDataType_t> NativeType(const proto::Step& step) {
  const auto unless_extreme = [&](ncclDataType_t type) {
    const bool extreme =
        step.collective().combiner() == proto::Collective::MIN ||
        step.collective().combiner() == proto::Collective::MAX;
    return extreme ? std::nullopt : std::optional(type);
  };
  switch (step.operands(0).dtype()) {
    case proto::BOOL:
    case proto::U8:
      return ncclUint8;
    case proto::I8:
      return ncclInt8;
    case proto::I32:
      return ncclInt32;
    case proto::I64:
      return ncclInt64;
    case proto::F16:
      return unless_extreme(ncclFloat16);
    case proto::BF16:
      return unless_extreme(ncclBfloat16);
    case proto::F32:
      return unless_extreme(ncclFloat32);
    case proto::F64:
      return unless_extreme(ncclFloat64);
    default:
      return std::nullopt;
  }
}

// A collective as kernels, then messages, then kernels. A piece goes through
// the workspace if it is strided, or has to be combined with others.
struct Exchange {
  struct Place {
    int base;  // Index among the thunk's pointers; the workspace is last.
    int64_t offset = 0;

    std::byte* In(Pointers bases) const { return bases[base] + offset; }
  };
  struct Kernel {
    Thunk thunk;
    Place from, to;
  };
  struct Message {
    int peer;
    Place sent, received;
    int64_t sent_bytes, received_bytes;
  };

  // `operand` and `result` are positions among the thunk's pointers.
  absl::Status Add(const Pieces& pieces, int operand, int result,
                   proto::Collective::Combiner combiner, Context& context) {
    const int64_t members = std::ssize(pieces.members),
                  pitch = Aligned(pieces.received[0].bytes());
    const Place terms = Reserve(pieces.combines ? members * pitch : 0);
    for (int64_t i = 0; i < members; ++i) {
      const ShardLayout &sent = pieces.sent[i], &received = pieces.received[i];
      Message& message = messages.emplace_back(
          static_cast<int>(pieces.members[i]), Place{operand, sent.offset},
          Place{result, received.offset}, sent.bytes(), received.bytes());
      if (!sent.is_contiguous() && sent.bytes() > 0) {
        ASSIGN_OR_RETURN(Thunk pack,
                         BuiltinSpread(context, dtype, sent, /*gathers=*/true));
        before.push_back(
            {std::move(pack), {operand}, message.sent = Reserve(sent.bytes())});
      }
      if (pieces.combines) {
        message.received = {workspace, terms.offset + i * pitch};
      } else if (!received.is_contiguous() && received.bytes() > 0) {
        ASSIGN_OR_RETURN(Thunk unpack, BuiltinSpread(context, dtype, received,
                                                     /*gathers=*/false));
        after.push_back({std::move(unpack),
                         message.received = Reserve(received.bytes()),
                         {result}});
      }
    }
    if (!pieces.combines) return absl::OkStatus();
    const Stack stack = {dtype, pieces.received[0].bytes() / BytesOf(dtype),
                         members, pitch / BytesOf(dtype)};
    ASSIGN_OR_RETURN(Thunk combine, BuiltinCombine(context, stack, combiner));
    after.push_back({std::move(combine), terms, {result}});
    return absl::OkStatus();
  }

  static int64_t Aligned(int64_t bytes) {
    return RoundUp(bytes, kGreatestAlignment);
  }
  Place Reserve(int64_t bytes) {
    return {workspace,
            std::exchange(workspace_bytes, workspace_bytes + Aligned(bytes))};
  }

  static absl::Status Run(std::span<const Kernel> kernels, Pointers bases) {
    for (const auto& [thunk, from, to] : kernels) {
      RETURN_IF_ERROR(thunk.run({{from.In(bases), to.In(bases)}}, nullptr));
    }
    return absl::OkStatus();
  }

  DType dtype;
  int workspace;  // The `Place::base` of the workspace.
  int64_t workspace_bytes = 0;
  std::vector<Kernel> before, after;
  std::vector<Message> messages;
};

}  // namespace

Collectives::Collectives(std::unique_ptr<Communicators> communicators,
                         const ClientOptions& options)
    : communicators_(std::move(communicators)),
      mesh_{{options.mesh ? options.mesh->count() : 1, options.device_count}},
      first_device_(options.mesh ? options.mesh->index() * options.device_count
                                 : 0),
      sides_(options.device_count) {}

absl::StatusOr<Thunk> Collectives::Prepare(const proto::Step& step, int device,
                                           Context& context) {
  const Send send = Native(step, device);
  if (send && step.collective().overlapped_steps() > 0)
    return OnSideStream(send, device, context);
  Thunk thunk = {[send, &context](Pointers pointers, std::byte*) {
    return send(pointers, context.stream());
  }};
  if (!send) {
    ASSIGN_OR_RETURN(thunk, SendPieces(step, device, context));
  }
  // A communicator runs its collectives in order, whatever their streams, so
  // the main stream first waits for those on the side stream.
  thunk.run = [run = std::move(thunk.run), &side = sides_[device], &context](
                  Pointers pointers, std::byte* workspace) {
    absl::Status status;
    if (std::exchange(side.is_ahead, false)) {
      status = context.Order(side.stream, context.stream());
    }
    status.Update(run(pointers, workspace));
    return status;
  };
  return thunk;
}

absl::Status Collectives::ShareFlag(std::byte* flag, int device,
                                    Context& context) {
  return communicators_->Issue(
      device, [&](const NcclApi& api, ncclComm_t communicator) {
        return api.ncclAllReduce(flag, flag, 1, ncclUint64, ncclMax,
                                 communicator, context.stream());
      });
}

Collectives::Send Collectives::Native(const proto::Step& step, int device) {
  const proto::Collective::Kind kind = step.collective().kind();
  const Pieces pieces(step, mesh_, first_device_ + device);
  const std::optional<ncclDataType_t> type =
      pieces.combines ? NativeType(step) : ncclUint8;
  const auto is_plain = [&](const ShardLayout& piece) {
    return piece.is_contiguous() && piece.bytes() == pieces.largest_bytes;
  };
  if (!type || kind == proto::Collective::ALL_TO_ALL ||
      std::ssize(pieces.members) != mesh_.size() ||
      !std::ranges::all_of(pieces.sent, is_plain) ||
      !std::ranges::all_of(pieces.received, is_plain)) {
    return nullptr;
  }
  std::vector<int64_t> counts;
  for (const proto::Operand& result : step.results())
    counts.push_back(Product(result.sizes()));
  if (!pieces.combines) counts = {pieces.largest_bytes};
  constexpr ncclRedOp_t kOps[] = {ncclSum, ncclProd, ncclMin, ncclMax};
  return [=, this, op = kOps[EffectiveCombiner(step)]](Pointers pointers,
                                                       CUstream stream) {
    return communicators_->Issue(
        device, [&](const NcclApi& api, ncclComm_t communicator) {
          for (size_t i = 0; i < counts.size(); ++i) {
            if (counts[i] == 0) continue;
            std::byte *from = pointers[i], *to = pointers[counts.size() + i];
            if (kind == proto::Collective::ALL_GATHER) {
              return api.ncclAllGather(from, to, counts[i], *type, communicator,
                                       stream);
            }
            const auto& reduce = kind == proto::Collective::ALL_REDUCE
                                     ? api.ncclAllReduce
                                     : api.ncclReduceScatter;
            RETURN_IF_ERROR(
                reduce(from, to, counts[i], *type, op, communicator, stream));
          }
          return absl::OkStatus();
        });
  };
}

absl::StatusOr<Thunk> Collectives::SendPieces(const proto::Step& step,
                                              int device, Context& context) {
  Exchange exchange = {.dtype = step.operands(0).dtype(),
                       .workspace = 2 * step.operands_size()};
  for (int i = 0; i < step.operands_size(); ++i) {
    RETURN_IF_ERROR(exchange.Add(Pieces(step, mesh_, first_device_ + device, i),
                                 i, step.operands_size() + i,
                                 EffectiveCombiner(step), context));
  }
  const auto run = [=, this, &context](Pointers pointers,
                                       std::byte* workspace) {
    std::vector<std::byte*> bases(pointers.begin(), pointers.end());
    bases.push_back(workspace);
    RETURN_IF_ERROR(Exchange::Run(exchange.before, bases));
    const auto send_and_receive = [&](const NcclApi& api,
                                      ncclComm_t communicator) {
      for (const Exchange::Message& m : exchange.messages) {
        RETURN_IF_ERROR(api.ncclSend(m.sent.In(bases), m.sent_bytes, ncclUint8,
                                     m.peer, communicator, context.stream()));
        RETURN_IF_ERROR(api.ncclRecv(m.received.In(bases), m.received_bytes,
                                     ncclUint8, m.peer, communicator,
                                     context.stream()));
      }
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(communicators_->Issue(device, send_and_receive));
    return Exchange::Run(exchange.after, bases);
  };
  return Thunk{run, exchange.workspace_bytes};
}

absl::StatusOr<Thunk> Collectives::OnSideStream(Send send, int device,
                                                Context& context) {
  SideStream& side = sides_[device];
  if (side.stream == nullptr) {
    // High priority, or a wide kernel would keep the all-reduce from starting.
    ASSIGN_OR_RETURN(side.stream, context.NewStream(/*urgent=*/true));
  }
  // One event per all-reduce, so that its readers do not wait for later ones.
  ASSIGN_OR_RETURN(const EventHandle done,
                   context.NewEvent(CU_EVENT_DISABLE_TIMING));
  const auto run = [&side, &context, done, send = std::move(send)](
                       Pointers pointers, std::byte*) {
    side.is_ahead = true;
    absl::Status status = context.Order(context.stream(), side.stream);
    status.Update(send(pointers, side.stream));
    status.Update(context.driver().cuEventRecord(done.get(), side.stream));
    return status;
  };
  const auto join = [&context, done](Pointers, std::byte*) {
    return context.driver().cuStreamWaitEvent(context.stream(), done.get(), 0);
  };
  return Thunk{.run = run, .join = join};
}

}  // namespace tarry::runtime::cuda
