// RUN: tarry-opt --shard="policy=never atomics" %s | FileCheck %s

// Each device would add in an order of its own, so the first does it for all.
// CHECK-LABEL: func @whole_0
// CHECK: %[[SUMS:[a-z0-9]+]] = tarry.scatter add
// CHECK: tarry.all_reduce add %[[SUMS]]
// CHECK-LABEL: func @whole_1
// CHECK-NOT: tarry.scatter
// CHECK: tarry.all_reduce add
func.func @whole(%x: tensor<4xf32>, %update: tensor<6xf32>, %at: tensor<6xi64>) -> tensor<4xf32> {
  %y = tarry.scatter add %x, %update, %at {dims = array<i64: -1>} : (tensor<4xf32>, tensor<6xf32>, tensor<6xi64>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
