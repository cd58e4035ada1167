// RUN: tarry-opt --split-input-file --shard="devices=2 policy=always" %s | FileCheck %s --implicit-check-not=all_gather --implicit-check-not=all_reduce

// The batch is split, though the weights have the same shape and share a
// constant with it. They stay whole, even while they are still on the host.
// CHECK-LABEL: func @training_0
// CHECK-SAME: %[[X:[a-z0-9]+]]: tensor<4x8xf32> {tarry.sharding = {device = array<i64: 0, 1>}}
// CHECK-SAME: %[[W:[a-z0-9]+]]: tensor<8x8xf32> {tarry.sharding = {}}
// CHECK-SAME: -> (tensor<8x8xf32> {tarry.donor = 1 : i64, tarry.sharding = {}})
// CHECK: tarry.dot %[[X]], %[[W]] {{.*}} -> tensor<4x8xf32>
// CHECK: %[[PART:[a-z0-9]+]] = tarry.dot {{.*}} (tensor<8x4xf32>, tensor<4x8xf32>)
// CHECK: tarry.all_reduce add %[[PART]]
func.func @training(%x: tensor<8x8xf32>, %w: tensor<8x8xf32>) -> (tensor<8x8xf32> {tarry.donor = 1}) {
  %half = tarry.constant {value = 0.5 : f32} : tensor<8x8xf32>
  %y = tarry.dot %x, %w : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %dy = tarry.map mul %y, %half : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %xt = tarry.reindex %x {dims = array<i64: 1, 0>} : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %dw = tarry.dot %xt, %dy : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %step = tarry.map mul %dw, %half : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %new = tarry.map sub %w, %step : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %new : tensor<8x8xf32>
}

// -----

// Three rows flattened with ten positions are split after 20, not after 15.
// CHECK-LABEL: func @flatten_0
// CHECK-SAME: tensor<2x10x4xf32> {tarry.sharding = {device = array<i64: 0, 1>}}
// CHECK-SAME: -> (tensor<20x4xf32> {tarry.sharding = {device = array<i64: 0, 10>}})
// CHECK-LABEL: func @flatten_1
// CHECK: tarry.reshape {{.*}} (tensor<1x10x4xf32>) -> tensor<10x4xf32>
func.func @flatten(%x: tensor<3x10x4xf32>, %w: tensor<4x4xf32>) -> tensor<30x4xf32> {
  %rows = tarry.reshape %x : (tensor<3x10x4xf32>) -> tensor<30x4xf32>
  %y = tarry.dot %rows, %w : (tensor<30x4xf32>, tensor<4x4xf32>) -> tensor<30x4xf32>
  return %y : tensor<30x4xf32>
}

// -----

// Each device makes its own part of an iota, and slices what is whole.
// CHECK-LABEL: func @hint_0
// CHECK: tarry.iota {start = 7 : i64, {{.*}} : tensor<4x3xi64>
// CHECK-LABEL: func @hint_1
// CHECK-SAME: -> (tensor<4x2xi64> {tarry.sharding = {device = array<i64: 1, 1>}})
// CHECK: tarry.iota {start = 13 : i64, {{.*}} : tensor<4x2xi64>
// CHECK: tarry.slice %arg0 {offsets = array<i64: 0, 3>
// CHECK-NOT: tarry.place
func.func @hint(%x: tensor<4x5xi64> {tarry.sharding = {}}) -> tensor<4x5xi64> {
  %i = tarry.iota {start = 7, strides = array<i64: 10, 2>} : tensor<4x5xi64>
  %split = tarry.place %x {dim = 1} : (tensor<4x5xi64>) -> tensor<4x5xi64>
  %y = tarry.map add %split, %i : (tensor<4x5xi64>, tensor<4x5xi64>) -> tensor<4x5xi64>
  return %y : tensor<4x5xi64>
}

// -----

// All pairs of one split tensor: the vector is gathered, not its broadcast.
// CHECK-LABEL: func @pairs_0
// CHECK: tarry.all_gather %arg0 {{.*}} (tensor<3xf32>) -> tensor<6xf32>
// CHECK: tarry.reduce add {{.*}} (tensor<3x6xf32>) -> tensor<3xf32>
func.func @pairs(%x: tensor<6xf32> {tarry.sharding = {device = array<i64: 0, 1>}}) -> tensor<6xf32> {
  %rows = tarry.reindex %x {dims = array<i64: 0>} : (tensor<6xf32>) -> tensor<6x6xf32>
  %columns = tarry.reindex %x {dims = array<i64: 1>} : (tensor<6xf32>) -> tensor<6x6xf32>
  %d = tarry.map sub %rows, %columns : (tensor<6x6xf32>, tensor<6x6xf32>) -> tensor<6x6xf32>
  %y = tarry.reduce add %d {dims = array<i64: 1>} : (tensor<6x6xf32>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}

// -----

// An op that cannot be split runs whole, and its result returns to the donor's
// placement.
// CHECK-LABEL: func @in_place_0
// CHECK-SAME: -> (tensor<3xf32> {tarry.donor = 0 : i64, tarry.sharding = {device = array<i64: 0, 1>}})
// CHECK: tarry.all_gather
// CHECK: tarry.scan add {{.*}} -> tensor<6xf32>
// CHECK-LABEL: func @in_place_1
// CHECK: tarry.all_gather
// CHECK: tarry.slice {{.*}} {offsets = array<i64: 3>
func.func @in_place(%x: tensor<6xf32> {tarry.sharding = {device = array<i64: 0, 1>}}) -> (tensor<6xf32> {tarry.donor = 0}) {
  %y = tarry.scan add %x {dim = 0} : (tensor<6xf32>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}

// -----

// A hint moves a tensor, which then cannot take its donor's memory.
// CHECK-LABEL: func @replicate_0
// CHECK-SAME: -> (tensor<6xf32> {tarry.sharding = {}})
// CHECK: tarry.all_gather
func.func @replicate(%x: tensor<6xf32> {tarry.sharding = {device = array<i64: 0, 1>}}) -> (tensor<6xf32> {tarry.donor = 0}) {
  %y = tarry.place %x {dim = -1} : (tensor<6xf32>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}
