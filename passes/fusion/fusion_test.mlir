// RUN: tarry-opt %s --select-routines --fuse | FileCheck %s
// RUN: tarry-opt %s --select-routines --fuse="optimize=false" | FileCheck %s --check-prefix=UNFUSED
// RUN: tarry-opt %s --select-routines --fuse="gpu" | FileCheck %s --check-prefix=EARLY

!m = tensor<64x128xf32>
!row = tensor<64xf32>
!column = tensor<128xf32>

// Short rows stay in cache, so a softmax is one kernel that stores only its result.
// CHECK-LABEL: @softmax
// CHECK: tarry.fusion %arg0 {domain = array<i64: 64, 128>, reduced_dims = array<i64: 1>} : (tensor<64x128xf32>) -> tensor<64x128xf32>
// CHECK-NOT: tarry.fusion
// UNFUSED-LABEL: @softmax
// UNFUSED-COUNT-5: tarry.fusion
// UNFUSED-NOT: tarry.fusion
func.func @softmax(%x: !m) -> !m {
  %max = tarry.reduce max %x {dims = array<i64: 1>} : (!m) -> !row
  %maxes = tarry.reindex %max {dims = array<i64: 0>} : (!row) -> !m
  %shifted = tarry.map sub %x, %maxes : (!m, !m) -> !m
  %exp = tarry.map exp %shifted : (!m) -> !m
  %sum = tarry.reduce add %exp {dims = array<i64: 1>} : (!m) -> !row
  %sums = tarry.reindex %sum {dims = array<i64: 0>} : (!row) -> !m
  %y = tarry.map div %exp, %sums : (!m, !m) -> !m
  return %y : !m
}

// Long columns do not: their sums share a kernel, and their reader has its own.
// CHECK-LABEL: @column_statistics
// CHECK: %[[SUMS:.*]]:2 = tarry.fusion %arg0 {domain = array<i64: 4096, 128>, reduced_dims = array<i64: 0>}
// CHECK: tarry.fusion %arg0, %[[SUMS]]#{{.}} {domain = array<i64: 4096, 128>, reduced_dims = array<i64>}
// CHECK-NOT: tarry.fusion
// UNFUSED-LABEL: @column_statistics
!tall = tensor<4096x128xf32>
func.func @column_statistics(%x: !tall) -> (!tall, !column) {
  %sum = tarry.reduce add %x {dims = array<i64: 0>} : (!tall) -> !column
  %square = tarry.map mul %x, %x : (!tall, !tall) -> !tall
  %squares = tarry.reduce add %square {dims = array<i64: 0>} : (!tall) -> !column
  %sums = tarry.reindex %sum {dims = array<i64: 1>} : (!column) -> !tall
  %y = tarry.map sub %x, %sums : (!tall, !tall) -> !tall
  return %y, %squares : !tall, !column
}

// A bias's gradient, its momentum and its update are one kernel.
// CHECK-LABEL: @gradient_and_update
// CHECK: %{{.*}}:3 = tarry.fusion
// CHECK-NOT: tarry.fusion
func.func @gradient_and_update(%dy: !m, %momentum: !column, %bias: !column) -> (!column, !column, !column) {
  %gradient = tarry.reduce add %dy {dims = array<i64: 0>} : (!m) -> !column
  %next = tarry.map add %momentum, %gradient : (!column, !column) -> !column
  %updated = tarry.map sub %bias, %next : (!column, !column) -> !column
  return %gradient, %next, %updated : !column, !column, !column
}

// The dot lies between the two maps, and reads its transposed operand in place.
// CHECK-LABEL: @no_cycle_through_a_library_call
// CHECK: %[[A:.*]] = tarry.fusion %arg0
// CHECK: %[[D:.*]] = tarry.call "matmul" %[[A]], %[[A]]
// CHECK: tarry.fusion %[[A]], %[[D]]
!square = tensor<64x64xf32>
func.func @no_cycle_through_a_library_call(%x: !square) -> !square {
  %a = tarry.map tanh %x : (!square) -> !square
  %t = tarry.reindex %a {dims = array<i64: 1, 0>} : (!square) -> !square
  %d = tarry.dot %a, %t : (!square, !square) -> !square
  %y = tarry.map add %a, %d : (!square, !square) -> !square
  return %y : !square
}

// One kernel would compute each element of %a twice.
// CHECK-LABEL: @a_reader_at_other_points_stays_apart
// CHECK-COUNT-2: tarry.fusion
func.func @a_reader_at_other_points_stays_apart(%x: !square) -> (!square, !square) {
  %a = tarry.map tanh %x : (!square) -> !square
  %t = tarry.reindex %a {dims = array<i64: 1, 0>} : (!square) -> !square
  %y = tarry.map add %a, %t : (!square, !square) -> !square
  return %a, %y : !square, !square
}

// CHECK-LABEL: @an_outer_product_is_never_stored
// CHECK: tarry.fusion %arg0, %arg1 {{.*}} -> tensor<64xf32>
// CHECK-NOT: tarry.fusion
// UNFUSED-LABEL: @an_outer_product_is_never_stored
// UNFUSED: tarry.fusion %arg0, %arg1 {{.*}} -> tensor<64xf32>
// UNFUSED-NOT: tarry.fusion
func.func @an_outer_product_is_never_stored(%x: !row, %y: !column) -> !row {
  %xs = tarry.reindex %x {dims = array<i64: 0>} : (!row) -> !m
  %ys = tarry.reindex %y {dims = array<i64: 1>} : (!column) -> !m
  %products = tarry.map mul %xs, %ys : (!m, !m) -> !m
  %sums = tarry.reduce add %products {dims = array<i64: 1>} : (!m) -> !row
  return %sums : !row
}

// The messages are computed by the scatter, whose target is its last operand.
// CHECK-LABEL: @gather_multiply_scatter
// CHECK: %[[ZEROS:.*]] = tarry.fusion {domain
// CHECK: tarry.fusion %arg0, %arg1, %[[ZEROS]]
// CHECK: tarry.gather
// CHECK: tarry.scatter
// CHECK-NOT: tarry.fusion
// UNFUSED-LABEL: @gather_multiply_scatter
!edges = tensor<500x128xf32>
!ends = tensor<500x128xi64>
func.func @gather_multiply_scatter(%x: !m, %nodes: tensor<500xi64>) -> !m {
  %at = tarry.reindex %nodes {dims = array<i64: 0>} : (tensor<500xi64>) -> !ends
  %rows = tarry.gather %x, %at {dims = array<i64: -1, 1>} : (!m, !ends) -> !edges
  %messages = tarry.map mul %rows, %rows : (!edges, !edges) -> !edges
  %zeros = tarry.constant {value = 0.0 : f32} : !m
  %y = tarry.scatter add %zeros, %messages, %at {dims = array<i64: -1, 1>} : (!m, !edges, !ends) -> !m
  return %y : !m
}

// CHECK-LABEL: @a_view_needs_no_kernel
// CHECK-NEXT: tarry.reshape %arg0
// CHECK-NEXT: return
func.func @a_view_needs_no_kernel(%x: !m) -> tensor<64x1x128xf32> {
  %y = tarry.reindex %x {dims = array<i64: 0, 2>} : (!m) -> tensor<64x1x128xf32>
  return %y : tensor<64x1x128xf32>
}

// A value that is widened for its readers is stored before that, not after.
// CHECK-LABEL: @stored_narrow
// CHECK: tarry.fusion {{.*}} -> ({{.*}}tensor<4096x128xbf16>
// CHECK: tarry.fusion {{.*}} -> tensor<4096x128xf32>
// CHECK-NOT: tarry.fusion
// UNFUSED-LABEL: @stored_narrow
!halves = tensor<4096x128xbf16>
func.func @stored_narrow(%x: !halves, %y: !halves, %z: !halves) -> !tall {
  %product = tarry.map mul %x, %y : (!halves, !halves) -> !halves
  %half = tarry.map pow %product, %z : (!halves, !halves) -> !halves
  %wide = tarry.map convert %half : (!halves) -> !tall
  %sum = tarry.reduce add %wide {dims = array<i64: 0>} : (!tall) -> !column
  %sums = tarry.reindex %sum {dims = array<i64: 1>} : (!column) -> !tall
  %centred = tarry.map sub %wide, %sums : (!tall, !tall) -> !tall
  return %centred : !tall
}

// A bias is updated in its gradient's kernel, unless that kernel may start early.
// CHECK-LABEL: @updates_a_bias
// CHECK: tarry.fusion
// CHECK-NOT: tarry.fusion
// EARLY-LABEL: @updates_a_bias
// EARLY-COUNT-2: tarry.fusion
func.func @updates_a_bias(%bias: !column, %x: !tall) -> (!column {tarry.donor = 0}) {
  %gradient = tarry.reduce add %x {dims = array<i64: 0>} : (!tall) -> !column
  %new = tarry.map sub %bias, %gradient : (!column, !column) -> !column
  return %new : !column
}
