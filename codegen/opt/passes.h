// The passes of passes/pipeline.h as flags of `tarry-opt`.

#ifndef TARRY_CODEGEN_OPT_PASSES_H_
#define TARRY_CODEGEN_OPT_PASSES_H_

namespace tarry {

// Also registers `--shard`, `--schedule` and `--pipeline`.
void RegisterPasses();

}  // namespace tarry

#endif  // TARRY_CODEGEN_OPT_PASSES_H_
