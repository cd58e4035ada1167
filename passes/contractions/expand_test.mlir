// RUN: tarry-opt %s --expand-contractions="matmul-dtypes=f32 convolution-dtypes=f32" | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: tarry-opt %s --expand-contractions="optimize=false matmul-dtypes=f32" | FileCheck %s --check-prefixes=CHECK,GPU

// CHECK-LABEL: @large
// CHECK-NEXT: tarry.dot %arg0, %arg1
func.func @large(%a: tensor<8x16xf32>, %b: tensor<16x9xf32>) -> tensor<8x9xf32> {
  %0 = tarry.dot %a, %b : (tensor<8x16xf32>, tensor<16x9xf32>) -> tensor<8x9xf32>
  return %0 : tensor<8x9xf32>
}

// CHECK-LABEL: @no_library
// CHECK: tarry.map mul {{.*}} -> tensor<8x16x9xi32>
// CHECK-NEXT: tarry.reduce add {{.*}} {dims = array<i64: 1>}
func.func @no_library(%a: tensor<8x16xi32>, %b: tensor<16x9xi32>) -> tensor<8x9xi32> {
  %0 = tarry.dot %a, %b : (tensor<8x16xi32>, tensor<16x9xi32>) -> tensor<8x9xi32>
  return %0 : tensor<8x9xi32>
}

// CHECK-LABEL: @half
// CHECK: tarry.dot {{.*}} -> tensor<8x9xf32>
// CHECK-NEXT: tarry.map convert {{.*}} -> tensor<8x9xf16>
func.func @half(%a: tensor<8x16xf16>, %b: tensor<16x9xf16>) -> tensor<8x9xf16> {
  %0 = tarry.dot %a, %b : (tensor<8x16xf16>, tensor<16x9xf16>) -> tensor<8x9xf16>
  return %0 : tensor<8x9xf16>
}

// CHECK-LABEL: @short_sum
// CPU-COUNT-2: tarry.map fma {{.*}} -> tensor<8x9xf32>
// CPU-NEXT: return
// GPU-NEXT: tarry.dot
func.func @short_sum(%a: tensor<8x2xf32>, %b: tensor<2x9xf32>) -> tensor<8x9xf32> {
  %0 = tarry.dot %a, %b : (tensor<8x2xf32>, tensor<2x9xf32>) -> tensor<8x9xf32>
  return %0 : tensor<8x9xf32>
}

// Only a large operand that is computed is worth fusing with three columns.
// CHECK-LABEL: @thin
// CHECK-NEXT: tarry.dot %arg0, %arg1
// CPU: tarry.reduce add {{.*}} {dims = array<i64: 2>} : (tensor<3x8x16xf32>)
// GPU: tarry.dot
func.func @thin(%a: tensor<8x16xf32>, %b: tensor<16x3xf32>) -> (tensor<8x3xf32>, tensor<8x3xf32>) {
  %0 = tarry.dot %a, %b : (tensor<8x16xf32>, tensor<16x3xf32>) -> tensor<8x3xf32>
  %1 = tarry.map exp %a : (tensor<8x16xf32>) -> tensor<8x16xf32>
  %2 = tarry.dot %1, %b : (tensor<8x16xf32>, tensor<16x3xf32>) -> tensor<8x3xf32>
  return %0, %2 : tensor<8x3xf32>, tensor<8x3xf32>
}

// CHECK-LABEL: @convolution
// CPU-NEXT: tarry.convolution
// GPU: %[[AT:.*]] = tarry.iota {start = -1 : i64, strides = array<i64: 0, 0, 0, 0, 3, 2>} : tensor<2x1x5x4x3x3xi64>
// GPU: %[[READ:.*]] = tarry.gather {{.*}}, %[[AT]]
// GPU: %[[PADDED:.*]] = tarry.map select {{.*}}, %[[READ]],
// GPU: %[[PRODUCTS:.*]] = tarry.map mul %[[PADDED]],
// GPU: tarry.reduce add %[[PRODUCTS]] {dims = array<i64: 3, 4>}
func.func @convolution(%x: tensor<2x4x9xf32>, %w: tensor<5x4x3xf32>) -> tensor<2x5x3xf32> {
  %0 = tarry.convolution output %x, %w {strides = array<i64: 2>, padding = array<i64: 1>, dilations = array<i64: 3>, groups = 1, input_dims = array<i64: 0, 1, 2>, filter_dims = array<i64: 0, 1, 2>, output_dims = array<i64: 0, 1, 2>} : (tensor<2x4x9xf32>, tensor<5x4x3xf32>) -> tensor<2x5x3xf32>
  return %0 : tensor<2x5x3xf32>
}
