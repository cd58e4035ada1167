// RUN: tarry-opt %s --make-splits-outermost="devices=2" | FileCheck %s

// CHECK-LABEL: @gather
// CHECK: %[[A:.*]] = tarry.reindex %arg0 {{.*}} -> tensor<3x2x5xf32>
// CHECK: %[[B:.*]] = tarry.reindex %arg1 {{.*}} -> tensor<1x4xf32>
// CHECK: tarry.all_gather %[[A]], %[[B]] {dim = 0{{.*}} -> (tensor<6x2x5xf32>, tensor<2x4xf32>)
// CHECK-DAG: tarry.reindex {{.*}} -> tensor<2x6x5xf32>
// CHECK-DAG: tarry.reindex {{.*}} -> tensor<4x2xf32>
func.func @gather(%a: tensor<2x3x5xf32>, %b: tensor<4x1xf32>) -> (tensor<2x6x5xf32>, tensor<4x2xf32>) {
  %r:2 = tarry.all_gather %a, %b {dim = 1, unit = 1} : (tensor<2x3x5xf32>, tensor<4x1xf32>) -> (tensor<2x6x5xf32>, tensor<4x2xf32>)
  return %r#0, %r#1 : tensor<2x6x5xf32>, tensor<4x2xf32>
}

// CHECK-LABEL: @scatter
// CHECK: %[[A:.*]] = tarry.reindex %arg0 {{.*}} -> tensor<8x2x3xf32>
// CHECK: %[[R:.*]] = tarry.reduce_scatter add %[[A]] {dim = 0{{.*}} -> tensor<4x2x3xf32>
// CHECK: tarry.reindex %[[R]] {dims = array<i64: 2, 0, 1>}
func.func @scatter(%a: tensor<2x3x8xf32>) -> tensor<2x3x4xf32> {
  %r = tarry.reduce_scatter add %a {dim = 2, unit = 2} : (tensor<2x3x8xf32>) -> tensor<2x3x4xf32>
  return %r : tensor<2x3x4xf32>
}

// CHECK-LABEL: @swap
// CHECK: tarry.all_to_all {{.*}} {dim = 1{{.*}}to_dim = 0{{.*}} : (tensor<2x1x12xf32>) -> tensor<1x2x12xf32>
// CHECK: tarry.reindex {{.*}} -> tensor<4x2x3xf32>
// CHECK: tarry.all_to_all {{.*}} : (tensor<7x3xf32>) -> tensor<4x6xf32>
func.func @swap(%even: tensor<8x3xf32>, %uneven: tensor<7x3xf32>) -> (tensor<4x6xf32>, tensor<4x6xf32>) {
  %a = tarry.all_to_all %even {dim = 1, unit = 1, to_dim = 0, to_unit = 1} : (tensor<8x3xf32>) -> tensor<4x6xf32>
  %b = tarry.all_to_all %uneven {dim = 1, unit = 1, to_dim = 0, to_unit = 1} : (tensor<7x3xf32>) -> tensor<4x6xf32>
  return %a, %b : tensor<4x6xf32>, tensor<4x6xf32>
}
