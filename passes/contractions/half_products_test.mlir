// RUN: tarry-opt %s --select-routines="matmul-dtypes=f32,bf16" | FileCheck %s

!m = tensor<8x8xf32>
!b = tensor<8x8xbf16>
!h = tensor<8x8xf16>

// CHECK-LABEL: @through_a_transpose
// CHECK-NEXT: %[[R:.*]] = tarry.call "matmul" %arg0, %arg0 {{.*}}views = [array<i64: 0, 8, 8, 1, 8>,
// CHECK-SAME: : (tensor<8x8xbf16>, tensor<8x8xbf16>) -> tensor<8x8xf32>
// CHECK-NEXT: return %[[R]]
func.func @through_a_transpose(%a: !b) -> !m {
  %0 = tarry.map convert %a : (!b) -> !m
  %1 = tarry.reindex %0 {dims = array<i64: 1, 0>} : (!m) -> !m
  %2 = tarry.dot %1, %0 {allow_tf32} : (!m, !m) -> !m
  return %2 : !m
}

// A strict product, two half types, and a type that the library lacks.
// CHECK-LABEL: @left_alone
// CHECK-COUNT-3: tarry.call "matmul" {{.*}} : (tensor<8x8xf32>, tensor<8x8xf32>)
func.func @left_alone(%a: !b, %b: !h) -> (!m, !m, !m) {
  %0 = tarry.map convert %a : (!b) -> !m
  %1 = tarry.map convert %b : (!h) -> !m
  %2 = tarry.dot %0, %0 : (!m, !m) -> !m
  %3 = tarry.dot %0, %1 {allow_tf32} : (!m, !m) -> !m
  %4 = tarry.dot %1, %1 {allow_tf32} : (!m, !m) -> !m
  return %2, %3, %4 : !m, !m, !m
}
