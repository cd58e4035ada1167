// RUN: tarry-opt %s --pack-operands="matmul-dtypes=f32" --select-routines="matmul-dtypes=f32" --fuse-epilogues | FileCheck %s

!m = tensor<40x40xf32>
!v = tensor<40xf32>

// CHECK-LABEL: @residual_block
// CHECK-NEXT: %[[R:.*]] = tarry.call "matmul" %arg0, %arg1, %arg2, %arg0 {{.*}}activation = array<i64: 1, 0, 2139095040>
// CHECK-NEXT: return %[[R]]
func.func @residual_block(%x: !m, %w: !m, %b: !v) -> !m {
  %0 = tarry.dot %x, %w : (!m, !m) -> !m
  %1 = tarry.reindex %b {dims = array<i64: 1>} : (!v) -> !m
  %2 = tarry.map add %1, %0 : (!m, !m) -> !m
  %3 = tarry.map add %2, %x : (!m, !m) -> !m
  %4 = tarry.constant {value = 0.0 : f32} : !m
  %5 = tarry.map max %3, %4 : (!m, !m) -> !m
  return %5 : !m
}

// CHECK-LABEL: @sum_is_also_used
// CHECK-NOT: activation
// CHECK: %[[SUM:.*]] = tarry.call "matmul" %arg0, %arg1, %arg2
// CHECK-NOT: activation
// CHECK: tarry.map tanh %[[SUM]]
func.func @sum_is_also_used(%x: !m, %w: !m, %b: !v) -> (!m, !m) {
  %0 = tarry.dot %x, %w : (!m, !m) -> !m
  %1 = tarry.reindex %b {dims = array<i64: 1>} : (!v) -> !m
  %2 = tarry.map add %0, %1 : (!m, !m) -> !m
  %3 = tarry.map tanh %2 : (!m) -> !m
  return %2, %3 : !m, !m
}

// CHECK-LABEL: @column_is_no_bias
// CHECK: tarry.call "matmul" %arg0, %arg1 {
// CHECK: tarry.map add
func.func @column_is_no_bias(%x: !m, %w: !m, %b: !v) -> !m {
  %0 = tarry.dot %x, %w : (!m, !m) -> !m
  %1 = tarry.reindex %b {dims = array<i64: 0>} : (!v) -> !m
  %2 = tarry.map add %0, %1 : (!m, !m) -> !m
  return %2 : !m
}

// CHECK-LABEL: @two_products
// CHECK-NEXT: %[[SECOND:.*]] = tarry.call "matmul" %arg1, %arg0 {
// CHECK-NEXT: %[[R:.*]] = tarry.call "matmul" %arg0, %arg1, %[[SECOND]] {
// CHECK-NEXT: return %[[R]]
func.func @two_products(%x: !m, %w: !m) -> !m {
  %0 = tarry.dot %x, %w : (!m, !m) -> !m
  %1 = tarry.dot %w, %x : (!m, !m) -> !m
  %2 = tarry.map add %0, %1 : (!m, !m) -> !m
  return %2 : !m
}

// CHECK-LABEL: @invariant_weight
// CHECK: tarry.update_slice {{.*}} -> tensor<40x48xf32>
// CHECK: %[[PANELS:.*]] = tarry.reindex {{.*}} -> tensor<3x40x16xf32>
// CHECK: tarry.call "matmul.packed" %arg0, %[[PANELS]] {{.*}}activation = array<i64: 6, 0, 0>
func.func @invariant_weight(%x: !m, %w: !m {tarry.invariant}) -> !m {
  %0 = tarry.dot %x, %w : (!m, !m) -> !m
  %1 = tarry.map tanh %0 : (!m) -> !m
  return %1 : !m
}

// CHECK-LABEL: @few_rows_need_no_copy
// CHECK-NEXT: tarry.call "matmul" %arg0, %arg1 {
func.func @few_rows_need_no_copy(%x: tensor<2x40xf32>, %w: !m {tarry.invariant}) -> tensor<2x40xf32> {
  %0 = tarry.dot %x, %w : (tensor<2x40xf32>, !m) -> tensor<2x40xf32>
  return %0 : tensor<2x40xf32>
}
