// The sums of the rows of x * y, and exp(x).
func.func @main(%x: tensor<2x3xf32>, %y: tensor<2x3xf32>) -> (tensor<2xf32>, tensor<2x3xf32>) {
  %products = tarry.map mul %x, %y : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  %sums = tarry.reduce add %products {dims = array<i64: 1>} : (tensor<2x3xf32>) -> tensor<2xf32>
  %powers = tarry.map exp %x : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return %sums, %powers : tensor<2xf32>, tensor<2x3xf32>
}
