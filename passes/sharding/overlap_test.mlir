// RUN: tarry-opt --split-input-file --shard="policy=always bucket-bytes=65536" %s | FileCheck %s --implicit-check-not=all_reduce

// A full bucket goes out at once, and its reader is put off until the end.
// CHECK-LABEL: func @overlap_0
// CHECK: tarry.all_reduce add {{.*}} -> tensor<16384xf32>
// CHECK-NOT: tarry.map neg
// CHECK: tarry.all_reduce add {{.*}} -> tensor<f32>
// CHECK-NOT: tarry.map neg
// CHECK: tarry.all_reduce add {{.*}} -> tensor<f32>
// CHECK: tarry.map neg
func.func @overlap(%g: tensor<6x16384xf32>, %x: tensor<6xf32>) -> (tensor<16384xf32>, tensor<f32>) {
  %rows = tarry.place %g {dim = 0} : (tensor<6x16384xf32>) -> tensor<6x16384xf32>
  %gradient = tarry.reduce add %rows {dims = array<i64: 0>} : (tensor<6x16384xf32>) -> tensor<16384xf32>
  %update = tarry.map neg %gradient : (tensor<16384xf32>) -> tensor<16384xf32>
  %sum = tarry.reduce add %x {dims = array<i64: 0>} : (tensor<6xf32>) -> tensor<f32>
  %spread = tarry.reindex %sum {dims = array<i64>} : (tensor<f32>) -> tensor<6xf32>
  %shares = tarry.map div %x, %spread : (tensor<6xf32>, tensor<6xf32>) -> tensor<6xf32>
  %y = tarry.reduce add %shares {dims = array<i64: 0>} : (tensor<6xf32>) -> tensor<f32>
  return %update, %y : tensor<16384xf32>, tensor<f32>
}
