// RUN: tarry-opt %s --simplify | FileCheck %s

// CHECK-LABEL: @check_of_a_broadcast
// CHECK-NEXT: tarry.check %arg0, %arg1 {{.*}} -> tensor<9xi64>
// CHECK-NEXT: tarry.reindex {{.*}} -> tensor<9x4xi64>
// CHECK-NEXT: return
func.func @check_of_a_broadcast(%i: tensor<9xi64>, %valid: tensor<9xi1>) -> tensor<9x4xi64> {
  %0 = tarry.reindex %i {dims = array<i64: 0>} : (tensor<9xi64>) -> tensor<9x4xi64>
  %1 = tarry.reindex %valid {dims = array<i64: 0>} : (tensor<9xi1>) -> tensor<9x4xi1>
  %2 = tarry.check %0, %1 {message = "no row {}"} : (tensor<9x4xi64>, tensor<9x4xi1>) -> tensor<9x4xi64>
  return %2 : tensor<9x4xi64>
}

// CHECK-LABEL: @scatter_of_broadcasts
// CHECK: tarry.scatter add %{{.*}}, %arg1, %arg0 {{.*}} -> tensor<5xf32>
// CHECK-NEXT: tarry.reindex {{.*}} -> tensor<5x4xf32>
// CHECK-NEXT: return
func.func @scatter_of_broadcasts(%i: tensor<9xi64>, %u: tensor<9xf32>) -> tensor<5x4xf32> {
  %0 = tarry.constant {value = 0.0 : f32} : tensor<5x4xf32>
  %1 = tarry.reindex %i {dims = array<i64: 0>} : (tensor<9xi64>) -> tensor<9x4xi64>
  %2 = tarry.reindex %u {dims = array<i64: 0>} : (tensor<9xf32>) -> tensor<9x4xf32>
  %3 = tarry.scatter add %0, %2, %1 {dims = array<i64: -1, 1>} : (tensor<5x4xf32>, tensor<9x4xf32>, tensor<9x4xi64>) -> tensor<5x4xf32>
  return %3 : tensor<5x4xf32>
}
