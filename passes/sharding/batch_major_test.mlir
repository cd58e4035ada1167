// RUN: tarry-opt --split-input-file --make-batch-major="devices=2" %s | FileCheck %s

!x = tensor<4x6x8xf32>
!t = tensor<6x4x8xf32>
!rows = tensor<24x8xf32>

// The batch of 4 comes first among the rows, and the transposes cancel.
// CHECK-LABEL: func @positions_first
// CHECK-NOT: tarry.reindex
// CHECK: tarry.reshape %arg0 : (tensor<4x6x8xf32>) -> tensor<24x8xf32>
// CHECK-NOT: tarry.reindex
// CHECK: tarry.reshape {{.*}} -> tensor<4x6x8xf32>
// CHECK-NOT: tarry.reindex
func.func @positions_first(%x: !x, %w: tensor<8x8xf32>, %b: tensor<4x8x8xf32>) -> !x {
  %0 = tarry.reindex %x {dims = array<i64: 1, 0, 2>} : (!x) -> !t
  %1 = tarry.reshape %0 : (!t) -> !rows
  %2 = tarry.dot %1, %w : (!rows, tensor<8x8xf32>) -> !rows
  %3 = tarry.reshape %2 : (!rows) -> !t
  %4 = tarry.reindex %3 {dims = array<i64: 1, 0, 2>} : (!t) -> !x
  %5 = tarry.dot %4, %b : (!x, tensor<4x8x8xf32>) -> !x
  return %5 : !x
}

// -----

!x = tensor<4x6x8xf32>
!t = tensor<6x4x8xf32>
!rows = tensor<24x8xf32>

// The caller sees these rows, so they keep their order.
// CHECK-LABEL: func @returned_rows
// CHECK: tarry.reshape {{.*}} : (tensor<6x4x8xf32>) -> tensor<24x8xf32>
func.func @returned_rows(%x: !x, %w: tensor<8x8xf32>, %b: tensor<4x8x8xf32>) -> (!x, !rows) {
  %0 = tarry.reindex %x {dims = array<i64: 1, 0, 2>} : (!x) -> !t
  %1 = tarry.reshape %0 : (!t) -> !rows
  %2 = tarry.dot %1, %w : (!rows, tensor<8x8xf32>) -> !rows
  %3 = tarry.reshape %2 : (!rows) -> !t
  %4 = tarry.reindex %3 {dims = array<i64: 1, 0, 2>} : (!t) -> !x
  %5 = tarry.dot %4, %b : (!x, tensor<4x8x8xf32>) -> !x
  return %5, %2 : !x, !rows
}
