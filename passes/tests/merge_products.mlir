// RUN: tarry-opt %s --merge-products | FileCheck %s
// RUN: tarry-opt %s --merge-products="storable-bytes=65536" | FileCheck %s --check-prefix=TIGHT

// TIGHT-NOT: tarry.concatenate

// CHECK-LABEL: @steps
// CHECK: %[[L:.*]] = tarry.concatenate %arg0, %arg2 {dim = 0 : i64} {{.*}} -> tensor<16x64xf32>
// CHECK-NEXT: %[[T:.*]] = tarry.reindex %[[L]]
// CHECK-NEXT: %[[R:.*]] = tarry.concatenate %arg1, %arg3 {dim = 0 : i64} {{.*}} -> tensor<16x64xf32>
// CHECK-NEXT: %[[P:.*]] = tarry.dot %[[T]], %[[R]]
// CHECK-NEXT: %[[S:.*]] = tarry.map add %arg4, %[[P]]
// CHECK-NEXT: return %[[S]]
func.func @steps(%a: tensor<8x64xf32>, %b: tensor<8x64xf32>, %c: tensor<8x64xf32>, %d: tensor<8x64xf32>, %old: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %at = tarry.reindex %a {dims = array<i64: 1, 0>} : (tensor<8x64xf32>) -> tensor<64x8xf32>
  %0 = tarry.dot %at, %b : (tensor<64x8xf32>, tensor<8x64xf32>) -> tensor<64x64xf32>
  %1 = tarry.map add %old, %0 : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  %ct = tarry.reindex %c {dims = array<i64: 1, 0>} : (tensor<8x64xf32>) -> tensor<64x8xf32>
  %2 = tarry.dot %ct, %d : (tensor<64x8xf32>, tensor<8x64xf32>) -> tensor<64x64xf32>
  %3 = tarry.map add %1, %2 : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  return %3 : tensor<64x64xf32>
}

// CHECK-LABEL: @deep
// CHECK-NOT: tarry.concatenate
func.func @deep(%a: tensor<8x64xf32>, %b: tensor<64x8xf32>, %c: tensor<8x64xf32>) -> tensor<8x8xf32> {
  %0 = tarry.dot %a, %b : (tensor<8x64xf32>, tensor<64x8xf32>) -> tensor<8x8xf32>
  %1 = tarry.dot %c, %b : (tensor<8x64xf32>, tensor<64x8xf32>) -> tensor<8x8xf32>
  %2 = tarry.map add %0, %1 : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %2 : tensor<8x8xf32>
}

// CHECK-LABEL: @also_needed_alone
// CHECK-NOT: tarry.concatenate
func.func @also_needed_alone(%a: tensor<64x8xf32>, %b: tensor<8x64xf32>, %c: tensor<64x8xf32>) -> (tensor<64x64xf32>, tensor<64x64xf32>) {
  %0 = tarry.dot %a, %b : (tensor<64x8xf32>, tensor<8x64xf32>) -> tensor<64x64xf32>
  %1 = tarry.dot %c, %b : (tensor<64x8xf32>, tensor<8x64xf32>) -> tensor<64x64xf32>
  %2 = tarry.map add %0, %1 : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
  return %0, %2 : tensor<64x64xf32>, tensor<64x64xf32>
}
