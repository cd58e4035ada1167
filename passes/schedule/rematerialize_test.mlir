// RUN: tarry-opt --rematerialize="memory-budget=230000" %s | FileCheck %s
// RUN: tarry-opt --rematerialize="memory-budget=230000 atomics" %s | FileCheck %s --check-prefix=RACING
// RUN: tarry-opt --rematerialize="memory-budget=9000000" %s | FileCheck %s --check-prefix=ROOMY

// ROOMY-NOT: tarry.recomputed

// A large value takes 64 KiB, so three fit. The routine "peak" gives two.
// Routines with no `work` are never repeated.

!l = tensor<128x128xf32>
!s = tensor<128xf32>
!i = tensor<128xi64>

// CHECK-LABEL: @repeats_the_cheaper
// CHECK-SAME: tarry.peak_bytes = 198144
// CHECK: "peak"
// CHECK-NOT: "dear"
// CHECK: %[[AGAIN:.*]] = tarry.call "cheap" %arg0 {tarry.recomputed
// CHECK-NEXT: "last" %[[AGAIN]]
func.func @repeats_the_cheaper(%x: !s) -> !s {
  %a = tarry.call "cheap" %x {work = 1000} : (!s) -> !l
  %b = tarry.call "dear" %x {work = 9000000} : (!s) -> !l
  %0 = tarry.call "first" %a, %b : (!l, !l) -> !s
  %1:2 = tarry.call "peak" %0 : (!s) -> (!l, !l)
  %2 = tarry.call "next" %1#0, %1#1 : (!l, !l) -> !s
  %3 = tarry.call "last" %a, %b, %2 : (!l, !l, !s) -> !s
  return %3 : !s
}

// The centred rows come from the kept rows and their sums, with no reduction.
// CHECK-LABEL: @slices_a_fusion
// CHECK: %[[KEPT:.*]]:3 = tarry.fusion
// CHECK: "next"
// CHECK-NEXT: tarry.fusion %[[KEPT]]#0, %[[KEPT]]#1 {{.*}}tarry.recomputed
// CHECK-NEXT: ^bb0
// CHECK-NEXT: tarry.reindex
// CHECK-NEXT: tarry.map sub
// CHECK-NEXT: tarry.yield
func.func @slices_a_fusion(%x: !s) -> !s {
  %input = tarry.call "once" %x : (!s) -> !l
  %n:3 = tarry.fusion %input {domain = array<i64: 128, 128>, reduced_dims = array<i64: 1>} : (!l) -> (!l, !s, !l) {
  ^bb0(%a: !l):
    %rows = tarry.map exp %a : (!l) -> !l
    %sums = tarry.reduce add %rows {dims = array<i64: 1>} : (!l) -> !s
    %wide = tarry.reindex %sums {dims = array<i64: 0>} : (!s) -> !l
    %centred = tarry.map sub %rows, %wide : (!l, !l) -> !l
    tarry.yield %rows, %sums, %centred : !l, !s, !l
  }
  %0 = tarry.call "first" %n#2 : (!l) -> !s
  %1:2 = tarry.call "peak" %0 : (!s) -> (!l, !l)
  %2 = tarry.call "next" %1#0, %1#1 : (!l, !l) -> !s
  %3 = tarry.call "last" %n#0, %n#2, %2 : (!l, !l, !s) -> !s
  return %3 : !s
}

// CHECK-LABEL: @recomputes_before_an_argument_is_overwritten
// CHECK: "next"
// CHECK-NEXT: "cheap" %arg0 {tarry.recomputed
// CHECK-NEXT: tarry.fusion %arg0
// CHECK: "last"
func.func @recomputes_before_an_argument_is_overwritten(%w: !s) -> (!s {tarry.donor = 0}, !s) {
  %a = tarry.call "cheap" %w {work = 1000} : (!s) -> !l
  %b = tarry.call "once" %w : (!s) -> !l
  %0 = tarry.call "first" %a, %b : (!l, !l) -> !s
  %1:2 = tarry.call "peak" %0 : (!s) -> (!l, !l)
  %2 = tarry.call "next" %1#0, %1#1 : (!l, !l) -> !s
  %new = tarry.fusion %w, %2 {domain = array<i64: 128>, reduced_dims = array<i64>} : (!s, !s) -> !s {
  ^bb0(%old: !s, %step: !s):
    %r = tarry.map sub %old, %step : (!s, !s) -> !s
    tarry.yield %r : !s
  }
  %3 = tarry.call "last" %a, %b, %new : (!l, !l, !s) -> !s
  return %new, %3 : !s, !s
}

// CHECK-LABEL: @reads_the_later_gather
// CHECK: tarry.all_gather
// CHECK: "next"
// CHECK-NEXT: %[[WEIGHT:.*]] = tarry.all_gather
// CHECK-NEXT: "cheap" %[[WEIGHT]] {tarry.recomputed
// CHECK-NOT: tarry.all_gather
func.func @reads_the_later_gather(%shard: tensor<1x128xf32>, %x: !s) -> !s {
  %w = tarry.all_gather %shard {dim = 0, tarry.gathers = array<i64: 0>, unit = 1} : (tensor<1x128xf32>) -> !l
  %a = tarry.call "cheap" %w {work = 1000} : (!l) -> !l
  %b = tarry.call "once" %x : (!s) -> !l
  %0 = tarry.call "first" %a, %b : (!l, !l) -> !s
  %1:2 = tarry.call "peak" %0 : (!s) -> (!l, !l)
  %2 = tarry.call "next" %1#0, %1#1 : (!l, !l) -> !s
  %again = tarry.all_gather %shard {dim = 0, tarry.gathers = array<i64: 0>, unit = 1} : (tensor<1x128xf32>) -> !l
  %3 = tarry.call "last" %a, %b, %again, %2 : (!l, !l, !l, !s) -> !s
  return %3 : !s
}

// The second gather is of another tensor, though this device's parts are equal.
// CHECK-LABEL: @equal_parts_of_two_tensors
// CHECK: %[[OTHER:[0-9]+]] = tarry.all_gather {{.*}}tarry.gathers = array<i64: 1>
// CHECK-NOT: "cheap" %[[OTHER]]
// CHECK: "last" {{.*}}%[[OTHER]],
func.func @equal_parts_of_two_tensors(%shard: tensor<1x128xf32>, %x: !s) -> !s {
  %w = tarry.all_gather %shard {dim = 0, tarry.gathers = array<i64: 0>, unit = 1} : (tensor<1x128xf32>) -> !l
  %a = tarry.call "cheap" %w {work = 1000} : (!l) -> !l
  %b = tarry.call "once" %x : (!s) -> !l
  %0 = tarry.call "first" %a, %b : (!l, !l) -> !s
  %1:2 = tarry.call "peak" %0 : (!s) -> (!l, !l)
  %2 = tarry.call "next" %1#0, %1#1 : (!l, !l) -> !s
  %again = tarry.all_gather %shard {dim = 0, tarry.gathers = array<i64: 1>, unit = 1} : (tensor<1x128xf32>) -> !l
  %3 = tarry.call "last" %a, %b, %again, %2 : (!l, !l, !l, !s) -> !s
  return %3 : !s
}

// CHECK-LABEL: @repeats_a_scatter_unless_it_races
// CHECK: tarry.scatter
// CHECK: tarry.scatter
// RACING-LABEL: @repeats_a_scatter_unless_it_races
// RACING: tarry.scatter
// RACING-NOT: tarry.scatter
func.func @repeats_a_scatter_unless_it_races(%x: !s, %rows: !i) -> !s {
  %zeros = tarry.call "cheap" %x {work = 1000} : (!s) -> !l
  %a = tarry.fusion %x, %rows, %zeros {domain = array<i64: 128, 128>, reduced_dims = array<i64>} : (!s, !i, !l) -> !l {
  ^bb0(%update: !s, %index: !i, %target: !l):
    %r = tarry.scatter add %target, %update, %index {dims = array<i64: -1, 0>} : (!l, !s, !i) -> !l
    tarry.yield %r : !l
  }
  %b = tarry.call "once" %x : (!s) -> !l
  %0 = tarry.call "first" %a, %b : (!l, !l) -> !s
  %1:2 = tarry.call "peak" %0 : (!s) -> (!l, !l)
  %2 = tarry.call "next" %1#0, %1#1 : (!l, !l) -> !s
  %3 = tarry.call "last" %a, %b, %2 : (!l, !l, !s) -> !s
  return %3 : !s
}
