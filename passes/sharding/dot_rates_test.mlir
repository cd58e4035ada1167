// On tensor cores a product is over before a split would have paid for itself.

// RUN: tarry-opt --split-input-file --shard="speeds=5e13,3e12,3e11,1e-4 tf32-speed=4e14 bf16-speed=8e14" %s | FileCheck %s --check-prefixes=CHECK,EACH
// RUN: tarry-opt --split-input-file --shard="speeds=5e13,3e12,3e11,1e-4" %s | FileCheck %s --check-prefixes=CHECK,ONE

// CHECK: Splits the work
// CHECK: func @f32_0
func.func @f32(%x: tensor<4096x2048xf32>, %w: tensor<2048x2048xf32>) -> tensor<4096x2048xf32> {
  %y = tarry.dot %x, %w : (tensor<4096x2048xf32>, tensor<2048x2048xf32>) -> tensor<4096x2048xf32>
  return %y : tensor<4096x2048xf32>
}

// -----

// EACH: Declines a split
// ONE: Splits the work
// CHECK: func @tf32_0
func.func @tf32(%x: tensor<4096x2048xf32>, %w: tensor<2048x2048xf32>) -> tensor<4096x2048xf32> {
  %y = tarry.dot %x, %w {allow_tf32} : (tensor<4096x2048xf32>, tensor<2048x2048xf32>) -> tensor<4096x2048xf32>
  return %y : tensor<4096x2048xf32>
}

// -----

// EACH: Declines a split
// ONE: Splits the work
// CHECK: func @bf16_0
func.func @bf16(%x: tensor<4096x2048xbf16>, %w: tensor<2048x2048xbf16>) -> tensor<4096x2048xbf16> {
  %y = tarry.dot %x, %w : (tensor<4096x2048xbf16>, tensor<2048x2048xbf16>) -> tensor<4096x2048xbf16>
  return %y : tensor<4096x2048xbf16>
}
