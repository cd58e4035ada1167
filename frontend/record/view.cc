#include "frontend/record/view.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "frontend/record/movement.h"
#include "frontend/record/placement.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::frontend {
namespace {

absl::Status InvalidView(const View& view, std::string_view reason) {
  return absl::InvalidArgumentError(
      absl::StrCat("a view of ", ToString(view.type()), " with strides [",
                   absl::StrJoin(view.strides, ", "), "] and offset ",
                   view.offset, " ", reason));
}

bool Matches(const View& view, const Type& type) {
  return view.dtype == type.dtype && std::ranges::equal(view.sizes, type.sizes);
}

bool CoversStorage(const View& view) {
  return Product(view.sizes) * BytesOf(view.dtype) == view.storage.bytes &&
         view.IsDense();
}

// All of a storage, as elements of `dtype`.
ValuePtr ContentAs(Tape& tape, const Storage& storage, DType dtype) {
  const int64_t count = CeilDiv(storage.bytes, BytesOf(dtype));
  const ValuePtr& content = storage.content.get();
  if (!content) return Zeros(tape, {dtype, {count}});
  if (content->type.dtype == dtype && Product(content->type.sizes) == count) {
    return content;
  }
  return Reinterpret(tape, content, dtype, count);
}

absl::Status CheckViews(const Function& function, const tarry_view* views,
                        std::span<const Type> types, Access access) {
  for (size_t i = 0; i < types.size(); ++i) {
    absl::Status status = CheckView(views[i], access);
    if (status.ok() && !Matches(View(views[i]), types[i])) {
      status = InvalidView(View(views[i]),
                           absl::StrCat("is not ", ToString(types[i])));
    }
    if (!status.ok()) {
      return absl::InvalidArgumentError(absl::StrCat(
          function.name, access == Access::kRead ? ", input " : ", output ", i,
          ": ", status.message()));
    }
  }
  return absl::OkStatus();
}

void Replace(Tape& tape, Storage& storage, ValuePtr content) {
  InheritHint(storage, *content);
  tape.Assign(storage, std::move(content));
}

// Lets a copy of one whole storage to another share its content, in whatever
// type and order that has.
bool TryToShare(Tape& tape, const View& from, const View& to) {
  if (!from.storage.content || !std::ranges::equal(from.strides, to.strides) ||
      !CoversStorage(from) || !CoversStorage(to)) {
    return false;
  }
  // A pending value can still be reshaped for free, so it is not shared if the
  // copy has another shape.
  const Hold& content = from.storage.content;
  if (content->pending() && content->type.dtype == to.dtype &&
      to.IsContiguous() && !Matches(to, content->type)) {
    return false;
  }
  Replace(tape, to.storage, content.get());
  return true;
}

}  // namespace

View::View(const tarry_view& view)
    : StridedLayout{Ints(view.sizes, view.rank), Ints(view.strides, view.rank),
                    view.offset},
      storage(*reinterpret_cast<Storage*>(view.storage)),
      dtype(static_cast<DType>(view.dtype)) {}

int64_t View::EndByte() const {
  return Bounds().value_or(std::pair(0, 0)).second * BytesOf(dtype);
}

absl::Status CheckView(const tarry_view& source, Access access) {
  RETURN_IF_ERROR(CheckType({source.dtype, source.rank, source.sizes}));
  if (source.storage == nullptr) {
    return absl::InvalidArgumentError("a view has no storage");
  }
  const View view(source);
  if (view.empty()) return absl::OkStatus();
  const auto bounds = view.Bounds();
  int64_t end_byte = 0;
  if (!bounds || bounds->first < 0 ||
      __builtin_mul_overflow(bounds->second, BytesOf(view.dtype), &end_byte) ||
      end_byte > view.storage.bytes) {
    return InvalidView(view, absl::StrCat("is out of bounds for a storage of ",
                                          view.storage.bytes, " bytes"));
  }
  for (size_t d = 0; access == Access::kWrite && d < view.sizes.size(); ++d) {
    if (view.strides[d] == 0 && view.sizes[d] > 1) {
      return InvalidView(view, "overlaps itself, so it cannot be written");
    }
  }
  return absl::OkStatus();
}

ValuePtr Read(Tape& tape, const View& view) {
  const Hold& content = view.storage.content;
  if (content && Matches(view, content->type) && view.IsContiguous()) {
    return content.get();
  }
  if (!content || view.empty()) return Zeros(tape, view.type());
  ValuePtr base = ContentAs(tape, view.storage, view.dtype);
  // Raw bytes, as from a file, take on the type of their first use.
  if (content->type.dtype == proto::U8 && BytesOf(view.dtype) > 1) {
    tape.Assign(view.storage, base);
  }
  return Extract(tape, std::move(base), view);
}

void Write(Tape& tape, const View& view, ValuePtr value) {
  if (view.empty()) return;
  Storage& storage = view.storage;
  if (CoversStorage(view)) {
    Replace(tape, storage, ToPhysicalOrder(tape, std::move(value), view));
    return;
  }
  // As booleans, the storage's other bytes would not survive.
  if (view.dtype == proto::BOOL && storage.content &&
      storage.content->type.dtype != proto::BOOL) {
    value = Convert(tape, std::move(value), proto::U8);
  }
  ValuePtr base = ContentAs(tape, storage, value->type.dtype);
  Replace(tape, storage, Insert(tape, std::move(base), view, std::move(value)));
}

void Resize(Tape& tape, Storage& storage, int64_t bytes) {
  storage.bytes = bytes;
  if (!storage.content || BytesOf(storage.content->type) <= bytes) return;
  if (bytes == 0) {
    storage.content = Hold();
    return;
  }
  const DType dtype = storage.content->type.dtype;
  tape.Assign(storage,
              ContentAs(tape, storage,
                        bytes % BytesOf(dtype) == 0 ? dtype : proto::U8));
}

absl::Status Record(Tape& tape, const FunctionPtr& function,
                    const tarry_view* inputs, const tarry_scalar* scalars,
                    const tarry_view* outputs, std::string source_line) {
  const Function& f = *function;
  RETURN_IF_ERROR(CheckViews(f, inputs, f.inputs, Access::kRead));
  RETURN_IF_ERROR(CheckViews(f, outputs, f.output_types, Access::kWrite));
  if (f.outputs.size() == 1 && f.Forwards(0) &&
      TryToShare(tape, View(inputs[f.outputs[0]]), View(outputs[0]))) {
    return absl::OkStatus();
  }

  absl::InlinedVector<ValuePtr, 4> operands(f.inputs.size()),
      results(f.outputs.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    if (f.used[i]) operands[i] = Read(tape, View(inputs[i]));
  }
  bool computes = false;
  for (size_t i = 0; i < results.size(); ++i) {
    if (f.Forwards(i)) results[i] = operands[f.outputs[i]];
    computes = computes || !f.Forwards(i);
  }
  if (computes) {
    const auto computed =
        tape.Append(function, operands, {scalars, f.scalars.size()},
                    std::move(source_line));
    for (size_t i = 0; i < results.size(); ++i) {
      if (computed[i]) results[i] = computed[i];
    }
    if (f.hint) {
      results[0]->placement = f.hint;
      results[0]->is_hinted = true;
    }
  }
  for (size_t i = 0; i < results.size(); ++i) {
    Write(tape, View(outputs[i]), std::move(results[i]));
  }
  return absl::OkStatus();
}

}  // namespace tarry::frontend
