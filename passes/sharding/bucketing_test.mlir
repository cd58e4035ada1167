// RUN: tarry-opt --split-input-file --shard="policy=always bucket-bytes=8" %s | FileCheck %s --implicit-check-not=all_reduce

// Two sums share a collective though the first is used before the second is
// made. The third depends on them.
// CHECK-LABEL: func @statistics_0
// CHECK: %[[SUMS:[a-z0-9]+]]:2 = tarry.all_reduce add
// CHECK: tarry.reindex %[[SUMS]]#0
// CHECK: %[[THIRD:[a-z0-9]+]] = tarry.reduce add
// CHECK: tarry.all_reduce add %[[THIRD]] :
func.func @statistics(%x: tensor<6xf32>) -> (tensor<f32>, tensor<f32>) {
  %sum = tarry.reduce add %x {dims = array<i64: 0>} : (tensor<6xf32>) -> tensor<f32>
  %spread = tarry.reindex %sum {dims = array<i64>} : (tensor<f32>) -> tensor<6xf32>
  %shares = tarry.map div %x, %spread : (tensor<6xf32>, tensor<6xf32>) -> tensor<6xf32>
  %squares = tarry.map mul %x, %x : (tensor<6xf32>, tensor<6xf32>) -> tensor<6xf32>
  %second = tarry.reduce add %squares {dims = array<i64: 0>} : (tensor<6xf32>) -> tensor<f32>
  %third = tarry.reduce add %shares {dims = array<i64: 0>} : (tensor<6xf32>) -> tensor<f32>
  return %second, %third : tensor<f32>, tensor<f32>
}

// -----

// A bucket with room to spare still goes out before work that needs it.
// CHECK-LABEL: func @dependent_0
// CHECK: tarry.all_reduce add %{{[a-z0-9]+}} :
// CHECK: tarry.all_reduce add %{{[a-z0-9]+}} :
func.func @dependent(%x: tensor<6xf32>) -> tensor<f32> {
  %sum = tarry.reduce add %x {dims = array<i64: 0>} : (tensor<6xf32>) -> tensor<f32>
  %spread = tarry.reindex %sum {dims = array<i64>} : (tensor<f32>) -> tensor<6xf32>
  %shares = tarry.map div %x, %spread : (tensor<6xf32>, tensor<6xf32>) -> tensor<6xf32>
  %y = tarry.reduce add %shares {dims = array<i64: 0>} : (tensor<6xf32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// A full bucket goes out at once. Combiners and types do not mix.
// CHECK-LABEL: func @limits_0
// CHECK: :2 = tarry.all_reduce add
// CHECK: tarry.reduce add %arg2
// CHECK: tarry.all_reduce add {{.*}} -> tensor<f32>
// CHECK: tarry.all_reduce max {{.*}} -> tensor<f32>
// CHECK: tarry.all_reduce add {{.*}} -> tensor<i32>
func.func @limits(%a: tensor<6xf32>, %b: tensor<6xf32>, %c: tensor<6xf32>, %n: tensor<6xi32>) -> (tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<i32>) {
  %0 = tarry.reduce add %a {dims = array<i64: 0>} : (tensor<6xf32>) -> tensor<f32>
  %1 = tarry.reduce add %b {dims = array<i64: 0>} : (tensor<6xf32>) -> tensor<f32>
  %2 = tarry.reduce add %c {dims = array<i64: 0>} : (tensor<6xf32>) -> tensor<f32>
  %3 = tarry.reduce max %c {dims = array<i64: 0>} : (tensor<6xf32>) -> tensor<f32>
  %4 = tarry.reduce add %n {dims = array<i64: 0>} : (tensor<6xi32>) -> tensor<i32>
  return %0, %1, %2, %3, %4 : tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>, tensor<i32>
}
