#include "runtime/cuda/collectives/exchange.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "runtime/cuda/driver/builtins.h"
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

int64_t Aligned(int64_t bytes) { return RoundUp(bytes, kGreatestAlignment); }

}  // namespace

class Exchange::Planner {
 public:
  Planner(const proto::Step& step, Context& context)
      : step_(step), context_(context), dtype_(step.operands(0).dtype()) {}

  absl::StatusOr<Exchange> Plan(const DeviceMesh& mesh, int64_t device) && {
    const proto::Collective& how = step_.collective();
    const std::optional<ncclDataType_t> type =
        how.has_from() ? ncclUint8 : NativeType(step_);
    // A group of one has no communicator of its own.
    const bool is_alone = mesh.Group(device, how.axes()).size() == 1;
    if (!is_alone) exchange_.axes_ = how.axes();
    const bool is_native =
        type && !is_alone && how.kind() != proto::Collective::ALL_TO_ALL;
    if (is_native) {
      constexpr ncclRedOp_t kOps[] = {ncclSum, ncclProd, ncclMin, ncclMax};
      exchange_.type_ = *type;
      exchange_.op_ = kOps[EffectiveCombiner(step_)];
    }
    for (int i = 0; i < step_.operands_size(); ++i) {
      const Pieces pieces(step_, mesh, device, i);
      const Place operand = {i}, result = {step_.operands_size() + i};
      RETURN_IF_ERROR(is_native ? AddNative(pieces, operand, result)
                                : AddMessages(pieces, operand, result));
    }
    return std::move(exchange_);
  }

 private:
  absl::Status AddNative(const Pieces& pieces, Place operand, Place result) {
    std::vector<Call>& calls = exchange_.calls_;
    // All members agree on this.
    if (pieces.largest_bytes == 0) return absl::OkStatus();
    const bool gathers = !pieces.combines;
    const int64_t width = gathers ? 1 : BytesOf(dtype_);
    if (step_.collective().kind() == proto::Collective::ALL_REDUCE) {
      calls.push_back(
          {Call::kAllReduce, operand, result, pieces.largest_bytes / width});
      return absl::OkStatus();
    }
    const std::vector<ShardLayout>& parts =
        gathers ? pieces.received : pieces.sent;
    ASSIGN_OR_RETURN(Place next,
                     EndToEnd(parts, gathers ? result : operand, !gathers));
    const auto add = [&](Call::Kind kind, int64_t bytes, int root) {
      calls.push_back({kind, gathers ? operand : next, gathers ? next : result,
                       bytes / width, root});
      next.offset += bytes;
    };
    if (std::ranges::min(parts, {}, &ShardLayout::bytes).bytes() ==
        pieces.largest_bytes) {
      add(gathers ? Call::kAllGather : Call::kReduceScatter,
          pieces.largest_bytes, 0);
      return absl::OkStatus();
    }
    for (int root = 0; root < std::ssize(parts); ++root) {
      if (const int64_t bytes = parts[root].bytes(); bytes > 0)
        add(gathers ? Call::kBroadcast : Call::kReduce, bytes, root);
    }
    return absl::OkStatus();
  }

  absl::Status AddMessages(const Pieces& pieces, Place operand, Place result) {
    const int64_t members = std::ssize(pieces.members),
                  pitch = Aligned(pieces.received[0].bytes());
    const Place terms = Reserve(pieces.combines ? members * pitch : 0);
    for (int64_t i = 0; i < members; ++i) {
      const ShardLayout &sent = pieces.sent[i], &received = pieces.received[i];
      ASSIGN_OR_RETURN(const Place from,
                       EndToEnd({&sent, 1}, operand, /*is_sent=*/true));
      Place to = {terms.base, terms.offset + i * pitch};
      if (!pieces.combines) {
        ASSIGN_OR_RETURN(to, EndToEnd({&received, 1}, result, false));
      }
      const int peer = static_cast<int>(members > 1 ? i : pieces.members[0]);
      exchange_.calls_.push_back({Call::kSend, from, to, sent.bytes(), peer});
      exchange_.calls_.push_back(
          {Call::kReceive, from, to, received.bytes(), peer});
    }
    if (!pieces.combines || pitch == 0) return absl::OkStatus();
    const Stack stack = {dtype_, pieces.received[0].bytes() / BytesOf(dtype_),
                         members, pitch / BytesOf(dtype_)};
    ASSIGN_OR_RETURN(Thunk combine,
                     BuiltinCombine(context_, stack, EffectiveCombiner(step_)));
    exchange_.unpacks_.push_back({std::move(combine), terms, result});
    return absl::OkStatus();
  }

  // Where neighbouring `parts` of `tensor` lie end to end for NCCL: in the
  // tensor itself if they are contiguous, and otherwise in the workspace.
  absl::StatusOr<Place> EndToEnd(std::span<const ShardLayout> parts,
                                 Place tensor, bool is_sent) {
    if (parts[0].is_contiguous()) return Place{tensor.base, parts[0].offset};
    int64_t bytes = 0;
    for (const ShardLayout& part : parts) bytes += part.bytes();
    const Place first = Reserve(bytes);
    Place next = first;
    for (const ShardLayout& part : parts) {
      if (part.bytes() == 0) continue;
      ASSIGN_OR_RETURN(Thunk copy,
                       BuiltinSpread(context_, dtype_, part, is_sent));
      if (is_sent) {
        exchange_.packs_.push_back({std::move(copy), tensor, next});
      } else {
        exchange_.unpacks_.push_back({std::move(copy), next, tensor});
      }
      next.offset += part.bytes();
    }
    return first;
  }

  Place Reserve(int64_t bytes) {
    int64_t& used = exchange_.workspace_bytes_;
    return {2 * step_.operands_size(),
            std::exchange(used, used + Aligned(bytes))};
  }

  const proto::Step& step_;
  Context& context_;
  const DType dtype_;
  Exchange exchange_;
};

absl::StatusOr<Exchange> Exchange::Plan(const proto::Step& step,
                                        const DeviceMesh& mesh, int64_t device,
                                        Context& context) {
  return Planner(step, context).Plan(mesh, device);
}

absl::Status Exchange::Send(Pointers bases, const NcclApi& api,
                            ncclComm_t communicator, CUstream stream) const {
  const auto issue = [&](const Call& call) {
    std::byte *from = call.from.In(bases), *to = call.to.In(bases);
    switch (call.kind) {
      case Call::kAllReduce:
        return api.ncclAllReduce(from, to, call.count, type_, op_, communicator,
                                 stream);
      case Call::kAllGather:
        return api.ncclAllGather(from, to, call.count, type_, communicator,
                                 stream);
      case Call::kReduceScatter:
        return api.ncclReduceScatter(from, to, call.count, type_, op_,
                                     communicator, stream);
      case Call::kBroadcast:
        return api.ncclBroadcast(from, to, call.count, type_, call.rank,
                                 communicator, stream);
      case Call::kReduce:
        return api.ncclReduce(from, to, call.count, type_, op_, call.rank,
                              communicator, stream);
      case Call::kSend:
        return api.ncclSend(from, call.count, type_, call.rank, communicator,
                            stream);
      default:
        return api.ncclRecv(to, call.count, type_, call.rank, communicator,
                            stream);
    }
  };
  for (const Call& call : calls_) RETURN_IF_ERROR(issue(call));
  return absl::OkStatus();
}

absl::Status Exchange::Run(std::span<const Kernel> kernels, Pointers bases) {
  for (const auto& [thunk, from, to] : kernels) {
    RETURN_IF_ERROR(thunk.run({{from.In(bases), to.In(bases)}}, nullptr));
  }
  return absl::OkStatus();
}

}  // namespace tarry::runtime::cuda
