// RUN: tarry-opt %s --expand-attention=gpu --select-routines=gpu | FileCheck %s

!x = tensor<2x5x3x16xf32>
!rows = tensor<2x3x5xf32>
!scale = tensor<f32>

// The key is read where it lies, and one kernel gives both results.
// CHECK-LABEL: @in_place
// CHECK-NEXT: %[[R:.*]]:2 = tarry.call "attention" %arg0, %arg1, %arg0, %arg2
// CHECK-SAME: views = [array<i64: 0, 2, 5, 3, 16, 240, 48, 16, 1>, array<i64: 48, 2, 5, 3, 16, 480, 96, 16, 1>,
// CHECK-NEXT: return %[[R]]#0, %[[R]]#1
func.func @in_place(%q: !x, %both: tensor<2x5x6x16xf32>, %s: !scale) -> (!x, !rows) {
  %k = tarry.slice %both {offsets = array<i64: 0, 0, 3, 0>, strides = array<i64: 1, 1, 1, 1>,
                          shifted_dims = array<i64>} : (tensor<2x5x6x16xf32>) -> !x
  %0 = tarry.attention output %q, %k, %q, %s {causal} : (!x, !x, !x, !scale) -> !x
  %1 = tarry.attention logsumexp %q, %k, %q, %s {causal} : (!x, !x, !x, !scale) -> !rows
  return %0, %1 : !x, !rows
}

// CHECK-LABEL: @misaligned
// CHECK-NEXT: %[[K:.*]] = tarry.slice
// CHECK-NEXT: tarry.call "attention" %arg0, %[[K]], %arg0
func.func @misaligned(%q: !x, %wide: tensor<2x5x3x20xf32>, %s: !scale) -> !x {
  %k = tarry.slice %wide {offsets = array<i64: 0, 0, 0, 1>, strides = array<i64: 1, 1, 1, 1>,
                          shifted_dims = array<i64>} : (tensor<2x5x3x20xf32>) -> !x
  %0 = tarry.attention output %q, %k, %q, %s : (!x, !x, !x, !scale) -> !x
  return %0 : !x
}

!odd = tensor<2x5x3x7xf32>

// CHECK-LABEL: @odd_depth
// CHECK: %[[Q:.*]] = tarry.update_slice {{.*}} -> tensor<2x5x3x8xf32>
// CHECK-NEXT: %[[R:.*]]:2 = tarry.call "attention" %[[Q]], %[[Q]], %[[Q]], %arg1
// CHECK-NEXT: tarry.slice %[[R]]#0
func.func @odd_depth(%q: !odd, %s: !scale) -> !odd {
  %0 = tarry.attention output %q, %q, %q, %s : (!odd, !odd, !odd, !scale) -> !odd
  return %0 : !odd
}

!deep = tensor<2x5x3x264xf32>

// CHECK-LABEL: @too_deep
// CHECK-NOT: attention
// CHECK: tarry.call "matmul"
// CHECK: tarry.map exp
// CHECK: tarry.call "matmul"
func.func @too_deep(%q: !deep, %s: !scale) -> !deep {
  %0 = tarry.attention output %q, %q, %q, %s : (!deep, !deep, !deep, !scale) -> !deep
  return %0 : !deep
}

!six = tensor<2x5x6x16xf32>

// The call reads the three heads that are each repeated twice.
// CHECK-LABEL: @grouped
// CHECK-NEXT: tarry.call "attention" %arg0, %arg1, %arg1, %arg2
// CHECK-SAME: array<i64: 0, 2, 5, 3, 16, 240, 48, 16, 1>
func.func @grouped(%q: !six, %k: !x, %s: !scale) -> !six {
  %0 = tarry.reindex %k {dims = array<i64: 0, 1, 2, 4>} : (!x) -> tensor<2x5x3x2x16xf32>
  %1 = tarry.reshape %0 : (tensor<2x5x3x2x16xf32>) -> !six
  %2 = tarry.attention output %q, %1, %1, %s : (!six, !six, !six, !scale) -> !six
  return %2 : !six
}

!bias = tensor<2x3x5x5xf32>

// Two layers read one summary, and the mask where it lies.
// CHECK-LABEL: @padding_mask
// CHECK: %[[S:.*]] = tarry.map or {{.*}} -> tensor<2x1x1x1xui8>
// CHECK-NEXT: tarry.call "attention" %arg0, %arg0, %arg0, %arg2, %arg1, %[[S]]
// CHECK-NEXT: tarry.call "attention" {{.*}}, %arg2, %arg1, %[[S]]
func.func @padding_mask(%q: !x, %mask: tensor<2x5xf32>, %s: !scale) -> !x {
  %b = tarry.reindex %mask {dims = array<i64: 0, 3>} : (tensor<2x5xf32>) -> !bias
  %0 = tarry.attention output %q, %q, %q, %s, %b : (!x, !x, !x, !scale, !bias) -> !x
  %1 = tarry.attention output %0, %0, %0, %s, %b : (!x, !x, !x, !scale, !bias) -> !x
  return %1 : !x
}

!one = tensor<1x1x3x16xf32>
!many = tensor<1x1000x3x16xf32>

// CHECK-LABEL: @one_query
// CHECK: tarry.call "attention.in_parts" {{.*}}part_keys = array<i64: 384>
// CHECK-SAME: -> (tensor<3x1x3x16xf32>, tensor<3x3x1xf32>)
func.func @one_query(%q: !one, %k: !many, %s: !scale) -> !one {
  %0 = tarry.attention output %q, %k, %k, %s : (!one, !many, !many, !scale) -> !one
  return %0 : !one
}
