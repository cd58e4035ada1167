// What all CUDA kernels share: their entry, and teams of threads that stride
// along an inner loop and combine their parts of a reduction.

#ifndef TARRY_CODEGEN_BACKENDS_CUDA_TEAM_EMITTER_H_
#define TARRY_CODEGEN_BACKENDS_CUDA_TEAM_EMITTER_H_

#include <cstdint>

#include "codegen/backends/cuda/emitter.h"
#include "codegen/kernel/emit/emitter.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace tarry {

class TeamEmitter : public Emitter {
 public:
  TeamEmitter(mlir::ImplicitLocOpBuilder& builder, const Kernel& kernel,
              const CudaSchedule& schedule);

  void EmitFunction(const KernelRequest& request);

 protected:
  static constexpr int64_t kBlock = CudaSchedule::kBlock;
  static constexpr int64_t kWarp = CudaSchedule::kWarp;

  // `size` threads of a block, whose numbers are `stride` apart.
  struct Threads {
    int64_t size, stride;
  };

  virtual void EmitBlock(Value block) = 0;

  // Runs `body` at the point of the kept loops that belongs to this thread's
  // team in `block`.
  void RunTeam(Value block, llvm::function_ref<void()> body);
  // Binds the loops to the first point that team number `position` covers.
  void BindTeam(Value position);
  Value CountTeams();
  // Runs `body` on the vector of lanes that starts at `counter`.
  Values RunLanes(Value counter, llvm::function_ref<Values()> body);
  // Every one of `threads` ends with the same total of their parts.
  Value CombineAcross(Threads threads, Combiner combiner, proto::DType type,
                      Value part);

  Value Div(Value x, int64_t by);
  Value Rem(Value x, int64_t by);
  void Barrier();
  mlir::LLVM::GlobalOp Shared(int64_t bytes);
  Value SharedElement(mlir::LLVM::GlobalOp array, mlir::Type type, Value index);

  Values Iterate(int loop, const Values& carried, LoopBody body) override;
  void RunEpilogue(llvm::function_ref<void()> stores) override;
  int64_t Alignment(ExprId index, proto::DType type) const override;

  const CudaSchedule& schedule_;
  mlir::LLVM::LLVMFuncOp function_;
  // This thread's number in its block and in its team, and whether the team has
  // any work.
  Value thread_, member_, active_;

 private:
  Values FindMember(Value block, mlir::ValueRange buffers,
                    mlir::ValueRange integers, int64_t members);
  Value StepsOf(int loop);
  Value Exchange(Value x, int64_t step);

  Value Complete(const Expr& reduction, Value part) override;
  Value RoundToBf16(Value x) override;
  Value Guard(Value condition) override;
  Value Transcendental(ScalarFunction function, mlir::ValueRange x) override;

  const Threads team_;
  mlir::LLVM::GlobalOp partials_;
  int shared_count_ = 0;
};

}  // namespace tarry

#endif  // TARRY_CODEGEN_BACKENDS_CUDA_TEAM_EMITTER_H_
