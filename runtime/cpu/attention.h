// Attention a tile at a time, so that the scores never leave the cache.

#ifndef TARRY_RUNTIME_CPU_ATTENTION_H_
#define TARRY_RUNTIME_CPU_ATTENTION_H_

#include "runtime/cpu/thread_pool.h"
#include "runtime/device.h"
#include "runtime/executable.pb.h"

namespace tarry::runtime::cpu {

Routine PrepareAttention(ThreadPool& pool, const proto::Attention& call);

}  // namespace tarry::runtime::cpu

#endif  // TARRY_RUNTIME_CPU_ATTENTION_H_
