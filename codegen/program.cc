#include "codegen/program.h"

#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "codegen/buffers.h"
#include "codegen/bundles.h"
#include "codegen/cpu/attention.h"
#include "codegen/cuda/attention.h"
#include "codegen/notes.h"
#include "ir/dialect.h"
#include "ir/iteration_space.h"
#include "ir/strided.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "passes/libraries.h"
#include "passes/schedule/schedule.h"
#include "passes/schedule/storage.h"
#include "support/status.h"

namespace tarry {
namespace {

using ::mlir::Operation;
using ::mlir::Value;
using ::mlir::func::FuncOp;

// The dialect and the executable number these alike.
template <auto Ours, auto Theirs>
constexpr bool kSame = static_cast<int>(Ours) == static_cast<int>(Theirs);
static_assert(kSame<Combiner::kAdd, proto::AllReduce::ADD> &&
              kSame<Combiner::kMul, proto::AllReduce::MUL> &&
              kSame<Combiner::kMin, proto::AllReduce::MIN> &&
              kSame<Combiner::kMax, proto::AllReduce::MAX>);
static_assert(kSame<ConvolutionKind::kOutput, proto::Convolution::OUTPUT> &&
              kSame<ConvolutionKind::kInput, proto::Convolution::INPUT> &&
              kSame<ConvolutionKind::kFilter, proto::Convolution::FILTER>);

proto::DType ToDType(mlir::Type element) {
  if (element.isF32()) return proto::F32;
  if (element.isF64()) return proto::F64;
  if (element.isF16()) return proto::F16;
  if (element.isBF16()) return proto::BF16;
  if (element.isInteger(1)) return proto::BOOL;
  if (element.isUnsignedInteger(8)) return proto::U8;
  if (element.isInteger(8)) return proto::I8;
  if (element.isInteger(16)) return proto::I16;
  return element.isInteger(32) ? proto::I32 : proto::I64;
}

bool ComputesNothing(Operation* op) {
  return llvm::all_of(op->getResults(),
                      [](Value result) { return CountOf(result) == 0; });
}

// Anything else that `Fuse` left behind would give wrong numbers silently.
absl::Status CheckFused(FuncOp function) {
  for (Operation& op : function.front()) {
    if (IsView(&op)) continue;
    bool valid =
        llvm::isa<FusionOp, DotOp, BiasedDotOp, ConvolutionOp, FusedAttentionOp,
                  AllReduceOp, AllGatherOp, mlir::func::ReturnOp>(op);
    for (auto [number, input] : llvm::enumerate(op.getOperands())) {
      const bool is_matrix = llvm::isa<DotOp, BiasedDotOp>(op) && number < 2;
      Value operand = is_matrix ? MatrixView(input).base : input;
      while (auto reshape = operand.getDefiningOp<ReshapeOp>()) {
        operand = reshape.getInput();
      }
      valid &= !operand.getDefiningOp<ReindexOp>();
    }
    if (!valid) {
      return absl::InternalError(
          (op.getName().getStringRef() + " or its operand was not fused")
              .str());
    }
  }
  return absl::OkStatus();
}

// The code of every fusion that computes something.
class Fusions {
 public:
  Fusions(FuncOp function, const proto::Target& target, bool generic,
          FusionCode::Adapt adapt) {
    for (FusionOp fusion : function.getOps<FusionOp>()) {
      if (ComputesNothing(fusion)) continue;
      codes_.try_emplace(fusion,
                         FusionCode::Lower(fusion, target, generic, adapt));
    }
  }

  const FusionCode& at(Operation* fusion) const { return codes_.at(fusion); }

  int64_t ScratchBytes(FusionOp fusion) const {
    return ComputesNothing(fusion) ? 0 : at(fusion).scratch_bytes();
  }

  bool MayShare(mlir::OpResult result, Value storage) const {
    Operation* fusion = result.getOwner();
    const FusionCode& code = at(fusion);
    const int number = static_cast<int>(result.getResultNumber());
    const std::optional<int> tied = code.TiedOperand(number);
    // Any other memory would first have to be overwritten by a copy.
    if (tied && StorageOf(fusion->getOperand(*tied)) != storage) return false;
    return llvm::all_of(fusion->getOpOperands(), [&](mlir::OpOperand& operand) {
      const int index = static_cast<int>(operand.getOperandNumber());
      return StorageOf(operand.get()) != storage || index == tied ||
             code.MayOverwrite(index, number);
    });
  }

 private:
  llvm::DenseMap<Operation*, FusionCode> codes_;
};

class StepWriter {
 public:
  StepWriter(const Fusions& fusions, const BufferPlan& buffers, bool gpu,
             absl::FunctionRef<int(KernelSource)> add_kernel)
      : fusions_(fusions),
        buffers_(buffers),
        gpu_(gpu),
        add_kernel_(add_kernel) {}

  proto::Program Write(FuncOp function) && {
    const mlir::ValueRange results =
        function.front().getTerminator()->getOperands();
    llvm::DenseSet<Operation*> committing;
    for (auto [number, result] : llvm::enumerate(results)) {
      const auto donor = DonorOf(function, static_cast<int>(number));
      program_.add_donors(donor.value_or(-1));
      if (donor) committing.insert(StorageOf(result).getDefiningOp());
    }
    program_.set_arena_bytes(buffers_.arena_bytes());

    // Returned arguments are copied while they still have their values.
    CopyResults(results, /*arguments=*/true);
    std::optional<int> first_commit;
    for (Operation& op : function.front().without_terminator()) {
      if (IsView(&op) || ComputesNothing(&op) || IsBundled(&op)) continue;
      const bool commits = committing.contains(&op);
      Join([&](Operation* reduce) { return commits || Reads(&op, reduce); });
      if (commits && !first_commit) first_commit = program_.steps_size();
      const int first_step = program_.steps_size();
      llvm::TypeSwitch<Operation*>(&op)
          .Case([&](FusionOp fusion) { AddFusion(fusion, commits); })
          .Case<DotOp, BiasedDotOp, ConvolutionOp, FusedAttentionOp,
                AllReduceOp, AllGatherOp>([&](auto call) { Add(call); });
      LabelSteps(&op, first_step, program_);
    }
    Join([](Operation*) { return true; });
    CopyResults(results, /*arguments=*/false);
    program_.set_first_commit_step(
        first_commit.value_or(program_.steps_size()));
    return std::move(program_);
  }

 private:
  static bool Reads(Operation* reader, Operation* producer) {
    return llvm::any_of(reader->getOperands(), [&](Value operand) {
      return StorageOf(operand).getDefiningOp() == producer;
    });
  }

  // Ends the overlap of the all-reduces that the next step has to wait for.
  void Join(llvm::function_ref<bool(Operation*)> awaited) {
    llvm::erase_if(under_way_, [&](const auto& entry) {
      const auto [reduce, step] = entry;
      if (!awaited(reduce)) return false;
      program_.mutable_steps(step)->mutable_all_reduce()->set_overlapped_steps(
          program_.steps_size() - step - 1);
      return true;
    });
  }

  // Fills the results that were not computed in their own memory.
  void CopyResults(mlir::ValueRange results, bool arguments) {
    for (int result = 0; result < program_.donors_size(); ++result) {
      const Value value = StorageOf(results[result]);
      if (llvm::isa<mlir::BlockArgument>(value) != arguments) continue;
      if (program_.donors(result) >= 0) continue;
      proto::Address to;
      to.set_space(proto::Address::RESULT);
      to.set_index(result);
      EnsureCopy(value, to);
    }
  }

  void EnsureCopy(Value value, const proto::Address& to) {
    const proto::Address from = buffers_.AddressOf(value);
    if (BytesOf(value) == 0 || SameMemory(from, to)) return;
    proto::Copy& copy = *program_.add_steps()->mutable_copy();
    *copy.mutable_from() = from;
    *copy.mutable_to() = to;
    copy.set_bytes(BytesOf(value));
  }

  bool SameMemory(const proto::Address& from, const proto::Address& to) const {
    if (from.space() == proto::Address::PARAMETER &&
        to.space() == proto::Address::RESULT) {
      return program_.donors(to.index()) == from.index();
    }
    return from.space() == to.space() && from.index() == to.index() &&
           from.offset() == to.offset();
  }

  FusionBuffers BuffersOf(FusionOp fusion, bool commits) const {
    const auto addresses = [&](mlir::ValueRange values) {
      std::vector<proto::Address> all;
      all.reserve(values.size());
      for (Value value : values) all.push_back(buffers_.AddressOf(value));
      return all;
    };
    return {.operands = addresses(fusion.getOperands()),
            .results = addresses(fusion.getResults()),
            .scratch = buffers_.ScratchOf(fusion),
            .commits = commits};
  }

  // With the rest of its bundle, if it leads one.
  void AddFusion(FusionOp fusion, bool commits) {
    std::vector<FusionCode::Member> members;
    for (Operation* op = fusion; op == fusion || IsView(op) || IsBundled(op);
         op = op->getNextNode()) {
      if (IsView(op)) continue;
      members.push_back(
          {fusions_.at(op), BuffersOf(llvm::cast<FusionOp>(op), commits)});
    }
    if (members.size() > 1) {
      return FusionCode::AppendBundle(program_, members, add_kernel_);
    }
    const auto& [code, addresses] = members.front();
    for (auto [number, result] : llvm::enumerate(addresses.results)) {
      if (const auto tied = code.TiedOperand(static_cast<int>(number))) {
        EnsureCopy(fusion.getOperand(*tied), result);
      }
    }
    code.AppendTo(program_, addresses, add_kernel_);
  }

  proto::Operand Matrices(Value value) const {
    const StridedView view = MatrixView(value);
    proto::Operand operand;
    *operand.mutable_address() = buffers_.AddressOf(view.base);
    if (view.strides.size() == 2) {
      operand.add_sizes(1);
      operand.add_strides(CountOf(value));
    }
    operand.mutable_sizes()->Add(ShapeOf(value).begin(), ShapeOf(value).end());
    operand.mutable_strides()->Add(view.strides.begin(), view.strides.end());
    return operand;
  }

  template <typename Dot>
  proto::Matmul& AddMatmul(Dot dot) {
    proto::Matmul& matmul = *program_.add_steps()->mutable_matmul();
    matmul.set_dtype(ToDType(ElementOf(dot.getLhs())));
    matmul.set_wide_result(ElementOf(dot) != ElementOf(dot.getLhs()));
    *matmul.mutable_lhs() = Matrices(dot.getLhs());
    *matmul.mutable_rhs() = Matrices(dot.getRhs());
    *matmul.mutable_result() = Matrices(dot);
    matmul.set_allow_tf32(dot.getAllowTf32());
    matmul.set_tunable(dot->hasAttr(kTunableAttr));
    return matmul;
  }

  void Add(DotOp dot) { AddMatmul(dot); }

  void Add(BiasedDotOp dot) {
    *AddMatmul(dot).mutable_bias() = Permuted(dot.getBias(), 0);
  }

  void Add(FusedAttentionOp op) {
    std::vector<proto::Address> addresses;
    for (const mlir::ValueRange values :
         {mlir::ValueRange(op.getInputs()), {op.getResults()}}) {
      for (Value value : values) addresses.push_back(buffers_.AddressOf(value));
    }
    proto::Step& step = *program_.add_steps();
    if (gpu_) {
      *step.mutable_launch() = LaunchAttention(op, addresses, add_kernel_);
    } else {
      *step.mutable_attention() = CallAttention(op, addresses);
    }
  }

  proto::Operand Permuted(Value value, llvm::ArrayRef<int64_t> dims) const {
    const Shape strides = DenseStrides(ShapeOf(value));
    proto::Operand operand;
    *operand.mutable_address() = buffers_.AddressOf(value);
    for (int64_t dim : dims) {
      operand.add_sizes(ShapeOf(value)[dim]);
      operand.add_strides(strides[dim]);
    }
    return operand;
  }

  void Add(ConvolutionOp op) {
    const ConvolutionTensors tensors = TensorsOf(op);
    proto::Convolution& step = *program_.add_steps()->mutable_convolution();
    step.set_kind(static_cast<proto::Convolution::Kind>(op.getKind()));
    step.set_dtype(ToDType(ElementOf(op)));
    *step.mutable_input() = Permuted(tensors.input, op.getInputDims());
    *step.mutable_filter() = Permuted(tensors.filter, op.getFilterDims());
    *step.mutable_output() = Permuted(tensors.output, op.getOutputDims());
    for (size_t d = 0; d < op.getStrides().size(); ++d) {
      step.add_strides(op.getStrides()[d]);
      step.add_padding(op.getPadding()[d]);
      step.add_dilations(op.getDilations()[d]);
    }
    step.set_groups(op.getGroups());
    step.set_allow_tf32(op.getAllowTf32());
    step.set_tunable(op->hasAttr(kTunableAttr));
  }

  void Add(AllReduceOp op) {
    proto::AllReduce& step = *program_.add_steps()->mutable_all_reduce();
    step.set_combiner(
        static_cast<proto::AllReduce::Combiner>(op.getCombiner()));
    step.set_dtype(ToDType(ElementOf(op.getResult(0))));
    bool overlaps = MayOverlap(op);
    for (auto [input, result] : llvm::zip(op.getInputs(), op.getResults())) {
      if (CountOf(result) == 0) continue;
      proto::AllReduce::Part& part = *step.add_parts();
      *part.mutable_from() = buffers_.AddressOf(input);
      *part.mutable_to() = buffers_.AddressOf(result);
      part.set_count(CountOf(result));
      // Only the memory of a result is safe from reuse until that is read.
      overlaps &= SameMemory(part.from(), part.to()) && !result.use_empty();
    }
    if (overlaps) under_way_.emplace_back(op, program_.steps_size() - 1);
  }

  void Add(AllGatherOp op) {
    proto::AllGather& step = *program_.add_steps()->mutable_all_gather();
    *step.mutable_tensor() =
        ToTensor(op.getType(), {.dim = op.getDim(), .unit = op.getUnit()});
    *step.mutable_from() = buffers_.AddressOf(op.getInput());
    *step.mutable_to() = buffers_.AddressOf(op);
  }

  const Fusions& fusions_;
  const BufferPlan& buffers_;
  const bool gpu_;
  absl::FunctionRef<int(KernelSource)> add_kernel_;
  proto::Program program_;
  // All-reduces, with their steps.
  llvm::SmallVector<std::pair<Operation*, int>> under_way_;
};

}  // namespace

absl::StatusOr<proto::Program> BuildProgram(
    FuncOp function, const proto::Target& target, bool generic,
    FusionCode::Adapt adapt, absl::FunctionRef<int(KernelSource)> add_kernel,
    Trace& trace) {
  RETURN_IF_ERROR(CheckFused(function));
  const Fusions fusions(function, target, generic, adapt);
  const auto may_share = [&](mlir::OpResult result, Value storage) {
    return fusions.MayShare(result, storage);
  };
  const auto scratch_bytes = [&](FusionOp fusion) {
    return fusions.ScratchBytes(fusion);
  };
  Schedule(function, may_share);
  FormBundles(function, [&](FusionOp fusion) {
    return ComputesNothing(fusion) ? nullptr : &fusions.at(fusion);
  });
  RETURN_IF_ERROR(trace.After("schedule", function));

  const BufferOptions options = {.alignment = ArenaAlignment(target),
                                 .may_share = may_share,
                                 .scratch_bytes = scratch_bytes};
  ASSIGN_OR_RETURN(const BufferPlan buffers,
                   BufferPlan::Create(function, options));
  RETURN_IF_ERROR(
      trace.Dump("buffers.txt", [&] { return buffers.Describe(function); }));
  const bool gpu = target.kind() == proto::Target::CUDA;
  return StepWriter(fusions, buffers, gpu, add_kernel).Write(function);
}

proto::Tensor ToTensor(mlir::Type type, Placement placement) {
  const auto shaped = llvm::cast<mlir::RankedTensorType>(type);
  proto::Tensor tensor;
  tensor.set_dtype(ToDType(shaped.getElementType()));
  tensor.mutable_sizes()->Add(shaped.getShape().begin(),
                              shaped.getShape().end());
  tensor.set_split_dim(placement.dim);
  tensor.set_split_unit(placement.unit);
  return tensor;
}

mlir::Type ToElement(proto::DType dtype, mlir::MLIRContext* context) {
  mlir::Builder b(context);
  // In the order of `proto::DType`.
  const std::array<mlir::Type, proto::DType_ARRAYSIZE> elements = {
      b.getI1Type(),  b.getIntegerType(8, /*isSigned=*/false),
      b.getI8Type(),  b.getI16Type(),
      b.getI32Type(), b.getI64Type(),
      b.getF16Type(), b.getBF16Type(),
      b.getF32Type(), b.getF64Type()};
  return elements[dtype];
}

}  // namespace tarry
