// Reading and writing storages through views, on the tape.

#ifndef TARRY_FRONTEND_RECORD_VIEW_H_
#define TARRY_FRONTEND_RECORD_VIEW_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "frontend/api/api.h"
#include "frontend/record/function.h"
#include "frontend/record/strided_layout.h"
#include "frontend/record/tape.h"
#include "frontend/record/types.h"

namespace tarry::frontend {

// Points into the `tarry_view` that it is made from, which must have passed
// `CheckView`.
struct View : StridedLayout {
  explicit View(const tarry_view& view);

  Type type() const { return {dtype, ToSizes(sizes)}; }
  bool empty() const { return Product(sizes) == 0; }
  // The byte after the last one that a view which is not empty reaches.
  int64_t EndByte() const;

  Storage& storage;
  DType dtype;
};

enum class Access : uint8_t { kRead, kWrite };

absl::Status CheckView(const tarry_view& view, Access access);

ValuePtr Read(Tape& tape, const View& view);
void Write(Tape& tape, const View& view, ValuePtr value);
void Resize(Tape& tape, Storage& storage, int64_t bytes);

// As `tarry_record`. Records nothing if a view is invalid.
absl::Status Record(Tape& tape, const FunctionPtr& function,
                    const tarry_view* inputs, const tarry_scalar* scalars,
                    const tarry_view* outputs, std::string source_line);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_RECORD_VIEW_H_
