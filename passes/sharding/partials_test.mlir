// RUN: tarry-opt --split-input-file --shard="devices=3 policy=always" %s | FileCheck %s --implicit-check-not=all_gather --implicit-check-not=all_reduce

// Terms are added before they are sent, and a whole one counts once.
// CHECK-LABEL: func @accumulate_0
// CHECK: tarry.map add %arg2,
// CHECK: %[[SUM:[a-z0-9]+]] = tarry.map add
// CHECK: tarry.all_reduce add %[[SUM]] :
// CHECK-LABEL: func @accumulate_1
// CHECK: %[[ZERO:[a-z0-9]+]] = tarry.constant {value = -0.0
// CHECK: tarry.map add %[[ZERO]],
// CHECK: tarry.all_reduce
func.func @accumulate(%a: tensor<6x4xf32>, %b: tensor<6x4xf32>, %old: tensor<4xf32>) -> (tensor<4xf32> {tarry.donor = 2}) {
  %p = tarry.reduce add %a {dims = array<i64: 0>} : (tensor<6x4xf32>) -> tensor<4xf32>
  %once = tarry.map add %old, %p : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %q = tarry.reduce add %b {dims = array<i64: 0>} : (tensor<6x4xf32>) -> tensor<4xf32>
  %twice = tarry.map add %once, %q : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %twice : tensor<4xf32>
}

// -----

// An unknown factor may be infinite, so it waits for the sum.
// CHECK-LABEL: func @scale_0
// CHECK: %[[SUMS:[a-z0-9]+]]:2 = tarry.all_reduce add
// CHECK: tarry.map mul %[[SUMS]]#0, %arg2
func.func @scale(%a: tensor<6xf32>, %b: tensor<6xf32>, %s: tensor<f32>) -> tensor<f32> {
  %p = tarry.reduce add %a {dims = array<i64: 0>} : (tensor<6xf32>) -> tensor<f32>
  %scaled = tarry.map mul %p, %s : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %q = tarry.reduce add %b {dims = array<i64: 0>} : (tensor<6xf32>) -> tensor<f32>
  %y = tarry.map add %scaled, %q : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// Two rows on three devices: the last contributes the identity.
// CHECK-LABEL: func @empty_shard_0
// CHECK: tarry.all_reduce max
// CHECK-LABEL: func @empty_shard_2
// CHECK-SAME: tensor<0xf32>
// CHECK: %[[LOWEST:[a-z0-9]+]] = tarry.constant {value = 0xFF800000 : f32}
// CHECK: tarry.all_reduce max %[[LOWEST]]
func.func @empty_shard(%x: tensor<2xf32>) -> tensor<f32> {
  %y = tarry.reduce max %x {dims = array<i64: 0>} : (tensor<2xf32>) -> tensor<f32>
  return %y : tensor<f32>
}

// -----

// CHECK-LABEL: func @scatter_add_0
// CHECK: tarry.scatter add %arg0,
// CHECK: tarry.all_reduce add
// CHECK-LABEL: func @scatter_add_1
// CHECK: %[[ZERO:[a-z0-9]+]] = tarry.constant {value = -0.0
// CHECK: tarry.scatter add %[[ZERO]],
// CHECK: tarry.all_reduce add
func.func @scatter_add(%table: tensor<5xf32>, %u: tensor<6xf32>, %i: tensor<6xi64>) -> tensor<5xf32> {
  %y = tarry.scatter add %table, %u, %i {dims = array<i64: -1>} : (tensor<5xf32>, tensor<6xf32>, tensor<6xi64>) -> tensor<5xf32>
  return %y : tensor<5xf32>
}

// -----

// CHECK-LABEL: func @scatter_replace_0
// CHECK: %[[UPDATE:[a-z0-9]+]] = tarry.all_gather %arg1
// CHECK: tarry.scatter replace %arg0, %[[UPDATE]], %arg2
func.func @scatter_replace(%table: tensor<5xf32>, %u: tensor<6xf32> {tarry.sharding = {device = array<i64: 0, 1>}}, %i: tensor<6xi64>) -> tensor<5xf32> {
  %y = tarry.scatter replace %table, %u, %i {dims = array<i64: -1>} : (tensor<5xf32>, tensor<6xf32>, tensor<6xi64>) -> tensor<5xf32>
  return %y : tensor<5xf32>
}

// -----

// CHECK-LABEL: func @halves_round_once_0
// CHECK: tarry.reduce add {{.*}} (tensor<2xf32>) -> tensor<f32>
// CHECK: %[[SUM:[a-z0-9]+]] = tarry.all_reduce add
// CHECK: tarry.map convert %[[SUM]] : (tensor<f32>) -> tensor<f16>
func.func @halves_round_once(%x: tensor<6xf16>) -> tensor<f16> {
  %y = tarry.reduce add %x {dims = array<i64: 0>} : (tensor<6xf16>) -> tensor<f16>
  return %y : tensor<f16>
}
