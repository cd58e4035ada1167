// RUN: tarry-opt %s --multiply-channels-first --assign-layouts --multiply-pointwise --select-routines="matmul-dtypes=f32" --pack-filters | FileCheck %s

!x = tensor<1x32x8x8xf32>
!window = tensor<32x32x3x3xf32>
!point = tensor<32x32x1x1xf32>

// CHECK-LABEL: @invariant_filter
// CHECK: %[[PACKED:.*]] = tarry.call "convolution.pack_filter" %arg1 {{.*}}winograd = array<i64: 1>{{.*}} -> tensor<25600xf32>
// CHECK-NEXT: %[[R:.*]] = tarry.call "convolution.packed" %{{.*}}, %[[PACKED]], %arg2 {{.*}}activation = array<i64: 1,
// CHECK-NEXT: tarry.reindex %[[R]]
func.func @invariant_filter(%x: !x, %w: !window {tarry.invariant}, %b: tensor<32xf32>) -> !x {
  %0 = tarry.convolution output %x, %w {strides = array<i64: 1, 1>, padding = array<i64: 1, 1>, dilations = array<i64: 1, 1>, groups = 1, input_dims = array<i64: 0, 1, 2, 3>, filter_dims = array<i64: 0, 1, 2, 3>, output_dims = array<i64: 0, 1, 2, 3>} : (!x, !window) -> !x
  %1 = tarry.reindex %b {dims = array<i64: 1>} : (tensor<32xf32>) -> !x
  %2 = tarry.map add %0, %1 : (!x, !x) -> !x
  %3 = tarry.constant {value = 0.0 : f32} : !x
  %4 = tarry.map max %2, %3 : (!x, !x) -> !x
  return %4 : !x
}

// A filter that changes is not packed. The pointwise convolution follows its layout.
// CHECK-LABEL: @mixed
// CHECK: tarry.call "convolution" %
// CHECK: tarry.call "matmul" {{.*}} -> tensor<64x32xf32>
func.func @mixed(%x: !x, %w: !window, %p: !point) -> !x {
  %0 = tarry.convolution output %x, %w {strides = array<i64: 1, 1>, padding = array<i64: 1, 1>, dilations = array<i64: 1, 1>, groups = 1, input_dims = array<i64: 0, 1, 2, 3>, filter_dims = array<i64: 0, 1, 2, 3>, output_dims = array<i64: 0, 1, 2, 3>} : (!x, !window) -> !x
  %1 = tarry.convolution output %0, %p {strides = array<i64: 1, 1>, padding = array<i64: 0, 0>, dilations = array<i64: 1, 1>, groups = 1, input_dims = array<i64: 0, 1, 2, 3>, filter_dims = array<i64: 0, 1, 2, 3>, output_dims = array<i64: 0, 1, 2, 3>} : (!x, !point) -> !x
  return %1 : !x
}

// CHECK-LABEL: @only_pointwise
// CHECK-NEXT: %[[R:.*]] = tarry.call "matmul" %arg1, %arg0 {{.*}} -> tensor<1x32x64xf32>
// CHECK-NEXT: tarry.reshape %[[R]]
func.func @only_pointwise(%x: !x, %p: !point) -> !x {
  %0 = tarry.convolution output %x, %p {strides = array<i64: 1, 1>, padding = array<i64: 0, 0>, dilations = array<i64: 1, 1>, groups = 1, input_dims = array<i64: 0, 1, 2, 3>, filter_dims = array<i64: 0, 1, 2, 3>, output_dims = array<i64: 0, 1, 2, 3>} : (!x, !point) -> !x
  return %0 : !x
}
