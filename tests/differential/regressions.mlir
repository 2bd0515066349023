// Programs that the generator found faults with, reduced. Each runs on every kind of target.

// The stride of the short inner loop equals its size, so it was taken for its own outer loop.
func.func @main(%x: tensor<2x4x3x2xcomplex<f64>>, %fill: tensor<complex<f64>>) -> tensor<2x4x3x3xcomplex<f64>> {
  %0 = stablehlo.pad %x, %fill, low = [0, 0, 0, 1], high = [0, 0, 0, 0], interior = [0, 0, 0, 0]
      : (tensor<2x4x3x2xcomplex<f64>>, tensor<complex<f64>>) -> tensor<2x4x3x3xcomplex<f64>>
  return %0 : tensor<2x4x3x3xcomplex<f64>>
}

// -----

// %t is made in its place in the concatenation, updated elsewhere, and needed after the update has taken that place.
func.func @main(%x: tensor<8x5xf32>, %row: tensor<1x5xf32>, %i: tensor<f32>) -> (tensor<9x5xf32>, tensor<8x5xf32>) {
  %t = stablehlo.tanh %x : tensor<8x5xf32>
  %at = stablehlo.convert %i : (tensor<f32>) -> tensor<i32>
  %u = stablehlo.dynamic_update_slice %t, %row, %at, %at
      : (tensor<8x5xf32>, tensor<1x5xf32>, tensor<i32>, tensor<i32>) -> tensor<8x5xf32>
  %c = stablehlo.concatenate %row, %u, dim = 0 : (tensor<1x5xf32>, tensor<8x5xf32>) -> tensor<9x5xf32>
  %m = stablehlo.subtract %t, %x : tensor<8x5xf32>
  return %c, %m : tensor<9x5xf32>, tensor<8x5xf32>
}

// -----

// One splat is read twice, so the second read was merged into the first after that had become a scalar.
func.func @main(%x: tensor<5xf32>) -> tensor<5xf32> {
  %three = arith.constant dense<3.0> : tensor<5xf32>
  %0 = linalg.generic {
    indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>, affine_map<(i) -> (i)>],
    iterator_types = ["parallel"]
  } ins(%three, %x : tensor<5xf32>, tensor<5xf32>) outs(%three : tensor<5xf32>) {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %product = arith.mulf %a, %b : f32
    %sum = arith.addf %product, %c : f32
    linalg.yield %sum : f32
  } -> tensor<5xf32>
  return %0 : tensor<5xf32>
}

// -----

// With NEON's schedule, a signed dot promised that no activation is -128, which x86 code then relied on.
func.func @main(%x: tensor<40x64xi8>, %w: tensor<48x64xi8>) -> tensor<40x48xi32> {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [1] : (tensor<40x64xi8>, tensor<48x64xi8>) -> tensor<40x48xi32>
  return %0 : tensor<40x48xi32>
}

// -----

// The body that unpacks the weights was copied from one with a gather, and the copy's use of %table outlived it.
func.func @main(%table: tensor<9x16xf32>, %rows: tensor<3x1xi32>) -> tensor<3x2xf32> {
  %x = "stablehlo.gather"(%table, %rows) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 16>}> : (tensor<9x16xf32>, tensor<3x1xi32>) -> tensor<3x16xf32>
  %q = stablehlo.constant dense<[[1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7, 0], [7, 6, 5, 4, 3, 2, 1, 0, -1, -2, -3, -4, -5, -6, -7, -8]]> : tensor<2x16xi4>
  %w = stablehlo.convert %q : (tensor<2x16xi4>) -> tensor<2x16xf32>
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [1] : (tensor<3x16xf32>, tensor<2x16xf32>) -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}
