// RUN: tarry-opt --schedule %s | FileCheck %s
// RUN: tarry-opt --schedule="gpu" %s | FileCheck %s --check-prefix=EARLY

// Dots stand in for any op. A fusion marked `exclusive` may not write over an
// operand.

!s = tensor<4x4xf32>
!l = tensor<4x64xf32>
!t = tensor<64x4xf32>
!i = tensor<i64>

// Each large value is consumed before the next is made.
// CHECK-LABEL: @frees_memory_early
// CHECK: {a} :
// CHECK: {use_a} :
// CHECK: {b} :
// CHECK: {use_b} :
func.func @frees_memory_early(%x: !s, %w: !l, %v: !t) -> (!s, !s) {
  %0 = tarry.dot %x, %x : (!s, !s) -> !s
  %a = tarry.dot %0, %w {a} : (!s, !l) -> !l
  %b = tarry.dot %0, %w {b} : (!s, !l) -> !l
  %1 = tarry.dot %a, %v {use_a} : (!l, !t) -> !s
  %2 = tarry.dot %b, %v {use_b} : (!l, !t) -> !s
  return %1, %2 : !s, !s
}

// CHECK-LABEL: @delays_what_reads_only_arguments
// CHECK: {first} :
// CHECK: {second} :
// CHECK: {late} :
// CHECK-NEXT: tarry.reshape
// CHECK-NEXT: {last} :
func.func @delays_what_reads_only_arguments(%x: !s, %w: !l) -> !s {
  %late = tarry.dot %x, %w {late} : (!s, !l) -> !l
  %view = tarry.reshape %late : (!l) -> !t
  %0 = tarry.dot %x, %x {first} : (!s, !s) -> !s
  %1 = tarry.dot %0, %w {second} : (!s, !l) -> !l
  %2 = tarry.dot %1, %view {last} : (!l, !t) -> !s
  return %2 : !s
}

// CHECK-LABEL: @keeps_the_order_of_collectives
// CHECK: tarry.all_reduce max
// CHECK: tarry.all_reduce add
// CHECK: tarry.all_reduce min
func.func @keeps_the_order_of_collectives(%x: !s, %w: !l) -> (!s, !s) {
  %0 = tarry.dot %x, %w : (!s, !l) -> !l
  %unused = tarry.all_reduce max %0 : (!l) -> !l
  %1 = tarry.all_reduce add %x : (!s) -> !s
  %2 = tarry.all_reduce min %x : (!s) -> !s
  return %2, %1 : !s, !s
}

// CHECK-LABEL: @overwrites_last
// CHECK-SAME: {tarry.donor = 0 : i64}
// CHECK-SAME: {tarry.donor = 1 : i64}
// CHECK-DAG: tarry.check
// CHECK-DAG: tarry.all_reduce
// CHECK-DAG: tarry.dot
// CHECK: tarry.fusion {{.*}}update
func.func @overwrites_last(%w: !s, %m: !s, %x: !s, %i: !i, %ok: tensor<i1>)
    -> (!s {tarry.donor = 0}, !s {tarry.donor = 1}, !s, !i) {
  %new:2 = tarry.fusion %w, %m
      {domain = array<i64: 4, 4>, reduced_dims = array<i64>, update}
      : (!s, !s) -> (!s, !s) {
  ^bb0(%a: !s, %b: !s):
    %0 = tarry.map add %a, %b : (!s, !s) -> !s
    %1 = tarry.map neg %b : (!s) -> !s
    tarry.yield %0, %1 : !s, !s
  }
  %checked = tarry.fusion %i, %ok
      {domain = array<i64>, reduced_dims = array<i64>}
      : (!i, tensor<i1>) -> !i {
  ^bb0(%a: !i, %b: tensor<i1>):
    %0 = tarry.check %a, %b {message = "bad"} : (!i, tensor<i1>) -> !i
    tarry.yield %0 : !i
  }
  %sum = tarry.all_reduce add %x : (!s) -> !s
  %transposed = tarry.reindex %w {dims = array<i64: 1, 0>} : (!s) -> !s
  %y = tarry.dot %sum, %transposed : (!s, !s) -> !s
  return %new#0, %new#1, %y, %checked : !s, !s, !s, !i
}

// CHECK-LABEL: @declines_when_old_and_new_meet
// CHECK-NOT: tarry.donor
// CHECK: return
func.func @declines_when_old_and_new_meet(%w: !s) -> (!s {tarry.donor = 0}, !s) {
  %new = tarry.fusion %w
      {domain = array<i64: 4, 4>, reduced_dims = array<i64>}
      : (!s) -> !s {
  ^bb0(%a: !s):
    %0 = tarry.map neg %a : (!s) -> !s
    tarry.yield %0 : !s
  }
  %both = tarry.dot %w, %new : (!s, !s) -> !s
  return %new, %both : !s, !s
}

// Each reads the other's donor, so only one can go second.
// CHECK-LABEL: @declines_the_smaller_of_a_cycle
// CHECK-SAME: -> (tensor<4x64xf32> {tarry.donor = 0 : i64}, tensor<4x4xf32>)
// CHECK: tarry.fusion {{.*}}small
// CHECK: tarry.fusion {{.*}}large
func.func @declines_the_smaller_of_a_cycle(%l: !l, %s: !s)
    -> (!l {tarry.donor = 0}, !s {tarry.donor = 1}) {
  %large = tarry.fusion %l, %s
      {domain = array<i64: 4, 64>, reduced_dims = array<i64>, large}
      : (!l, !s) -> !l {
  ^bb0(%a: !l, %b: !s):
    tarry.yield %a : !l
  }
  %small = tarry.fusion %l, %s
      {domain = array<i64: 4, 4>, reduced_dims = array<i64>, small}
      : (!l, !s) -> !s {
  ^bb0(%a: !l, %b: !s):
    tarry.yield %b : !s
  }
  return %large, %small : !l, !s
}

// CHECK-LABEL: @declines_what_cannot_commit
// CHECK-NOT: tarry.donor
// CHECK: return
func.func @declines_what_cannot_commit(%a: !s, %b: !s, %c: !s, %d: !s)
    -> (!s {tarry.donor = 0}, !s {tarry.donor = 1}, !s {tarry.donor = 2},
        !s {tarry.donor = 3}) {
  %before_collective = tarry.fusion %a
      {domain = array<i64: 4, 4>, reduced_dims = array<i64>}
      : (!s) -> !s {
  ^bb0(%0: !s):
    tarry.yield %0 : !s
  }
  %collective = tarry.all_reduce add %before_collective : (!s) -> !s
  %library = tarry.dot %collective, %collective : (!s, !s) -> !s
  %exclusive = tarry.fusion %d
      {domain = array<i64: 4, 4>, reduced_dims = array<i64>, exclusive}
      : (!s) -> !s {
  ^bb0(%0: !s):
    tarry.yield %0 : !s
  }
  return %before_collective, %collective, %library, %exclusive : !s, !s, !s, !s
}

// CHECK-LABEL: @donates_once
// CHECK-SAME: -> (tensor<4x4xf32> {tarry.donor = 0 : i64}, tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf32> {tarry.donor = 2 : i64})
func.func @donates_once(%a: !s, %b: !s, %c: !s)
    -> (!s {tarry.donor = 0}, !s {tarry.donor = 1}, !s {tarry.donor = 0},
        !s {tarry.donor = 2}) {
  %new:2 = tarry.fusion %a
      {domain = array<i64: 4, 4>, reduced_dims = array<i64>}
      : (!s) -> (!s, !s) {
  ^bb0(%0: !s):
    tarry.yield %0, %0 : !s, !s
  }
  return %new#0, %new#0, %new#1, %c : !s, !s, !s, !s
}

// The program waits for `loss` before it records call 2. Without the read
// point, `later` would run first, since it allocates no temporary.
// CHECK-LABEL: @runs_what_precedes_a_read_first
// CHECK: {hidden} :
// CHECK: {loss} :
// CHECK: {later} :
func.func @runs_what_precedes_a_read_first(%x: !s, %w: !l, %v: !t) -> (!s, !s)
    attributes {tarry.read_point = 2} {
  %0 = tarry.dot %x, %w {hidden} : (!s, !l) -> !l loc("mm"("mm":0:0))
  %1 = tarry.dot %0, %v {loss} : (!l, !t) -> !s loc("mm"("mm":1:0))
  %2 = tarry.dot %x, %x {later} : (!s, !s) -> !s loc("mm"("mm":2:0))
  return %1, %2 : !s, !s
}

// The update frees a temporary, so it runs at once, except where that would keep
// the dot after it from starting early.
// CHECK-LABEL: @updates_last
// CHECK: tarry.fusion {{.*}}update
// CHECK: {later} :
// EARLY-LABEL: @updates_last
// EARLY: {later} :
// EARLY: tarry.fusion {{.*}}update
func.func @updates_last(%w: !s, %x: !s) -> (!s {tarry.donor = 0}, !s) {
  %hidden = tarry.dot %x, %x : (!s, !s) -> !s
  %gradient = tarry.dot %hidden, %x : (!s, !s) -> !s
  %later = tarry.dot %hidden, %hidden {later} : (!s, !s) -> !s
  %new = tarry.fusion %w, %gradient
      {domain = array<i64: 4, 4>, reduced_dims = array<i64>, update}
      : (!s, !s) -> !s {
  ^bb0(%a: !s, %b: !s):
    %0 = tarry.map sub %a, %b : (!s, !s) -> !s
    tarry.yield %0 : !s
  }
  %last = tarry.dot %later, %hidden : (!s, !s) -> !s
  return %new, %last : !s, !s
}

// The update waits for the check, and other work waits for the update. So the
// check does not wait for its own turn, which comes after a large value's.
// CHECK-LABEL: @hurries_a_check_that_an_update_waits_for
// CHECK: tarry.check
// CHECK: tarry.fusion {{.*}}update
// CHECK: {large} :
func.func @hurries_a_check_that_an_update_waits_for(%w: !s, %x: !s, %v: !l, %i: !i, %ok: tensor<i1>)
    -> (!s {tarry.donor = 0}, !l, !i) {
  %gradient = tarry.dot %x, %x : (!s, !s) -> !s
  %new = tarry.fusion %w, %gradient
      {domain = array<i64: 4, 4>, reduced_dims = array<i64>, update}
      : (!s, !s) -> !s {
  ^bb0(%a: !s, %b: !s):
    %0 = tarry.map sub %a, %b : (!s, !s) -> !s
    tarry.yield %0 : !s
  }
  %large = tarry.dot %x, %v {large} : (!s, !l) -> !l
  %last = tarry.dot %new, %large : (!s, !l) -> !l
  %checked = tarry.fusion %i, %ok {domain = array<i64>, reduced_dims = array<i64>}
      : (!i, tensor<i1>) -> !i {
  ^bb0(%a: !i, %b: tensor<i1>):
    %0 = tarry.check %a, %b {message = "bad"} : (!i, tensor<i1>) -> !i
    tarry.yield %0 : !i
  }
  return %new, %last, %checked : !s, !l, !i
}
