// RUN: tarry-opt %s --pad-dots="gpu" | FileCheck %s

!x = tensor<32x16xbf16>
!w = tensor<16x10xbf16>
!t = tensor<10x16xbf16>
!p = tensor<32x10xbf16>

// The exponential stays padded, and its padding is cleared for the second dot.
// CHECK-LABEL: @chain
// CHECK: %[[W:.*]] = tarry.update_slice {{.*}} -> tensor<16x16xbf16>
// CHECK: %[[P:.*]] = tarry.dot %{{.*}}, %[[W]] {{.*}} -> tensor<32x16xbf16>
// CHECK: %[[E:.*]] = tarry.map exp %[[P]]
// CHECK: %[[C:.*]] = tarry.map select %{{.*}}, %[[E]],
// CHECK: %[[T:.*]] = tarry.reindex %[[W]]
// CHECK: %[[R:.*]] = tarry.dot %[[C]], %[[T]]
// CHECK: return %[[R]]
func.func @chain(%x: !x, %v: !w) -> !x {
  %w = tarry.map neg %v : (!w) -> !w
  %p = tarry.dot %x, %w : (!x, !w) -> !p
  %e = tarry.map exp %p : (!p) -> !p
  %t = tarry.reindex %w {dims = array<i64: 1, 0>} : (!w) -> !t
  %r = tarry.dot %e, %t : (!p, !t) -> !x
  return %r : !x
}

// CHECK-LABEL: @maximum
// CHECK: %[[P:.*]] = tarry.dot
// CHECK: %[[LEAST:.*]] = tarry.constant {value = 0xFF80 : bf16}
// CHECK: %[[M:.*]] = tarry.map select %{{.*}}, %[[P]], %[[LEAST]]
// CHECK: tarry.reduce max %[[M]]
func.func @maximum(%x: !x, %v: !w) -> tensor<32xbf16> {
  %w = tarry.map neg %v : (!w) -> !w
  %p = tarry.dot %x, %w : (!x, !w) -> !p
  %m = tarry.reduce max %p {dims = array<i64: 1>} : (!p) -> tensor<32xbf16>
  return %m : tensor<32xbf16>
}

// CHECK-LABEL: @not_worth_a_copy
// CHECK-NEXT: tarry.dot %arg0, %arg1
func.func @not_worth_a_copy(%x: !x, %w: !w) -> !p {
  %p = tarry.dot %x, %w : (!x, !w) -> !p
  return %p : !p
}
