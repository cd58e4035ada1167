// RUN: tarry-opt %s --assign-layouts | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: tarry-opt %s --assign-layouts=gpu | FileCheck %s --check-prefixes=CHECK,GPU

// CHECK-LABEL: @filter_orders
// CHECK-NEXT: %[[X:.*]] = tarry.reindex %arg0 {dims = array<i64: 0, 3, 1, 2>}
// CPU-NEXT: tarry.convolution output %[[X]], %arg1 {{.*}} filter_dims = array<i64: 3, 2, 0, 1>, {{.*}} input_dims = array<i64: 0, 3, 1, 2>, output_dims = array<i64: 0, 3, 1, 2>
// GPU-NEXT: %[[W:.*]] = tarry.reindex %arg1 {dims = array<i64: 1, 2, 3, 0>}
// GPU-NEXT: tarry.convolution output %[[X]], %[[W]] {{.*}} filter_dims = array<i64: 0, 3, 1, 2>
// CHECK-NEXT: tarry.reindex {{.*}} {dims = array<i64: 0, 2, 3, 1>}
func.func @filter_orders(%x: tensor<2x4x6x6xf32>, %stored: tensor<3x3x4x4xf32>) -> tensor<2x4x6x6xf32> {
  %w = tarry.reindex %stored {dims = array<i64: 2, 3, 1, 0>} : (tensor<3x3x4x4xf32>) -> tensor<4x4x3x3xf32>
  %0 = tarry.convolution output %x, %w {strides = array<i64: 1, 1>, padding = array<i64: 1, 1>, dilations = array<i64: 1, 1>, groups = 1, input_dims = array<i64: 0, 1, 2, 3>, filter_dims = array<i64: 0, 1, 2, 3>, output_dims = array<i64: 0, 1, 2, 3>} : (tensor<2x4x6x6xf32>, tensor<4x4x3x3xf32>) -> tensor<2x4x6x6xf32>
  return %0 : tensor<2x4x6x6xf32>
}

// Normalisation, a residual and pooling, with no transpose between them.
// CHECK-LABEL: @block
// CHECK: tarry.convolution output
// CHECK-NOT: tarry.reindex {{.*}} -> tensor<2x4x6x6xf32>
// CHECK: tarry.reduce add {{.*}} {dims = array<i64: 0, 1, 2>}
// CHECK-NOT: tarry.reindex {{.*}} -> tensor<2x4x6x6xf32>
// CHECK: %[[WINDOWS:.*]] = tarry.gather {{.*}} {dims = array<i64: 0, -1, -1, 5>} {{.*}} -> tensor<2x3x3x2x2x4xf32>
// CHECK-NEXT: %[[POOLED:.*]] = tarry.reduce max %[[WINDOWS]] {dims = array<i64: 3, 4>}
// CHECK-NEXT: tarry.convolution output %[[POOLED]],
func.func @block(%x: tensor<2x4x6x6xf32>, %w: tensor<4x4x3x3xf32>) -> tensor<2x4x3x3xf32> {
  %0 = tarry.convolution output %x, %w {strides = array<i64: 1, 1>, padding = array<i64: 1, 1>, dilations = array<i64: 1, 1>, groups = 1, input_dims = array<i64: 0, 1, 2, 3>, filter_dims = array<i64: 0, 1, 2, 3>, output_dims = array<i64: 0, 1, 2, 3>} : (tensor<2x4x6x6xf32>, tensor<4x4x3x3xf32>) -> tensor<2x4x6x6xf32>
  %1 = tarry.reduce add %0 {dims = array<i64: 0, 2, 3>} : (tensor<2x4x6x6xf32>) -> tensor<4xf32>
  %2 = tarry.reindex %1 {dims = array<i64: 1>} : (tensor<4xf32>) -> tensor<2x4x6x6xf32>
  %3 = tarry.map sub %0, %2 : (tensor<2x4x6x6xf32>, tensor<2x4x6x6xf32>) -> tensor<2x4x6x6xf32>
  %4 = tarry.map add %x, %3 : (tensor<2x4x6x6xf32>, tensor<2x4x6x6xf32>) -> tensor<2x4x6x6xf32>
  %row = tarry.iota {start = 0, strides = array<i64: 0, 0, 2, 0, 1, 0>} : tensor<2x4x3x3x2x2xi64>
  %column = tarry.iota {start = 0, strides = array<i64: 0, 0, 0, 2, 0, 1>} : tensor<2x4x3x3x2x2xi64>
  %5 = tarry.gather %4, %row, %column {dims = array<i64: 0, 1, -1, -1>} : (tensor<2x4x6x6xf32>, tensor<2x4x3x3x2x2xi64>, tensor<2x4x3x3x2x2xi64>) -> tensor<2x4x3x3x2x2xf32>
  %6 = tarry.reduce max %5 {dims = array<i64: 4, 5>} : (tensor<2x4x3x3x2x2xf32>) -> tensor<2x4x3x3xf32>
  %7 = tarry.convolution output %6, %w {strides = array<i64: 1, 1>, padding = array<i64: 1, 1>, dilations = array<i64: 1, 1>, groups = 1, input_dims = array<i64: 0, 1, 2, 3>, filter_dims = array<i64: 0, 1, 2, 3>, output_dims = array<i64: 0, 1, 2, 3>} : (tensor<2x4x3x3xf32>, tensor<4x4x3x3xf32>) -> tensor<2x4x3x3xf32>
  return %7 : tensor<2x4x3x3xf32>
}

// Devices may choose different layouts, so a collective sees logical order.
// CHECK-LABEL: @reshapes_and_collectives
// CHECK: %[[Y:.*]] = tarry.convolution
// CHECK: tarry.reshape %[[Y]] : (tensor<2x6x6x4xf32>) -> tensor<2x36x4xf32>
// CHECK: tarry.reshape {{.*}} : (tensor<2x4x6x6xf32>) -> tensor<2x144xf32>
// CHECK: tarry.all_reduce add {{.*}} : (tensor<2x4x6x6xf32>)
func.func @reshapes_and_collectives(%x: tensor<2x4x6x6xf32>, %w: tensor<4x4x3x3xf32>) -> (tensor<2x4x36xf32>, tensor<2x144xf32>, tensor<2x4x6x6xf32>) {
  %0 = tarry.convolution output %x, %w {strides = array<i64: 1, 1>, padding = array<i64: 1, 1>, dilations = array<i64: 1, 1>, groups = 1, input_dims = array<i64: 0, 1, 2, 3>, filter_dims = array<i64: 0, 1, 2, 3>, output_dims = array<i64: 0, 1, 2, 3>} : (tensor<2x4x6x6xf32>, tensor<4x4x3x3xf32>) -> tensor<2x4x6x6xf32>
  %1 = tarry.reshape %0 : (tensor<2x4x6x6xf32>) -> tensor<2x4x36xf32>
  %2 = tarry.reshape %0 : (tensor<2x4x6x6xf32>) -> tensor<2x144xf32>
  %3 = tarry.all_reduce add %0 : (tensor<2x4x6x6xf32>) -> tensor<2x4x6x6xf32>
  return %1, %2, %3 : tensor<2x4x36xf32>, tensor<2x144xf32>, tensor<2x4x6x6xf32>
}

// CHECK-LABEL: @transposes_cancel
// CHECK-NEXT: %[[E:.*]] = tarry.map exp %arg0
// CHECK-NEXT: return %[[E]]
func.func @transposes_cancel(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = tarry.reindex %x {dims = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = tarry.map exp %0 : (tensor<3x2xf32>) -> tensor<3x2xf32>
  %2 = tarry.reindex %1 {dims = array<i64: 1, 0>} : (tensor<3x2xf32>) -> tensor<2x3xf32>
  return %2 : tensor<2x3xf32>
}

// CHECK-LABEL: @row_major_wins_a_tie
// CHECK-NEXT: %[[T:.*]] = tarry.reindex %arg0
// CHECK-NEXT: %[[SUM:.*]] = tarry.map add %[[T]], %arg1
// CHECK-NEXT: return %[[SUM]]
func.func @row_major_wins_a_tie(%x: tensor<2x3xf32>, %y: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %0 = tarry.reindex %x {dims = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %1 = tarry.map add %0, %y : (tensor<3x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  return %1 : tensor<3x2xf32>
}

// Attention's keys are copied row by row, and the library transposes them.
// CHECK-LABEL: @heads
// CHECK-NEXT: tarry.reindex %arg1 {dims = array<i64: 0, 2, 1, 3>}
// CHECK-NEXT: tarry.reshape {{.*}} -> tensor<6x7x5xf32>
// CHECK-NEXT: tarry.reindex {{.*}} {dims = array<i64: 0, 2, 1>}
// CHECK-NEXT: tarry.dot
func.func @heads(%q: tensor<6x7x5xf32>, %k: tensor<2x7x3x5xf32>) -> tensor<6x7x7xf32> {
  %0 = tarry.reindex %k {dims = array<i64: 0, 3, 1, 2>} : (tensor<2x7x3x5xf32>) -> tensor<2x3x5x7xf32>
  %1 = tarry.reshape %0 : (tensor<2x3x5x7xf32>) -> tensor<6x5x7xf32>
  %2 = tarry.dot %q, %1 : (tensor<6x7x5xf32>, tensor<6x5x7xf32>) -> tensor<6x7x7xf32>
  return %2 : tensor<6x7x7xf32>
}
