// RUN: tarry-opt --split-input-file --shard="devices=4 memory-budget=9000000" %s | FileCheck %s
// RUN: tarry-opt --split-input-file --shard="hosts=2 devices=4 memory-budget=9000000 speeds=1e11,1e10,5e10,1e-6,1e9,1e-5" %s | FileCheck %s --check-prefix=MESH

!x = tensor<16384x32xf32>
!w = tensor<32x32xf32>

// A step that fits, with weights too small to matter, keeps them whole.
// CHECK-LABEL: func @fits_0
// CHECK-SAME: tensor<32x32xf32> {tarry.sharding = {}}
// CHECK-NOT: all_gather
// CHECK: tarry.all_reduce
func.func @fits(%x: !x, %w: !w) -> (!w {tarry.donor = 1}) {
  %y = tarry.dot %x, %w : (!x, !w) -> !x
  %xt = tarry.reindex %x {dims = array<i64: 1, 0>} : (!x) -> tensor<32x16384xf32>
  %g = tarry.dot %xt, %y : (tensor<32x16384xf32>, !x) -> !w
  %new = tarry.map sub %w, %g : (!w, !w) -> !w
  return %new : !w
}

// -----

!x = tensor<1x1024xf32>
!h = tensor<1x2048xf32>

// One row has no batch to split, and the weights do not fit. So they are split
// along the hidden width, and only the output travels.
// CHECK-LABEL: func @one_row_0
// CHECK-SAME: tensor<1024x512xf32> {tarry.sharding = {device = array<i64: 1, 1>}}
// CHECK-SAME: tensor<512x1024xf32> {tarry.sharding = {device = array<i64: 0, 1>}}
// CHECK-NOT: all_gather
// CHECK: tarry.all_reduce add {{.*}} -> tensor<1x1024xf32>
func.func @one_row(%x: !x, %up: tensor<1024x2048xf32> {tarry.sharding = {}, tarry.splittable},
                   %down: tensor<2048x1024xf32> {tarry.sharding = {}, tarry.splittable}) -> !x {
  %h = tarry.dot %x, %up : (!x, tensor<1024x2048xf32>) -> !h
  %a = tarry.map tanh %h : (!h) -> !h
  %y = tarry.dot %a, %down : (!h, tensor<2048x1024xf32>) -> !x
  %sum = tarry.map add %x, %y : (!x, !x) -> !x
  return %sum : !x
}

// -----

!table = tensor<40000x64xf32>
!rows = tensor<8x64xf32>
!indices = tensor<8x64xi64>

// Each device reads and updates its own rows of a table that it could not hold.
// CHECK-LABEL: func @table_0
// CHECK-SAME: tensor<10000x64xf32> {tarry.sharding = {device = array<i64: 0, 1>}}
// CHECK-NOT: tensor<40000x
// CHECK: tarry.scatter add {{.*}} -> tensor<10000x64xf32>
// CHECK-LABEL: func @table_1
func.func @table(%i: !indices, %table: !table {tarry.sharding = {device = array<i64: 0, 1>}}) -> (!table {tarry.donor = 1}) {
  %rows = tarry.gather %table, %i {dims = array<i64: -1, 1>} : (!table, !indices) -> !rows
  %step = tarry.map tanh %rows : (!rows) -> !rows
  %new = tarry.scatter add %table, %step, %i {dims = array<i64: -1, 1>} : (!table, !rows, !indices) -> !table
  return %new : !table
}

// -----

!x = tensor<4096x256xf32>
!w = tensor<256x256xf32>

// The gradient is reduced within each host first, so that a device sends only
// its quarter to the other host.
// CHECK-LABEL: func @staged_0
// MESH-LABEL: func @staged_0
// MESH: tarry.all_gather %arg1 {axes = ["device"]
// MESH: %[[PART:[0-9]+]] = tarry.reduce_scatter add {{.*}} {axes = ["device"], {{.*}} -> tensor<64x256xf32>
// MESH: tarry.all_reduce add %[[PART]] {axes = ["host"]}
// MESH: tarry.map sub {{.*}} -> tensor<64x256xf32>
func.func @staged(%x: !x, %w: !w {tarry.sharding = {device = array<i64: 0, 1>}}) -> (!w {tarry.donor = 1}) {
  %y = tarry.dot %x, %w : (!x, !w) -> !x
  %xt = tarry.reindex %x {dims = array<i64: 1, 0>} : (!x) -> tensor<256x4096xf32>
  %g = tarry.dot %xt, %y : (tensor<256x4096xf32>, !x) -> !w
  %new = tarry.map sub %w, %g : (!w, !w) -> !w
  return %new : !w
}
