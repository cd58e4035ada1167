// RUN: tarry-opt --fuse --make-writes-provisional --schedule %s | FileCheck %s

!c = tensor<1024x8xf32>
!r = tensor<1x8xf32>
!q = tensor<8x1xf32>
!y = tensor<1024x1xf32>
!i = tensor<i64>

// CHECK-LABEL: @undoes_before_a_collective
// CHECK-SAME: {tarry.donor = 0 : i64}
// CHECK: tarry.slice
// CHECK: tarry.provisional
// CHECK: tarry.dot
// CHECK: tarry.undoes
// CHECK: tarry.all_reduce
// CHECK: tarry.update_slice
func.func @undoes_before_a_collective(%c: !c, %r: !r, %q: !q, %at: !i) -> (!c {tarry.donor = 0}, !y) {
  %0 = tarry.update_slice %c, %r, %at {offsets = array<i64: 0, 0>, strides = array<i64: 1, 1>, shifted_dims = array<i64: 0>} : (!c, !r, !i) -> !c
  %1 = tarry.dot %0, %q : (!c, !q) -> !y
  %2 = tarry.all_reduce add %1 : (!y) -> !y
  return %0, %2 : !c, !y
}

// CHECK-LABEL: @writes_once_if_no_barrier_waits
// CHECK-SAME: {tarry.donor = 0 : i64}
// CHECK-NOT: tarry.provisional
func.func @writes_once_if_no_barrier_waits(%c: !c, %r: !r, %q: !q, %at: !i) -> (!c {tarry.donor = 0}, !y) {
  %0 = tarry.update_slice %c, %r, %at {offsets = array<i64: 0, 0>, strides = array<i64: 1, 1>, shifted_dims = array<i64: 0>} : (!c, !r, !i) -> !c
  %1 = tarry.dot %0, %q : (!c, !q) -> !y
  return %0, %1 : !c, !y
}

// CHECK-LABEL: @copies_if_read_on_both_sides_of_a_barrier
// CHECK-NOT: tarry.donor
// CHECK-NOT: tarry.provisional
func.func @copies_if_read_on_both_sides_of_a_barrier(%c: !c, %r: !r, %q: !q, %at: !i) -> (!c {tarry.donor = 0}, tensor<1x8xf32>) {
  %0 = tarry.update_slice %c, %r, %at {offsets = array<i64: 0, 0>, strides = array<i64: 1, 1>, shifted_dims = array<i64: 0>} : (!c, !r, !i) -> !c
  %1 = tarry.dot %0, %q : (!c, !q) -> !y
  %2 = tarry.all_reduce add %1 : (!y) -> !y
  %3 = tarry.reshape %2 : (!y) -> tensor<1x1024xf32>
  %4 = tarry.dot %3, %0 : (tensor<1x1024xf32>, !c) -> !r
  return %0, %4 : !c, !r
}
