// RUN: tarry-opt %s --select-routines=gpu --mark-tunable=gpu --offer-attention=gpu | FileCheck %s

!x = tensor<2x512x4x64xbf16>
!wide = tensor<2x512x4x64xf32>
!rows = tensor<2x4x512xf32>
!scale = tensor<f32>

// CHECK-LABEL: @both_passes
// CHECK-NEXT: %[[F:.*]]:2 = tarry.call "attention" %arg0, %arg1, %arg1, %arg2 {{.*}} library = array<i64: 1>
// CHECK: %[[G:.*]]:3 = tarry.call "attention.gradients" %arg0, %arg1, %arg1, %arg2, %arg3, %[[F]]#1, %{{.*}}, %[[F]]#0
// CHECK-SAME: library = array<i64: 1>
// CHECK-NEXT: return %[[G]]#0, %[[G]]#1, %[[G]]#2
func.func @both_passes(%q: !x, %k: !x, %s: !scale, %g: !x) -> (!x, !x, !x) {
  %o = tarry.attention output %q, %k, %k, %s : (!x, !x, !x, !scale) -> !x
  %p = tarry.map mul %o, %g : (!x, !x) -> !x
  %w = tarry.map convert %p : (!x) -> !wide
  %r = tarry.reduce add %w {dims = array<i64: 3>} : (!wide) -> tensor<2x512x4xf32>
  %d = tarry.reindex %r {dims = array<i64: 0, 2, 1>} : (tensor<2x512x4xf32>) -> !rows
  %l = tarry.attention logsumexp %q, %k, %k, %s : (!x, !x, !x, !scale) -> !rows
  %0 = tarry.attention query %q, %k, %k, %s, %g, %l, %d : (!x, !x, !x, !scale, !x, !rows, !rows) -> !x
  %1 = tarry.attention key %q, %k, %k, %s, %g, %l, %d : (!x, !x, !x, !scale, !x, !rows, !rows) -> !x
  %2 = tarry.attention value %q, %k, %k, %s, %g, %l, %d : (!x, !x, !x, !scale, !x, !rows, !rows) -> !x
  return %0, %1, %2 : !x, !x, !x
}

// The forward pass was in an earlier graph.
// CHECK-LABEL: @no_output
// CHECK-NOT: library
// CHECK: return
func.func @no_output(%q: !x, %s: !scale, %l: !rows) -> (!x, !x) {
  %0 = tarry.attention query %q, %q, %q, %s, %q, %l, %l : (!x, !x, !x, !scale, !x, !rows, !rows) -> !x
  %1 = tarry.attention key %q, %q, %q, %s, %q, %l, %l : (!x, !x, !x, !scale, !x, !rows, !rows) -> !x
  return %0, %1 : !x, !x
}

!small = tensor<2x64x4x64xbf16>

// CHECK-LABEL: @wide_or_small
// CHECK-NOT: library
// CHECK: return
func.func @wide_or_small(%w: !wide, %q: !small, %s: !scale) -> (!wide, !small) {
  %0 = tarry.attention output %w, %w, %w, %s : (!wide, !wide, !wide, !scale) -> !wide
  %1 = tarry.attention output %q, %q, %q, %s : (!small, !small, !small, !scale) -> !small
  return %0, %1 : !wide, !small
}
