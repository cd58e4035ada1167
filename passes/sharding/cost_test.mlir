// RUN: tarry-opt --split-input-file --shard="policy=auto" %s | FileCheck %s
// RUN: tarry-opt --split-input-file --shard="policy=never" %s | FileCheck %s --check-prefix=WHOLE
// RUN: tarry-opt --split-input-file --shard="shared-cores=true" %s | FileCheck %s --check-prefix=SHARED
// RUN: tarry-opt --split-input-file --shard="devices=1" %s | FileCheck %s --check-prefix=WHOLE

// WHOLE-NOT: {{tarry.place |all_reduce|array<i64: 0, 1>}}

// CHECK: Declines a split
// CHECK: func @tiny_0(%arg0: tensor<8x8xf32>
func.func @tiny(%x: tensor<8x8xf32>, %w: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %y = tarry.dot %x, %w : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %y : tensor<8x8xf32>
}

// -----

// CHECK: Splits the work
// CHECK: func @large_0(%arg0: tensor<2048x512xf32>
// SHARED: func @large_0(%arg0: tensor<4096x512xf32>
func.func @large(%x: tensor<4096x512xf32>, %w: tensor<512x512xf32>) -> tensor<4096x512xf32> {
  %y = tarry.dot %x, %w : (tensor<4096x512xf32>, tensor<512x512xf32>) -> tensor<4096x512xf32>
  return %y : tensor<4096x512xf32>
}

// -----

// CHECK: Follows hints
// CHECK: tarry.all_reduce
// SHARED: tarry.all_reduce
func.func @tiny_but_hinted(%x: tensor<8xf32>) -> tensor<f32> {
  %split = tarry.place %x {dim = 0} : (tensor<8xf32>) -> tensor<8xf32>
  %y = tarry.reduce add %split {dims = array<i64: 0>} : (tensor<8xf32>) -> tensor<f32>
  return %y : tensor<f32>
}
