// Programs that the generator found faults with, reduced. Each runs on every kind of target.

// The stride of the short inner loop equals its size, so it was taken for its own outer loop.
func.func @main(%x: tensor<2x4x3x2xcomplex<f64>>, %fill: tensor<complex<f64>>) -> tensor<2x4x3x3xcomplex<f64>> {
  %0 = stablehlo.pad %x, %fill, low = [0, 0, 0, 1], high = [0, 0, 0, 0], interior = [0, 0, 0, 0]
      : (tensor<2x4x3x2xcomplex<f64>>, tensor<complex<f64>>) -> tensor<2x4x3x3xcomplex<f64>>
  return %0 : tensor<2x4x3x3xcomplex<f64>>
}
