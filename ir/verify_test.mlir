// RUN: tarry-opt %s --split-input-file --verify-diagnostics

func.func @f() {
  // expected-error @+1 {{needs a value of the element type}}
  %0 = tarry.constant {value = 1 : i32} : tensor<2xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{must give i64}}
  %0 = tarry.iota {start = 0, strides = array<i64: 1>} : tensor<2xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{needs a stride for each dimension}}
  %0 = tarry.iota {start = 0, strides = array<i64: 1>} : tensor<2x2xi64>
  return
}

// -----

func.func @f(%x: tensor<2xf32>) {
  // expected-error @+1 {{has the wrong number of operands}}
  %0 = tarry.map add %x : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%x: tensor<2xf32>, %y: tensor<3xf32>) {
  // expected-error @+1 {{must keep the shape}}
  %0 = tarry.map add %x, %y : (tensor<2xf32>, tensor<3xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%x: tensor<2xi32>) {
  // expected-error @+1 {{has element types that its function does not take}}
  %0 = tarry.map exp %x : (tensor<2xi32>) -> tensor<2xi32>
  return
}

// -----

func.func @f(%x: tensor<2xf32>) {
  // expected-error @+1 {{has element types that its function does not take}}
  %0 = tarry.map bitcast %x : (tensor<2xf32>) -> tensor<2xi64>
  return
}

// -----

func.func @f(%x: tensor<2xi64>, %y: tensor<2xi8>) {
  // expected-error @+1 {{needs i64 values and an i1 condition}}
  %0 = tarry.check %x, %y {message = ""} : (tensor<2xi64>, tensor<2xi8>) -> tensor<2xi64>
  return
}

// -----

func.func @f(%x: tensor<2xf32>) {
  // expected-error @+1 {{can drop only dimensions of size 1}}
  %0 = tarry.reindex %x {dims = array<i64: -1>} : (tensor<2xf32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{has sizes that do not match}}
  %0 = tarry.reindex %x {dims = array<i64: 1, 0>} : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{must keep the number of elements}}
  %0 = tarry.reshape %x : (tensor<2x3xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{must keep the element type}}
  %0 = tarry.reshape %x : (tensor<2x3xf32>) -> tensor<6xi32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{is out of bounds}}
  %0 = tarry.slice %x {offsets = array<i64: 1>, strides = array<i64: 2>, shifted_dims = array<i64>} : (tensor<4xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{has a zero stride}}
  %0 = tarry.slice %x {offsets = array<i64: 1>, strides = array<i64: 0>, shifted_dims = array<i64>} : (tensor<4xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs a 0-d i64 shift}}
  %0 = tarry.slice %x {offsets = array<i64: 1>, strides = array<i64: 1>, shifted_dims = array<i64: 0>} : (tensor<4xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %y: tensor<2xf32>) {
  // expected-error @+1 {{needs positive strides}}
  %0 = tarry.update_slice %x, %y {offsets = array<i64: 3>, strides = array<i64: -1>, shifted_dims = array<i64>} : (tensor<4xf32>, tensor<2xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %y: tensor<2xf32>) {
  // expected-error @+1 {{must add up the sizes}}
  %0 = tarry.concatenate %x, %y {dim = 0} : (tensor<4xf32>, tensor<2xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>, %y: tensor<2xi32>) {
  // expected-error @+1 {{needs an i64 index of the indexed shape}}
  %0 = tarry.gather %x, %y {dims = array<i64: -1>} : (tensor<4xf32>, tensor<2xi32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%x: tensor<4x4xf32>, %y: tensor<2xf32>, %z: tensor<2xi64>) {
  // expected-error @+1 {{needs one of `dims` for each input dimension}}
  %0 = tarry.scatter add %x, %y, %z {dims = array<i64: -1>} : (tensor<4x4xf32>, tensor<2xf32>, tensor<2xi64>) -> tensor<4x4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{cannot replace}}
  %0 = tarry.reduce replace %x {dims = array<i64: 0>} : (tensor<4xf32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<4x2xf32>) {
  // expected-error @+1 {{must drop the ascending `dims`}}
  %0 = tarry.reduce add %x {dims = array<i64: 1, 0>} : (tensor<4x2xf32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{has no such `dim`}}
  %0 = tarry.scan add %x {dim = 1} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>, %y: tensor<4x5xf32>) {
  // expected-error @+1 {{has sizes that do not match}}
  %0 = tarry.dot %x, %y : (tensor<2x3xf32>, tensor<4x5xf32>) -> tensor<2x5xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>, %y: tensor<3xf32>) {
  // expected-error @+1 {{needs three matrices}}
  %0 = tarry.dot %x, %y : (tensor<3xf32>, tensor<3xf32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<2x4x9xf32>, %y: tensor<5x3x3xf32>) {
  // expected-error @+1 {{has channels that do not match}}
  %0 = tarry.convolution output %x, %y {strides = array<i64: 1>, padding = array<i64: 0>, dilations = array<i64: 1>, groups = 1, input_dims = array<i64: 0, 1, 2>, filter_dims = array<i64: 0, 1, 2>, output_dims = array<i64: 0, 1, 2>} : (tensor<2x4x9xf32>, tensor<5x3x3xf32>) -> tensor<2x5x7xf32>
  return
}

// -----

func.func @f(%x: tensor<2x4x9xf32>, %y: tensor<5x4x3xf32>) {
  // expected-error @+1 {{has spatial sizes that do not match}}
  %0 = tarry.convolution output %x, %y {strides = array<i64: 1>, padding = array<i64: 0>, dilations = array<i64: 1>, groups = 1, input_dims = array<i64: 0, 1, 2>, filter_dims = array<i64: 0, 1, 2>, output_dims = array<i64: 0, 1, 2>} : (tensor<2x4x9xf32>, tensor<5x4x3xf32>) -> tensor<2x5x9xf32>
  return
}

// -----

func.func @f(%x: tensor<2x4x9xf32>, %y: tensor<5x4x3xf32>) {
  // expected-error @+1 {{needs a permutation}}
  %0 = tarry.convolution output %x, %y {strides = array<i64: 1>, padding = array<i64: 0>, dilations = array<i64: 1>, groups = 1, input_dims = array<i64: 0, 1, 1>, filter_dims = array<i64: 0, 1, 1>, output_dims = array<i64: 0, 1, 1>} : (tensor<2x4x9xf32>, tensor<5x4x3xf32>) -> tensor<2x5x7xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{has no such `dim`}}
  %0 = tarry.place %x {dim = 1} : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{must keep the types}}
  %0 = tarry.all_reduce add %x : (tensor<4xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs a `unit` that divides}}
  %0 = tarry.all_gather %x {dim = 0, unit = 3} : (tensor<4xf32>) -> tensor<8xf32>
  return
}
