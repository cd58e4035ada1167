#include "frontend/library/test_util.h"

#include <utility>

#include "frontend/record/types.h"
#include "gtest/gtest.h"
#include "support/math.h"

namespace tarry::frontend::test {
namespace {

template <typename T>
int32_t Count(const std::vector<T>& items) {
  return static_cast<int32_t>(items.size());
}

}  // namespace

Outcome::Outcome(tarry_status* status) {
  if (status == nullptr) return;
  code = tarry_status_code(status);
  message = tarry_status_message(status);
  completed_steps = tarry_status_completed_steps(status);
  tarry_status_free(status);
}

std::ostream& operator<<(std::ostream& out, const Outcome& outcome) {
  return out << outcome.code << ": " << outcome.message;
}

void ExpectOk(tarry_status* status) {
  const Outcome outcome(status);
  EXPECT_EQ(outcome.code, 0) << outcome;
}

tarry_view Tensor::view() const {
  return {storage.get(), dtype,          Count(sizes),
          sizes.data(),  strides.data(), offset};
}

int64_t Tensor::count() const { return Product(sizes); }

int64_t Width(tarry_dtype dtype) { return BytesOf(static_cast<DType>(dtype)); }

Tensor Empty(const Longs& sizes, tarry_dtype dtype) {
  Longs strides(sizes.size(), 1);
  for (size_t d = sizes.size(); d > 1; --d) {
    strides[d - 2] = strides[d - 1] * sizes[d - 1];
  }
  return {{tarry_storage_create(Product(sizes) * Width(dtype)),
           tarry_storage_release},
          dtype,
          sizes,
          strides};
}

Tensor Strided(Tensor base, Longs sizes, Longs strides, int64_t offset) {
  return {std::move(base.storage), base.dtype, std::move(sizes),
          std::move(strides), offset};
}

Tensor Upload(const Longs& values) {
  Tensor tensor = Empty({std::ssize(values)});
  const tarry_view view = tensor.view();
  ExpectOk(tarry_write(&view, values.data()));
  return tensor;
}

Longs Download(const Tensor& tensor) {
  Longs values(tensor.count(), -1);
  const tarry_view view = tensor.view();
  ExpectOk(tarry_read(&view, values.data()));
  return values;
}

Outcome TryDownload(const Tensor& tensor) {
  Longs values(tensor.count());
  const tarry_view view = tensor.view();
  return Outcome(tarry_read(&view, values.data()));
}

tarry_attribute Text(const char* name, const char* text) {
  return {.name = name, .kind = TARRY_ATTRIBUTE_TEXT, .text = text};
}

tarry_attribute Integers(const char* name, const Longs& values) {
  return {.name = name,
          .kind = TARRY_ATTRIBUTE_INTEGERS,
          .count = Count(values),
          .integers = values.data()};
}

tarry_status* Call(const std::vector<Tensor>& inputs,
                   const std::vector<tarry_scalar>& scalars,
                   const std::vector<TestStep>& steps, const Tensor& output) {
  std::vector<tarry_type> types;
  std::vector<tarry_view> views;
  for (const Tensor& input : inputs) {
    types.push_back({input.dtype, Count(input.sizes), input.sizes.data()});
    views.push_back(input.view());
  }
  const std::vector<tarry_dtype> dtypes(scalars.size(), output.dtype);
  std::vector<tarry_step> plain;
  plain.reserve(steps.size());
  for (const TestStep& step : steps) {
    plain.push_back({step.primitive,
                     {step.dtype, Count(step.sizes), step.sizes.data()},
                     Count(step.operands),
                     step.operands.data(),
                     Count(step.attributes),
                     step.attributes.data()});
  }
  const int32_t last = Count(inputs) + Count(scalars) + Count(steps) - 1;
  const tarry_definition definition = {
      "test",        Count(types), types.data(), Count(dtypes),
      dtypes.data(), Count(plain), plain.data(), 1,
      &last};
  tarry_function* function = nullptr;
  tarry_status* status = tarry_function_create(&definition, &function);
  if (status != nullptr) return status;
  const tarry_view result = output.view();
  status = tarry_record(function, views.data(), scalars.data(), &result);
  tarry_function_release(function);
  return status;
}

void Copy(const Tensor& from, const Tensor& to) {
  ExpectOk(Call({from}, {}, {}, to));
}

void MapInto(const char* function, const Tensor& a, const Tensor& b,
             const Tensor& output) {
  ExpectOk(
      Call({a, b}, {},
           {{"map", a.dtype, a.sizes, {0, 1}, {Text("function", function)}}},
           output));
}

void AddScalarInto(const Tensor& a, tarry_scalar scalar, const Tensor& output) {
  ExpectOk(Call({a}, {scalar},
                {{"reindex", a.dtype, a.sizes, {1}, {Integers("dims", {})}},
                 {"map", a.dtype, a.sizes, {0, 2}, {Text("function", "add")}}},
                output));
}

Tensor Plus(const Tensor& a, int64_t scalar) {
  Tensor sum = Empty(a.sizes);
  AddScalarInto(a, {.integer = scalar}, sum);
  return sum;
}

Tensor Checked(const Tensor& a, int64_t limit) {
  Tensor result = Empty(a.sizes);
  ExpectOk(Call({a}, {{.integer = limit}},
                {{"reindex", TARRY_I64, a.sizes, {1}, {Integers("dims", {})}},
                 {"map", TARRY_BOOL, a.sizes, {0, 2}, {Text("function", "lt")}},
                 {"check",
                  TARRY_I64,
                  a.sizes,
                  {0, 3},
                  {Text("message", "bad index {}")}}},
                result));
  return result;
}

tarry_metrics Metrics() {
  tarry_metrics metrics = {};
  ExpectOk(tarry_get_metrics(&metrics));
  return metrics;
}

std::string Explain() {
  std::string text(tarry_explain(nullptr, 0), ' ');
  tarry_explain(text.data(), std::ssize(text) + 1);
  return text;
}

}  // namespace tarry::frontend::test
