// RUN: tarry-opt %s --simplify | FileCheck %s

// CHECK-LABEL: @round_trip
// CHECK-NEXT: return %arg0
func.func @round_trip(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %0 = tarry.reshape %x : (tensor<2x3xf32>) -> tensor<6xf32>
  %1 = tarry.reshape %0 : (tensor<6xf32>) -> tensor<2x1x3xf32>
  %2 = tarry.reindex %1 {dims = array<i64: 1, -1, 0>} : (tensor<2x1x3xf32>) -> tensor<3x2xf32>
  %3 = tarry.reindex %2 {dims = array<i64: 1, 0>} : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %4 = tarry.slice %3 {offsets = array<i64: 0, 0>, strides = array<i64: 1, 1>, shifted_dims = array<i64>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return %4 : tensor<2x3xf32>
}

// CHECK-LABEL: @reshape_of_a_broadcast
// CHECK-NEXT: tarry.reindex %arg0 {dims = array<i64: 1>} : (tensor<5xf32>) -> tensor<6x5xf32>
// CHECK-NEXT: return
func.func @reshape_of_a_broadcast(%x: tensor<5xf32>) -> tensor<6x5xf32> {
  %0 = tarry.reindex %x {dims = array<i64: 2>} : (tensor<5xf32>) -> tensor<2x3x5xf32>
  %1 = tarry.reshape %0 : (tensor<2x3x5xf32>) -> tensor<6x5xf32>
  return %1 : tensor<6x5xf32>
}

// CHECK-LABEL: @moved_iota
// CHECK-NEXT: tarry.iota {start = 7 : i64, strides = array<i64: 4, -2>}
// CHECK-NEXT: return
func.func @moved_iota() -> tensor<2x2xi64> {
  %0 = tarry.iota {start = 0, strides = array<i64: 1>} : tensor<12xi64>
  %1 = tarry.reshape %0 : (tensor<12xi64>) -> tensor<3x4xi64>
  %2 = tarry.slice %1 {offsets = array<i64: 1, 3>, strides = array<i64: 1, -2>, shifted_dims = array<i64>} : (tensor<3x4xi64>) -> tensor<2x2xi64>
  return %2 : tensor<2x2xi64>
}

// CHECK-LABEL: @slices_compose
// CHECK-NEXT: tarry.slice %arg1, %arg2 {offsets = array<i64: 3>, shifted_dims = array<i64: 0>, strides = array<i64: 2>}
// CHECK-NEXT: return
func.func @slices_compose(%x: tensor<4xf32>, %y: tensor<9xf32>, %shift: tensor<i64>) -> tensor<2xf32> {
  %0 = tarry.concatenate %x, %y {dim = 0} : (tensor<4xf32>, tensor<9xf32>) -> tensor<13xf32>
  %1 = tarry.slice %0 {offsets = array<i64: 6>, strides = array<i64: 1>, shifted_dims = array<i64>} : (tensor<13xf32>) -> tensor<7xf32>
  %2 = tarry.slice %1, %shift {offsets = array<i64: 1>, strides = array<i64: 2>, shifted_dims = array<i64: 0>} : (tensor<7xf32>, tensor<i64>) -> tensor<2xf32>
  return %2 : tensor<2xf32>
}

// CHECK-LABEL: @slices_of_an_update
// CHECK-NEXT: %[[UPDATED:.*]] = tarry.update_slice
// CHECK-NEXT: %[[ODD:.*]] = tarry.slice %arg0
// CHECK-NEXT: %[[MIXED:.*]] = tarry.slice %[[UPDATED]]
// CHECK-NEXT: return %arg1, %[[ODD]], %[[MIXED]]
func.func @slices_of_an_update(%x: tensor<8xf32>, %u: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %0 = tarry.update_slice %x, %u {offsets = array<i64: 0>, strides = array<i64: 2>, shifted_dims = array<i64>} : (tensor<8xf32>, tensor<4xf32>) -> tensor<8xf32>
  %1 = tarry.slice %0 {offsets = array<i64: 0>, strides = array<i64: 2>, shifted_dims = array<i64>} : (tensor<8xf32>) -> tensor<4xf32>
  %2 = tarry.slice %0 {offsets = array<i64: 1>, strides = array<i64: 2>, shifted_dims = array<i64>} : (tensor<8xf32>) -> tensor<4xf32>
  %3 = tarry.slice %0 {offsets = array<i64: 0>, strides = array<i64: 1>, shifted_dims = array<i64>} : (tensor<8xf32>) -> tensor<4xf32>
  return %1, %2, %3 : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: @gradient_of_chunks
// CHECK-NEXT: %[[ZERO:.*]] = tarry.constant {value = 0.0
// CHECK-NEXT: %[[A:.*]] = tarry.map add %arg0, %[[ZERO]]
// CHECK-NEXT: %[[B:.*]] = tarry.map add %arg1, %[[ZERO]]
// CHECK-NEXT: %[[C:.*]] = tarry.map add %arg2, %[[ZERO]]
// CHECK-NEXT: tarry.concatenate %[[B]], %[[C]], %[[A]] {dim = 0 : i64}
// CHECK-NEXT: return
func.func @gradient_of_chunks(%a: tensor<2xf32>, %b: tensor<2xf32>, %c: tensor<2xf32>) -> tensor<6xf32> {
  %zero = tarry.constant {value = 0.0 : f32} : tensor<6xf32>
  %0 = tarry.update_slice %zero, %a {offsets = array<i64: 4>, strides = array<i64: 1>, shifted_dims = array<i64>} : (tensor<6xf32>, tensor<2xf32>) -> tensor<6xf32>
  %1 = tarry.update_slice %zero, %b {offsets = array<i64: 0>, strides = array<i64: 1>, shifted_dims = array<i64>} : (tensor<6xf32>, tensor<2xf32>) -> tensor<6xf32>
  %2 = tarry.update_slice %zero, %c {offsets = array<i64: 2>, strides = array<i64: 1>, shifted_dims = array<i64>} : (tensor<6xf32>, tensor<2xf32>) -> tensor<6xf32>
  %3 = tarry.map add %0, %1 : (tensor<6xf32>, tensor<6xf32>) -> tensor<6xf32>
  %4 = tarry.map add %2, %3 : (tensor<6xf32>, tensor<6xf32>) -> tensor<6xf32>
  return %4 : tensor<6xf32>
}

// CHECK-LABEL: @overlapping_parts
// CHECK: tarry.map add
func.func @overlapping_parts(%a: tensor<3xf32>, %b: tensor<3xf32>) -> tensor<6xf32> {
  %zero = tarry.constant {value = 0.0 : f32} : tensor<6xf32>
  %0 = tarry.update_slice %zero, %a {offsets = array<i64: 0>, strides = array<i64: 1>, shifted_dims = array<i64>} : (tensor<6xf32>, tensor<3xf32>) -> tensor<6xf32>
  %1 = tarry.update_slice %zero, %b {offsets = array<i64: 2>, strides = array<i64: 1>, shifted_dims = array<i64>} : (tensor<6xf32>, tensor<3xf32>) -> tensor<6xf32>
  %2 = tarry.map add %0, %1 : (tensor<6xf32>, tensor<6xf32>) -> tensor<6xf32>
  return %2 : tensor<6xf32>
}

// CHECK-LABEL: @transposed_dot
// CHECK-NEXT: %[[LHS:.*]] = tarry.reindex %arg1
// CHECK-NEXT: %[[DOT:.*]] = tarry.dot %[[LHS]], %arg0
// CHECK-NEXT: return %[[DOT]]
func.func @transposed_dot(%x: tensor<8x5xf32>, %g: tensor<8x6xf32>) -> tensor<6x5xf32> {
  %0 = tarry.reindex %x {dims = array<i64: 1, 0>} : (tensor<8x5xf32>) -> tensor<5x8xf32>
  %1 = tarry.dot %0, %g : (tensor<5x8xf32>, tensor<8x6xf32>) -> tensor<5x6xf32>
  %2 = tarry.reindex %1 {dims = array<i64: 1, 0>} : (tensor<5x6xf32>) -> tensor<6x5xf32>
  return %2 : tensor<6x5xf32>
}

// CHECK-LABEL: @dot_needed_both_ways
// CHECK-NEXT: tarry.dot
// CHECK-NEXT: tarry.reindex
// CHECK-NEXT: return
func.func @dot_needed_both_ways(%x: tensor<5x8xf32>, %g: tensor<8x6xf32>) -> (tensor<5x6xf32>, tensor<6x5xf32>) {
  %0 = tarry.dot %x, %g : (tensor<5x8xf32>, tensor<8x6xf32>) -> tensor<5x6xf32>
  %1 = tarry.reindex %0 {dims = array<i64: 1, 0>} : (tensor<5x6xf32>) -> tensor<6x5xf32>
  return %0, %1 : tensor<5x6xf32>, tensor<6x5xf32>
}

// CHECK-LABEL: @gather_by_counting
// CHECK-NEXT: tarry.gather %arg0, %arg1 {dims = array<i64: 0, -1>}
func.func @gather_by_counting(%x: tensor<4x9xf32>, %i: tensor<4xi64>) -> tensor<4xf32> {
  %0 = tarry.iota {start = 0, strides = array<i64: 1>} : tensor<4xi64>
  %1 = tarry.gather %x, %0, %i {dims = array<i64: -1, -1>} : (tensor<4x9xf32>, tensor<4xi64>, tensor<4xi64>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}
