// Neither decision may hang on a measurement, however far off it is.

// RUN: tarry-opt --split-input-file --shard="storable-bytes=1000000 speeds=1e3,1e12,1e15,1e-12" %s | FileCheck %s
// RUN: tarry-opt --split-input-file --shard="storable-bytes=1000000 speeds=1e15,1e3,1e15,1e-12" %s | FileCheck %s
// RUN: tarry-opt --split-input-file --shard="storable-bytes=1000000 speeds=1e3,1e3,1e15,1e-12 devices=64" %s | FileCheck %s
// RUN: tarry-opt --split-input-file --shard="storable-bytes=1000000 speeds=1e15,1e15,1e3,10" %s | FileCheck %s

// CHECK: Declines a split
// CHECK: func @microsecond_0(%arg0: tensor<64x32xf32>
func.func @microsecond(%x: tensor<64x32xf32>, %w: tensor<32x32xf32>) -> tensor<64x32xf32> {
  %y = tarry.dot %x, %w : (tensor<64x32xf32>, tensor<32x32xf32>) -> tensor<64x32xf32>
  return %y : tensor<64x32xf32>
}

// -----

// CHECK: Splits the work
// CHECK: func @too_large_for_one_device_0(%arg0: tensor<{{512|16}}x64xf32>
func.func @too_large_for_one_device(%x: tensor<1024x64xf32>, %w: tensor<64x512xf32>) -> tensor<1024x512xf32> {
  %y = tarry.dot %x, %w : (tensor<1024x64xf32>, tensor<64x512xf32>) -> tensor<1024x512xf32>
  return %y : tensor<1024x512xf32>
}
