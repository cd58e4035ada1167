// The capture of a stream's work into a graph, and what it forbids meanwhile.

#ifndef TARRY_TESTS_SIMGPU_CAPTURE_H_
#define TARRY_TESTS_SIMGPU_CAPTURE_H_

#include <source_location>
#include <string_view>
#include <vector>

#include "cuda.h"
#include "tests/simgpu/device.h"
#include "tests/simgpu/journal.h"

namespace tarry::simgpu {

CUresult BeginCapture(const Stream& stream, CUstreamCaptureMode mode);
CUresult EndCapture(const Stream& stream, std::vector<Work>& captured);

// Whether the stream is in a capture that can only fail, and so takes no work.
bool IsSpoiled(const Stream& stream);

// Enqueues or captures `work`, and notes that in the journal.
void Issue(Stream& stream, Work work, std::string_view what,
           std::initializer_list<Fact> facts = {});

// Each of these spoils the captures that forbid its caller, and says so.

// For a call that allocates, frees or waits.
CUresult CheckSafeCall(
    std::source_location where = std::source_location::current());
// For one that cannot become part of a graph, or must not.
CUresult CheckNotCaptured(
    const Stream& stream,
    std::source_location where = std::source_location::current());
// For one that waits for a whole device: no mode allows it, on any thread.
CUresult CheckNoneCaptured(
    const Device& device,
    std::source_location where = std::source_location::current());

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_CAPTURE_H_
