// RUN: tarry-opt %s --simplify | FileCheck %s

// CHECK-LABEL: @common_and_dead
// CHECK-NEXT: %[[E:.*]] = tarry.map exp %arg0
// CHECK-NEXT: tarry.all_reduce add %[[E]]
// CHECK-NEXT: tarry.all_reduce add %[[E]]
// CHECK-NEXT: return %[[E]], %[[E]]
func.func @common_and_dead(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %a = tarry.map exp %x : (tensor<4xf32>) -> tensor<4xf32>
  %b = tarry.map exp %x : (tensor<4xf32>) -> tensor<4xf32>
  %dead = tarry.map log %b : (tensor<4xf32>) -> tensor<4xf32>
  %r = tarry.all_reduce add %a : (tensor<4xf32>) -> tensor<4xf32>
  %s = tarry.all_reduce add %b : (tensor<4xf32>) -> tensor<4xf32>
  return %a, %b : tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: @identities
// CHECK-NEXT: return %arg0
func.func @identities(%x: tensor<4xf32>) -> tensor<4xf32> {
  %zero = tarry.constant {value = 0.0 : f32} : tensor<4xf32>
  %one = tarry.constant {value = 1.0 : f32} : tensor<4xf32>
  %true = tarry.map lt %zero, %one : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xi1>
  %0 = tarry.map mul %one, %x : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %1 = tarry.map div %0, %one : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %2 = tarry.map sub %1, %zero : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %3 = tarry.map convert %2 : (tensor<4xf32>) -> tensor<4xf64>
  %4 = tarry.map convert %3 : (tensor<4xf64>) -> tensor<4xf32>
  %5 = tarry.map select %true, %4, %zero : (tensor<4xi1>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %5 : tensor<4xf32>
}

// Each of these would change a NaN, an infinity or a rounding.
// CHECK-LABEL: @not_identities
// CHECK: map mul
// CHECK: map sub
// CHECK: map convert {{.*}} -> tensor<4xf16>
// CHECK: map convert
// CHECK: map div
func.func @not_identities(%x: tensor<4xf32>) -> tensor<4xf32> {
  %zero = tarry.constant {value = 0.0 : f32} : tensor<4xf32>
  %three = tarry.constant {value = 3.0 : f32} : tensor<4xf32>
  %0 = tarry.map mul %x, %zero : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %1 = tarry.map sub %0, %0 : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %2 = tarry.map convert %1 : (tensor<4xf32>) -> tensor<4xf16>
  %3 = tarry.map convert %2 : (tensor<4xf16>) -> tensor<4xf32>
  %4 = tarry.map div %3, %three : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %4 : tensor<4xf32>
}

// CHECK-LABEL: @cheaper_functions
// CHECK-NEXT: %[[SQUARE:.*]] = tarry.map mul %arg0, %arg0
// CHECK-NEXT: %[[HALF:.*]] = tarry.constant {value = 5.000000e-01 : f32}
// CHECK-NEXT: tarry.map mul %[[SQUARE]], %[[HALF]]
func.func @cheaper_functions(%x: tensor<4xf32>) -> tensor<4xf32> {
  %two = tarry.constant {value = 2.0 : f32} : tensor<4xf32>
  %0 = tarry.map pow %x, %two : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %1 = tarry.map div %0, %two : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: @integers_wrap
// CHECK-NEXT: tarry.constant {value = 144 : ui8}
// CHECK-NEXT: return
func.func @integers_wrap() -> tensor<4xui8> {
  %c = tarry.constant {value = 200 : ui8} : tensor<4xui8>
  %0 = tarry.map add %c, %c : (tensor<4xui8>, tensor<4xui8>) -> tensor<4xui8>
  return %0 : tensor<4xui8>
}

// CHECK-LABEL: @positions_and_their_check
// CHECK-NEXT: tarry.iota {start = 2 : i64, strides = array<i64: 2, 1>}
// CHECK-NEXT: return
func.func @positions_and_their_check() -> tensor<4x3xi64> {
  %two = tarry.constant {value = 2 : i64} : tensor<4x3xi64>
  %limit = tarry.constant {value = 11 : i64} : tensor<4x3xi64>
  %row = tarry.iota {start = 1, strides = array<i64: 1, 0>} : tensor<4x3xi64>
  %column = tarry.iota {start = 0, strides = array<i64: 0, 1>} : tensor<4x3xi64>
  %0 = tarry.map mul %row, %two : (tensor<4x3xi64>, tensor<4x3xi64>) -> tensor<4x3xi64>
  %1 = tarry.map add %0, %column : (tensor<4x3xi64>, tensor<4x3xi64>) -> tensor<4x3xi64>
  %2 = tarry.map lt %1, %limit : (tensor<4x3xi64>, tensor<4x3xi64>) -> tensor<4x3xi1>
  %3 = tarry.check %1, %2 {message = "{}"} : (tensor<4x3xi64>, tensor<4x3xi1>) -> tensor<4x3xi64>
  return %3 : tensor<4x3xi64>
}

// CHECK-LABEL: @map_before_broadcast
// CHECK: %[[SMALL:.*]] = tarry.map mul {{.*}} -> tensor<3xf32>
// CHECK-NEXT: tarry.reindex %[[SMALL]] {dims = array<i64: 1>}
func.func @map_before_broadcast(%x: tensor<3xf32>, %s: tensor<f32>) -> tensor<8x3xf32> {
  %0 = tarry.reindex %x {dims = array<i64: 1>} : (tensor<3xf32>) -> tensor<8x3xf32>
  %1 = tarry.reindex %s {dims = array<i64>} : (tensor<f32>) -> tensor<8x3xf32>
  %2 = tarry.map mul %0, %1 : (tensor<8x3xf32>, tensor<8x3xf32>) -> tensor<8x3xf32>
  return %2 : tensor<8x3xf32>
}

// CHECK-LABEL: @sum_of_a_broadcast
// CHECK-NEXT: %[[SUM:.*]] = tarry.reduce add %arg0 {dims = array<i64: 0>}
// CHECK-NEXT: %[[COPIES:.*]] = tarry.constant {value = 8.0
// CHECK-NEXT: %[[TOTAL:.*]] = tarry.map mul %[[SUM]], %[[COPIES]]
// CHECK-NEXT: tarry.reindex %[[TOTAL]] {{.*}} -> tensor<5xf32>
func.func @sum_of_a_broadcast(%x: tensor<3xf32>) -> tensor<5xf32> {
  %0 = tarry.reindex %x {dims = array<i64: 1>} : (tensor<3xf32>) -> tensor<8x3x5xf32>
  %1 = tarry.reduce add %0 {dims = array<i64: 0, 1>} : (tensor<8x3x5xf32>) -> tensor<5xf32>
  return %1 : tensor<5xf32>
}

// CHECK-LABEL: @integers_scatter_into_the_sum
// CHECK-NEXT: tarry.scatter add %arg0, %arg1, %arg2
// CHECK-NEXT: return
func.func @integers_scatter_into_the_sum(%x: tensor<9xi32>, %u: tensor<2xi32>, %i: tensor<2xi64>) -> tensor<9xi32> {
  %zero = tarry.constant {value = 0 : i32} : tensor<9xi32>
  %0 = tarry.scatter add %zero, %u, %i {dims = array<i64: -1>} : (tensor<9xi32>, tensor<2xi32>, tensor<2xi64>) -> tensor<9xi32>
  %1 = tarry.map add %0, %x : (tensor<9xi32>, tensor<9xi32>) -> tensor<9xi32>
  return %1 : tensor<9xi32>
}

// Small updates must add up before they meet a large float.
// CHECK-LABEL: @floats_scatter_into_zeros
// CHECK: %[[UPDATES:.*]] = tarry.scatter add
// CHECK-NEXT: tarry.map add %[[UPDATES]], %arg0
func.func @floats_scatter_into_zeros(%x: tensor<9xf32>, %u: tensor<2xf32>, %i: tensor<2xi64>) -> tensor<9xf32> {
  %zero = tarry.constant {value = 0.0 : f32} : tensor<9xf32>
  %0 = tarry.scatter add %zero, %u, %i {dims = array<i64: -1>} : (tensor<9xf32>, tensor<2xf32>, tensor<2xi64>) -> tensor<9xf32>
  %1 = tarry.map add %0, %x : (tensor<9xf32>, tensor<9xf32>) -> tensor<9xf32>
  return %1 : tensor<9xf32>
}

// A reciprocal would round twice, and overflows for a subnormal number.
// CHECK-LABEL: @exponent_over_a_number
// CHECK: %[[QUOTIENT:.*]] = tarry.map div %arg0
// CHECK-NEXT: tarry.map exp %[[QUOTIENT]]
func.func @exponent_over_a_number(%x: tensor<4xf32>, %number: tensor<f32> {tarry.scalar}) -> tensor<4xf32> {
  %0 = tarry.reindex %number {dims = array<i64>} : (tensor<f32>) -> tensor<4xf32>
  %1 = tarry.map div %x, %0 : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %2 = tarry.map exp %1 : (tensor<4xf32>) -> tensor<4xf32>
  return %2 : tensor<4xf32>
}

// Adding +0 and subtracting -0 turn -0 into +0. The other two change nothing.
// CHECK-LABEL: @signed_zeros
// CHECK: %[[SUM:.*]] = tarry.map add %arg0
// CHECK-NEXT: %[[DIFFERENCE:.*]] = tarry.map sub %arg0
// CHECK-NEXT: return %[[SUM]], %[[DIFFERENCE]], %arg0, %arg0, %[[SUM]]
func.func @signed_zeros(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %plus = tarry.constant {value = 0.0 : f32} : tensor<4xf32>
  %minus = tarry.constant {value = -0.0 : f32} : tensor<4xf32>
  %0 = tarry.map add %x, %plus : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %1 = tarry.map sub %x, %minus : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %2 = tarry.map add %x, %minus : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %3 = tarry.map sub %x, %plus : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %4 = tarry.map add %plus, %0 : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %0, %1, %2, %3, %4 : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}

// CHECK-LABEL: @empties
// CHECK-NEXT: tarry.constant {{.*}} : tensor<3x0xf32>
// CHECK-NEXT: tarry.constant {value = 0xFF800000 : f32} : tensor<3xf32>
// CHECK-NEXT: tarry.constant {value = 0.000000e+00 : f32} : tensor<3x3xf32>
// CHECK-NEXT: return {{.*}}, %arg2 :
func.func @empties(%x: tensor<3x0xf32>, %y: tensor<0x3xf32>, %z: tensor<3x2xf32>) -> (tensor<3x0xf32>, tensor<3xf32>, tensor<3x3xf32>, tensor<3x2xf32>) {
  %0 = tarry.map exp %x : (tensor<3x0xf32>) -> tensor<3x0xf32>
  %1 = tarry.reduce max %x {dims = array<i64: 1>} : (tensor<3x0xf32>) -> tensor<3xf32>
  %2 = tarry.dot %x, %y : (tensor<3x0xf32>, tensor<0x3xf32>) -> tensor<3x3xf32>
  %3 = tarry.concatenate %x, %z {dim = 1} : (tensor<3x0xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  return %0, %1, %2, %3 : tensor<3x0xf32>, tensor<3xf32>, tensor<3x3xf32>, tensor<3x2xf32>
}

// CHECK-LABEL: @repeated_check
// CHECK-NEXT: %[[FIRST:.*]] = tarry.check {{.*}} origin = 1
// CHECK-NEXT: return %[[FIRST]], %[[FIRST]]
func.func @repeated_check(%i: tensor<4xi64>, %valid: tensor<4xi1>) -> (tensor<4xi64>, tensor<4xi64>) {
  %0 = tarry.check %i, %valid {message = "{}", origin = 1} : (tensor<4xi64>, tensor<4xi1>) -> tensor<4xi64>
  %1 = tarry.check %i, %valid {message = "{}", origin = 2} : (tensor<4xi64>, tensor<4xi1>) -> tensor<4xi64>
  return %0, %1 : tensor<4xi64>, tensor<4xi64>
}
