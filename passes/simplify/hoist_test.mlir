// RUN: tarry-opt %s --split-input-file --hoist-invariants | FileCheck %s

// Two weights that are converted alike share a derivation.
// CHECK-LABEL: @operands
// CHECK-SAME: %arg3: tensor<4x4xbf16> {tarry.derived = [@derivation, array<i64: 1>]}
// CHECK-SAME: %arg4: tensor<4x4xbf16> {tarry.derived = [@derivation, array<i64: 2>]}
// CHECK-NEXT: %[[A:.*]] = tarry.dot %arg0, %arg3
// CHECK-NEXT: tarry.dot %[[A]], %arg4
// CHECK: func.func @derivation(%arg0: tensor<4x4xf32>)
// CHECK-NEXT: tarry.map convert %arg0
// CHECK-NOT: func.func @derivation
func.func @operands(%x: tensor<2x4xbf16>, %v: tensor<4x4xf32> {tarry.invariant}, %w: tensor<4x4xf32> {tarry.invariant}) -> tensor<2x4xbf16> {
  %hv = tarry.map convert %v : (tensor<4x4xf32>) -> tensor<4x4xbf16>
  %hw = tarry.map convert %w : (tensor<4x4xf32>) -> tensor<4x4xbf16>
  %a = tarry.dot %x, %hv : (tensor<2x4xbf16>, tensor<4x4xbf16>) -> tensor<2x4xbf16>
  %b = tarry.dot %a, %hw : (tensor<2x4xbf16>, tensor<4x4xbf16>) -> tensor<2x4xbf16>
  return %b : tensor<2x4xbf16>
}

// -----

// The broadcast stays in the graph.
// CHECK-LABEL: @broadcast
// CHECK-SAME: %arg3: tensor<4xf32> {tarry.derived = [@derivation, array<i64: 1, 2>]})
// CHECK-NEXT: tarry.reindex %arg3
func.func @broadcast(%x: tensor<2x4xf32>, %v: tensor<4xf32> {tarry.invariant}, %eps: tensor<f32> {tarry.invariant, tarry.scalar}) -> tensor<2x4xf32> {
  %e = tarry.reindex %eps {dims = array<i64>} : (tensor<f32>) -> tensor<4xf32>
  %s = tarry.map add %e, %v : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %g = tarry.map rsqrt %s : (tensor<4xf32>) -> tensor<4xf32>
  %b = tarry.reindex %g {dims = array<i64: 1>} : (tensor<4xf32>) -> tensor<2x4xf32>
  %y = tarry.map mul %x, %b : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// -----

// CHECK-LABEL: @quantized
// CHECK-NOT: tarry.derived
func.func @quantized(%x: tensor<2x4xf32>, %q: tensor<4x4xi8> {tarry.invariant}) -> tensor<2x4xf32> {
  %w = tarry.map convert %q : (tensor<4x4xi8>) -> tensor<4x4xf32>
  %y = tarry.dot %x, %w : (tensor<2x4xf32>, tensor<4x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}
