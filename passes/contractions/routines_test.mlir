// RUN: tarry-opt %s --absorb-biases="gpu matmul-dtypes=f32,bf16" | FileCheck %s
// RUN: tarry-opt %s --select-routines --mark-tunable="devices=2" | FileCheck %s --check-prefix=TUNED

!m = tensor<8x8xf32>
!h = tensor<8x8xbf16>

// CHECK-LABEL: @bias
// CHECK-NEXT: %[[R:.*]] = tarry.call "matmul" %arg0, %arg0, %arg1 {parameters = {allow_tf32 = array<i64: 1>}
// CHECK-NEXT: return %[[R]]
func.func @bias(%a: !m, %b: tensor<8xf32>) -> !m {
  %0 = tarry.dot %a, %a {allow_tf32} : (!m, !m) -> !m
  %1 = tarry.reindex %b {dims = array<i64: 1>} : (tensor<8xf32>) -> !m
  %2 = tarry.map add %1, %0 : (!m, !m) -> !m
  return %2 : !m
}

// CHECK-LABEL: @halves
// CHECK-NEXT: %[[R:.*]] = tarry.call "matmul" %arg0, %arg0, %arg1
// CHECK-NEXT: return %[[R]]
func.func @halves(%a: !h, %b: tensor<8xbf16>) -> !h {
  %0 = tarry.dot %a, %a : (!h, !h) -> !h
  %1 = tarry.map convert %0 : (!h) -> !m
  %2 = tarry.map convert %b : (tensor<8xbf16>) -> tensor<8xf32>
  %3 = tarry.reindex %2 {dims = array<i64: 1>} : (tensor<8xf32>) -> !m
  %4 = tarry.map add %1, %3 : (!m, !m) -> !m
  %5 = tarry.map convert %4 : (!m) -> !h
  return %5 : !h
}

// CHECK-LABEL: @widened_halves
// CHECK-NEXT: %[[R:.*]] = tarry.call "matmul" %arg0, %arg0, %arg1 {parameters = {allow_tf32 = array<i64: 0>}
// CHECK-NEXT: return %[[R]]
func.func @widened_halves(%a: !h, %b: tensor<8xbf16>) -> !h {
  %0 = tarry.map convert %a : (!h) -> !m
  %1 = tarry.dot %0, %0 {allow_tf32} : (!m, !m) -> !m
  %2 = tarry.map convert %b : (tensor<8xbf16>) -> tensor<8xf32>
  %3 = tarry.reindex %2 {dims = array<i64: 1>} : (tensor<8xf32>) -> !m
  %4 = tarry.map add %1, %3 : (!m, !m) -> !m
  %5 = tarry.map convert %4 : (!m) -> !h
  return %5 : !h
}

// One adds to columns, one is also read bare, and one keeps its sum in f32.
// CHECK-LABEL: @no_bias
// CHECK-NOT: tarry.call
func.func @no_bias(%a: !m, %b: tensor<8xf32>, %c: !h) -> (!m, !m, !m, !m) {
  %columns = tarry.reindex %b {dims = array<i64: 0>} : (tensor<8xf32>) -> !m
  %rows = tarry.reindex %b {dims = array<i64: 1>} : (tensor<8xf32>) -> !m
  %0 = tarry.dot %a, %a : (!m, !m) -> !m
  %1 = tarry.map add %0, %columns : (!m, !m) -> !m
  %2 = tarry.dot %a, %a : (!m, !m) -> !m
  %3 = tarry.map add %2, %rows : (!m, !m) -> !m
  %4 = tarry.dot %c, %c : (!h, !h) -> !h
  %5 = tarry.map convert %4 : (!h) -> !m
  %6 = tarry.map add %5, %rows : (!m, !m) -> !m
  return %1, %2, %3, %6 : !m, !m, !m, !m
}

// CHECK-LABEL: @tunable
// TUNED-LABEL: @tunable
// TUNED-NEXT: "matmul" %arg1, %arg1 {parameters = {{[^ ]* = [^ ]* 0>}}}, views
// TUNED-NEXT: "matmul" %arg0, {{.*}}, tunable,
// TUNED-NEXT: tarry.all_reduce
// TUNED-NEXT: "matmul" %{{[0-9]+}}, %arg1 {parameters = {{[^ ]* = [^ ]* 0>}}}, views
func.func @tunable(%split: !m {tarry.sharding = {device = array<i64: 0, 1>}}, %whole: !m) -> !m {
  %0 = tarry.dot %whole, %whole : (!m, !m) -> !m
  %1 = tarry.dot %split, %0 : (!m, !m) -> !m
  %2 = tarry.all_reduce add %1 : (!m) -> !m
  %3 = tarry.dot %2, %whole : (!m, !m) -> !m
  return %3 : !m
}
