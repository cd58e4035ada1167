// RUN: tarry-opt %s --pad-to-bounds --simplify | FileCheck %s

// A sum masks the padding of what it adds up.
// CHECK-LABEL: func @sum(%arg0: tensor<16x8xf32>, %arg1: tensor<i64> {tarry.scalar})
// CHECK: %[[EXP:.*]] = tarry.map exp %arg0
// CHECK: %[[MASKED:.*]] = tarry.map select %{{.*}}, %[[EXP]]
// CHECK: tarry.reduce add %[[MASKED]]
func.func @sum(%x: tensor<5x8xf32> {tarry.symbols = {shape = array<i64: 0, -1>}},
               %rows: tensor<i64> {tarry.scalar, tarry.bound = 16}) -> tensor<8xf32> {
  %0 = tarry.map exp %x {tarry.symbols = {shape = array<i64: 0, -1>}} : (tensor<5x8xf32>) -> tensor<5x8xf32>
  %1 = tarry.reduce add %0 {dims = array<i64: 0>} : (tensor<5x8xf32>) -> tensor<8xf32>
  return %1 : tensor<8xf32>
}

// A flattened size is padded factor by factor, whatever its own bound, so nothing moves.
// CHECK-LABEL: func @flatten
// CHECK-NOT: tarry.gather
// CHECK: tarry.reduce max {{.*}} (tensor<48xf32>) -> tensor<f32>
func.func @flatten(%x: tensor<3x5xf32> {tarry.symbols = {shape = array<i64: -1, 0>}},
                   %length: tensor<i64> {tarry.scalar, tarry.bound = 16},
                   %count: tensor<i64> {tarry.scalar, tarry.bound = 20}) -> tensor<f32> {
  %0 = tarry.reshape %x {tarry.symbols = {shape = array<i64: 1>}} : (tensor<3x5xf32>) -> tensor<15xf32>
  %1 = tarry.reduce max %0 {dims = array<i64: 0>} : (tensor<15xf32>) -> tensor<f32>
  return %1 : tensor<f32>
}

// A cache is extended in place, and its padding needs no mask.
// CHECK-LABEL: func @append
// CHECK-SAME: tarry.donor = 0
// CHECK-NEXT: %[[CACHE:.*]] = tarry.update_slice %arg0, %arg1, %arg2
// CHECK-NEXT: return %[[CACHE]]
func.func @append(%cache: tensor<2x5xf32> {tarry.symbols = {shape = array<i64: -1, 0>}}, %token: tensor<2x1xf32>,
                  %before: tensor<i64> {tarry.scalar, tarry.bound = 64},
                  %after: tensor<i64> {tarry.scalar, tarry.bound = 64}) -> tensor<2x6xf32> {
  %0 = tarry.concatenate %cache, %token {dim = 1, tarry.symbols = {shape = array<i64: -1, 1>}}
      : (tensor<2x5xf32>, tensor<2x1xf32>) -> tensor<2x6xf32>
  return %0 : tensor<2x6xf32>
}
