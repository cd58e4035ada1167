// RUN: tarry-opt %s --keep-implicit | FileCheck %s
// RUN: tarry-opt %s --keep-implicit --expand-contractions="matmul-dtypes=f32,bf16 storable-bytes=4194304" --work-in-blocks="storable-bytes=4194304" | FileCheck %s --check-prefix=BLOCKS
// RUN: tarry-opt %s --keep-implicit --expand-contractions="matmul-dtypes=f32" --fuse="optimize=false" | FileCheck %s --check-prefix=FUSED

!matrix = tensor<2048x2048xf32>
!vector = tensor<2048xf32>
!left = tensor<2048x5xf32>
!right = tensor<5x2048xf32>

// Even unfused, no kernel gives the matrix.
// CHECK-LABEL: @product
// CHECK-COUNT-4: tarry.map fma
// CHECK: tarry.dot
// FUSED-LABEL: @product
// FUSED-NEXT: tarry.fusion {{.*}} -> tensor<2048x11xf32>
// FUSED-NOT: tarry.fusion
// FUSED: return
func.func @product(%x: !left, %y: !right, %b: tensor<2048x11xf32>) -> tensor<2048x11xf32> {
  %0 = tarry.dot %x, %y : (!left, !right) -> !matrix
  %1 = tarry.map exp %0 : (!matrix) -> !matrix
  %2 = tarry.dot %1, %b : (!matrix, tensor<2048x11xf32>) -> tensor<2048x11xf32>
  return %2 : tensor<2048x11xf32>
}

// The sum of everything goes by rows.
// CHECK-LABEL: @diagonal
// CHECK: %[[DIAGONAL:.*]] = tarry.scatter replace {{.*}} -> tensor<2048xf32>
// CHECK: %[[SPREAD:.*]] = tarry.reindex %[[DIAGONAL]]
// CHECK: %[[WRITTEN:.*]] = tarry.map select %{{.*}}, %[[SPREAD]]
// CHECK: %[[ROWS:.*]] = tarry.reduce max %[[WRITTEN]] {dims = array<i64: 1>}
// CHECK: tarry.reduce max %[[ROWS]]
func.func @diagonal(%x: !left, %y: !right, %u: tensor<7xf32>, %i: tensor<7xi64>) -> tensor<f32> {
  %0 = tarry.dot %x, %y : (!left, !right) -> !matrix
  %1 = tarry.scatter replace %0, %u, %i, %i {dims = array<i64: -1, -1>} : (!matrix, tensor<7xf32>, tensor<7xi64>, tensor<7xi64>) -> !matrix
  %2 = tarry.reduce max %1 {dims = array<i64: 0, 1>} : (!matrix) -> tensor<f32>
  return %2 : tensor<f32>
}

// Each of the 7 updates is tested against both of an element's positions.
// CHECK-LABEL: @sparse
// CHECK-NOT: tarry.scatter
// CHECK-COUNT-14: tarry.map select
// CHECK-NOT: tarry.scatter
// CHECK: return
func.func @sparse(%x: !left, %y: !right, %u: tensor<7xf32>, %i: tensor<7xi64>, %j: tensor<7xi64>) -> !vector {
  %0 = tarry.dot %x, %y : (!left, !right) -> !matrix
  %1 = tarry.scatter add %0, %u, %i, %j {dims = array<i64: -1, -1>} : (!matrix, tensor<7xf32>, tensor<7xi64>, tensor<7xi64>) -> !matrix
  %2 = tarry.map exp %0 : (!matrix) -> !matrix
  %3 = tarry.map mul %1, %2 : (!matrix, !matrix) -> !matrix
  %4 = tarry.reduce add %3 {dims = array<i64: 1>} : (!matrix) -> !vector
  return %4 : !vector
}

// With more updates, each block takes them all, and has a margin for those that
// fall outside it.
// CHECK-LABEL: @many_updates
// CHECK: tarry.scatter add {{.*}} -> tensor<2048x2048xf32>
// BLOCKS-LABEL: @many_updates
// BLOCKS-COUNT-16: tarry.scatter add {{.*}} -> tensor<130x2048xf32>
// BLOCKS-NOT: tensor<2048x2048xf32>
// BLOCKS: return
func.func @many_updates(%x: !left, %y: !right, %u: tensor<70xf32>, %i: tensor<70xi64>, %j: tensor<70xi64>) -> !vector {
  %0 = tarry.dot %x, %y : (!left, !right) -> !matrix
  %1 = tarry.scatter add %0, %u, %i, %j {dims = array<i64: -1, -1>} : (!matrix, tensor<70xf32>, tensor<70xi64>, tensor<70xi64>) -> !matrix
  %2 = tarry.map exp %1 : (!matrix) -> !matrix
  %3 = tarry.reduce add %2 {dims = array<i64: 1>} : (!matrix) -> !vector
  return %3 : !vector
}

// A long dot stays with the library: whole if it fits, and otherwise in blocks.
// BLOCKS-LABEL: @dear
// BLOCKS-COUNT-16: tarry.dot {{.*}} -> tensor<128x2048xf32>
// BLOCKS: tarry.concatenate {{.*}} -> tensor<2048xf32>
// FUSED-LABEL: @dear
// FUSED: tarry.dot {{.*}} -> tensor<2048x2048xf32>
func.func @dear(%x: tensor<2048x100xf32>, %y: tensor<100x2048xf32>) -> !vector {
  %0 = tarry.dot %x, %y : (tensor<2048x100xf32>, tensor<100x2048xf32>) -> !matrix
  %1 = tarry.map exp %0 : (!matrix) -> !matrix
  %2 = tarry.reduce add %1 {dims = array<i64: 1>} : (!matrix) -> !vector
  return %2 : !vector
}

// BLOCKS-LABEL: @few_elements
// BLOCKS-NOT: tarry.dot
// BLOCKS: tarry.gather
func.func @few_elements(%x: tensor<2048x100xf32>, %y: tensor<100x2048xf32>, %i: tensor<7xi64>) -> tensor<7xf32> {
  %0 = tarry.dot %x, %y : (tensor<2048x100xf32>, tensor<100x2048xf32>) -> !matrix
  %1 = tarry.gather %0, %i, %i {dims = array<i64: -1, -1>} : (!matrix, tensor<7xi64>, tensor<7xi64>) -> tensor<7xf32>
  return %1 : tensor<7xf32>
}

// Terms of a half type are added as f32.
// BLOCKS-LABEL: @halves
// BLOCKS: tarry.scatter add {{.*}} -> tensor<128x128xf32>
// BLOCKS-NOT: tarry.scatter add {{.*}}bf16
// BLOCKS: return
func.func @halves(%x: tensor<128x8xbf16>, %y: tensor<8x262144xbf16>, %v: tensor<262144x128xbf16>) -> tensor<128x128xbf16> {
  %0 = tarry.dot %x, %y : (tensor<128x8xbf16>, tensor<8x262144xbf16>) -> tensor<128x262144xbf16>
  %1 = tarry.dot %0, %v : (tensor<128x262144xbf16>, tensor<262144x128xbf16>) -> tensor<128x128xbf16>
  return %1 : tensor<128x128xbf16>
}
