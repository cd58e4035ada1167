// RUN: tarry-opt --split-input-file --shard="devices=2" %s | FileCheck %s --implicit-check-not=all_
// RUN: tarry-opt --split-input-file --shard="hosts=2 devices=2" %s | FileCheck %s --check-prefix=MESH

!t = tensor<256x256xf32>

// Rows become columns without a copy of the whole on any device.
// CHECK-LABEL: @rows_to_columns_0
// CHECK-NEXT: tarry.all_to_all %arg0 {dim = 0 : i64, to_dim = 1 : i64, {{.*}} : (tensor<128x256xf32>) -> tensor<256x128xf32>
// MESH-LABEL: @rows_to_columns_0
// MESH-SAME: tensor<128x256xf32>
// MESH: return {{.*}} : tensor<256x64xf32>
func.func @rows_to_columns(%x: !t {tarry.sharding = {device = array<i64: 0, 1>}}) -> !t {
  %0 = tarry.place %x {dim = 1} : (!t) -> !t
  return %0 : !t
}

// -----

!t = tensor<256x256xf32>

// Each device gets only its own rows of a sum over the devices.
// CHECK-LABEL: @partial_to_rows_0
// CHECK: tarry.reduce_scatter add {{.*}} : (tensor<256x256xf32>) -> tensor<128x256xf32>
func.func @partial_to_rows(%a: !t, %b: !t) -> !t {
  %columns = tarry.place %a {dim = 1} : (!t) -> !t
  %rows = tarry.place %b {dim = 0} : (!t) -> !t
  %0 = tarry.dot %columns, %rows : (!t, !t) -> !t
  %1 = tarry.place %0 {dim = 0} : (!t) -> !t
  return %1 : !t
}

// -----

!t = tensor<256x256xf32>

// What is split only within each host is gathered only there.
// CHECK-LABEL: @within_a_host_0
// CHECK-NEXT: tarry.all_gather %arg0
// MESH-LABEL: @within_a_host_0
// MESH-NEXT: tarry.all_gather %arg0 {axes = ["device"], dim = 0
func.func @within_a_host(%x: !t {tarry.sharding = {device = array<i64: 0, 1>}}) -> !t {
  %0 = tarry.place %x {dim = -1} : (!t) -> !t
  return %0 : !t
}
