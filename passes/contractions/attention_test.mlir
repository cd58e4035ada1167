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
// CHECK-NOT: attention
// CHECK: tarry.call "matmul"
// CHECK: tarry.map exp
// CHECK: tarry.call "matmul"
func.func @odd_depth(%q: !odd, %s: !scale) -> !odd {
  %0 = tarry.attention output %q, %q, %q, %s : (!odd, !odd, !odd, !scale) -> !odd
  return %0 : !odd
}
