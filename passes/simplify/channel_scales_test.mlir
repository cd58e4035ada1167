// RUN: tarry-opt %s --fold-channel-scales | FileCheck %s

// CHECK-LABEL: @batch_norm
// CHECK-DAG: %[[W:.*]] = tarry.map mul {{.*}} -> tensor<4x3xf32>
// CHECK-DAG: %[[P:.*]] = tarry.dot %arg0, %[[W]]
// CHECK: %[[R:.*]] = tarry.map add {{.*}}%[[P]]
// CHECK-NEXT: return %[[R]]
func.func @batch_norm(%x: tensor<2x4xf32>, %w: tensor<4x3xf32> {tarry.invariant}, %mean: tensor<3xf32> {tarry.invariant}, %gain: tensor<3xf32> {tarry.invariant}) -> tensor<2x3xf32> {
  %p = tarry.dot %x, %w : (tensor<2x4xf32>, tensor<4x3xf32>) -> tensor<2x3xf32>
  %m = tarry.reindex %mean {dims = array<i64: 1>} : (tensor<3xf32>) -> tensor<2x3xf32>
  %g = tarry.reindex %gain {dims = array<i64: 1>} : (tensor<3xf32>) -> tensor<2x3xf32>
  %c = tarry.map sub %p, %m : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  %y = tarry.map mul %g, %c : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}

// CHECK-LABEL: @scales_of_rows
// CHECK: tarry.dot %arg0, %arg1
func.func @scales_of_rows(%x: tensor<3x4xf32>, %w: tensor<4x3xf32> {tarry.invariant}, %gain: tensor<3xf32> {tarry.invariant}) -> tensor<3x3xf32> {
  %p = tarry.dot %x, %w : (tensor<3x4xf32>, tensor<4x3xf32>) -> tensor<3x3xf32>
  %g = tarry.reindex %gain {dims = array<i64: 0>} : (tensor<3xf32>) -> tensor<3x3xf32>
  %y = tarry.map mul %p, %g : (tensor<3x3xf32>, tensor<3x3xf32>) -> tensor<3x3xf32>
  return %y : tensor<3x3xf32>
}

// CHECK-LABEL: @trained_weight
// CHECK: tarry.dot %arg0, %arg1
func.func @trained_weight(%x: tensor<2x4xf32>, %w: tensor<4x3xf32>, %gain: tensor<3xf32> {tarry.invariant}) -> tensor<2x3xf32> {
  %p = tarry.dot %x, %w : (tensor<2x4xf32>, tensor<4x3xf32>) -> tensor<2x3xf32>
  %g = tarry.reindex %gain {dims = array<i64: 1>} : (tensor<3xf32>) -> tensor<2x3xf32>
  %y = tarry.map mul %p, %g : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return %y : tensor<2x3xf32>
}
