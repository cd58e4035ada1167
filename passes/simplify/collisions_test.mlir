// RUN: tarry-opt %s --resolve-collisions | FileCheck %s

!x = tensor<9x4xf32>
!u = tensor<6x4xf32>
!at = tensor<6x4xi64>

// One number is enough for each row.
// CHECK-LABEL: @rows
// CHECK: %[[LAST:.*]] = tarry.scatter max {{.*}} -> tensor<9x1xi64>
// CHECK: tarry.gather %[[LAST]]
// CHECK: %[[UPDATE:.*]] = tarry.gather %arg1
// CHECK: tarry.scatter replace %arg0, %[[UPDATE]]
func.func @rows(%x: !x, %u: !u, %rows: tensor<6xi64>) -> !x {
  %at = tarry.reindex %rows {dims = array<i64: 0>} : (tensor<6xi64>) -> !at
  %0 = tarry.scatter replace %x, %u, %at {dims = array<i64: -1, 1>} : (!x, !u, !at) -> !x
  return %0 : !x
}

// CHECK-LABEL: @equal_updates
// CHECK-NOT: tarry.scatter max
func.func @equal_updates(%x: !x, %row: tensor<4xf32>, %at: !at) -> !x {
  %u = tarry.reindex %row {dims = array<i64: 1>} : (tensor<4xf32>) -> !u
  %0 = tarry.scatter replace %x, %u, %at {dims = array<i64: -1, 1>} : (!x, !u, !at) -> !x
  return %0 : !x
}
