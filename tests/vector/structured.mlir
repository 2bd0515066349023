// Programs of one structured op. The tests also run them with memrefs for tensors.

func.func @matmul(%a: tensor<5x7xf32>, %b: tensor<7x6xf32>, %c: tensor<5x6xf32>) -> tensor<5x6xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<5x7xf32>, tensor<7x6xf32>) outs(%c : tensor<5x6xf32>) -> tensor<5x6xf32>
  return %r : tensor<5x6xf32>
}

// -----

func.func @widening_batch_matmul(%a: tensor<2x3x5xi8>, %b: tensor<2x5x4xi8>, %c: tensor<2x3x4xi32>) -> tensor<2x3x4xi32> {
  %r = linalg.batch_matmul ins(%a, %b : tensor<2x3x5xi8>, tensor<2x5x4xi8>) outs(%c : tensor<2x3x4xi32>) -> tensor<2x3x4xi32>
  return %r : tensor<2x3x4xi32>
}

// -----

func.func @dot(%a: tensor<7xi32>, %b: tensor<7xi32>, %c: tensor<i32>) -> tensor<i32> {
  %r = linalg.dot ins(%a, %b : tensor<7xi32>, tensor<7xi32>) outs(%c : tensor<i32>) -> tensor<i32>
  return %r : tensor<i32>
}

// -----

func.func @fill(%x: f32, %c: tensor<3x5xf32>) -> tensor<3x5xf32> {
  %r = linalg.fill ins(%x : f32) outs(%c : tensor<3x5xf32>) -> tensor<3x5xf32>
  return %r : tensor<3x5xf32>
}

// -----

func.func @transposed_broadcast(%a: tensor<5x2x3xf32>, %b: tensor<f32>, %s: f32, %c: tensor<4x5x3xf32>) -> tensor<4x5x3xf32> {
  %r = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (k, 1, i)>, affine_map<(i, j, k) -> ()>, affine_map<(i, j, k) -> (j, k, i)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%a, %b : tensor<5x2x3xf32>, tensor<f32>) outs(%c : tensor<4x5x3xf32>) {
  ^bb0(%x: f32, %y: f32, %old: f32):
    %two = arith.constant 2.0 : f32
    %scale = arith.mulf %s, %two : f32
    %0 = arith.mulf %x, %scale : f32
    %1 = arith.cmpf olt, %0, %old : f32
    %2 = arith.select %1, %y, %0 : f32
    linalg.yield %2 : f32
  } -> tensor<4x5x3xf32>
  return %r : tensor<4x5x3xf32>
}

// -----

func.func @indices_and_lookup(%table: tensor<9x5xi64>, %c: tensor<3x5x2xi64>) -> tensor<3x5x2xi64> {
  %r = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, j, k)>], iterator_types = ["parallel", "parallel", "parallel"]} outs(%c : tensor<3x5x2xi64>) {
  ^bb0(%old: i64):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %k = linalg.index 2 : index
    %row = affine.apply affine_map<(a)[b] -> (a * 3 + b + 1)>(%i)[%k]
    %0 = tensor.extract %table[%row, %j] : tensor<9x5xi64>
    %1 = arith.index_cast %j : index to i64
    %2 = arith.addi %0, %1 : i64
    linalg.yield %2 : i64
  } -> tensor<3x5x2xi64>
  return %r : tensor<3x5x2xi64>
}

// -----

func.func @two_reductions(%a: tensor<5x3x4xf32>, %most: tensor<4x5xf32>, %sum: tensor<4x5xf32>) -> (tensor<4x5xf32>, tensor<4x5xf32>) {
  %r:2 = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, j, k)>, affine_map<(i, j, k) -> (k, i)>, affine_map<(i, j, k) -> (k, i)>], iterator_types = ["parallel", "reduction", "parallel"]} ins(%a : tensor<5x3x4xf32>) outs(%most, %sum : tensor<4x5xf32>, tensor<4x5xf32>) {
  ^bb0(%x: f32, %m: f32, %s: f32):
    %one = arith.constant 1.0 : f32
    %0 = arith.maximumf %m, %x : f32
    %1 = arith.addf %x, %one : f32
    %2 = arith.addf %1, %s : f32
    linalg.yield %0, %2 : f32, f32
  } -> (tensor<4x5xf32>, tensor<4x5xf32>)
  return %r#0, %r#1 : tensor<4x5xf32>, tensor<4x5xf32>
}

// -----

func.func @conv_1d(%a: tensor<9xf32>, %b: tensor<3xf32>, %c: tensor<7xf32>) -> tensor<7xf32> {
  %r = linalg.conv_1d ins(%a, %b : tensor<9xf32>, tensor<3xf32>) outs(%c : tensor<7xf32>) -> tensor<7xf32>
  return %r : tensor<7xf32>
}

// -----

func.func @strided_conv_nwc(%a: tensor<2x13x3xi8>, %b: tensor<2x3x4xi8>, %c: tensor<2x4x4xi32>) -> tensor<2x4x4xi32> {
  %r = linalg.conv_1d_nwc_wcf {dilations = dense<2> : tensor<1xi64>, strides = dense<3> : tensor<1xi64>} ins(%a, %b : tensor<2x13x3xi8>, tensor<2x3x4xi8>) outs(%c : tensor<2x4x4xi32>) -> tensor<2x4x4xi32>
  return %r : tensor<2x4x4xi32>
}

// -----

func.func @conv_ncw(%a: tensor<2x3x7xf32>, %b: tensor<4x3x3xf32>, %c: tensor<2x4x5xf32>) -> tensor<2x4x5xf32> {
  %r = linalg.conv_1d_ncw_fcw ins(%a, %b : tensor<2x3x7xf32>, tensor<4x3x3xf32>) outs(%c : tensor<2x4x5xf32>) -> tensor<2x4x5xf32>
  return %r : tensor<2x4x5xf32>
}

// -----

func.func @depthwise(%a: tensor<2x11x3xi8>, %b: tensor<3x3xi8>, %c: tensor<2x7x3xi16>) -> tensor<2x7x3xi16> {
  %r = linalg.depthwise_conv_1d_nwc_wc {dilations = dense<2> : vector<1xi64>, strides = dense<1> : vector<1xi64>} ins(%a, %b : tensor<2x11x3xi8>, tensor<3x3xi8>) outs(%c : tensor<2x7x3xi16>) -> tensor<2x7x3xi16>
  return %r : tensor<2x7x3xi16>
}

// -----

func.func @strided_depthwise_ncw(%a: tensor<1x3x9xf32>, %b: tensor<3x2xf32>, %c: tensor<1x3x4xf32>) -> tensor<1x3x4xf32> {
  %r = linalg.depthwise_conv_1d_ncw_cw {dilations = dense<1> : vector<1xi64>, strides = dense<2> : vector<1xi64>} ins(%a, %b : tensor<1x3x9xf32>, tensor<3x2xf32>) outs(%c : tensor<1x3x4xf32>) -> tensor<1x3x4xf32>
  return %r : tensor<1x3x4xf32>
}

// -----

func.func @depthwise_multiplier(%a: tensor<1x6x3xf32>, %b: tensor<2x3x2xf32>, %c: tensor<1x5x3x2xf32>) -> tensor<1x5x3x2xf32> {
  %r = linalg.depthwise_conv_1d_nwc_wcm ins(%a, %b : tensor<1x6x3xf32>, tensor<2x3x2xf32>) outs(%c : tensor<1x5x3x2xf32>) -> tensor<1x5x3x2xf32>
  return %r : tensor<1x5x3x2xf32>
}

// -----

func.func @pooling(%a: tensor<2x9x3xf32>, %b: tensor<3xf32>, %c: tensor<2x4x3xf32>) -> tensor<2x4x3xf32> {
  %r = linalg.pooling_nwc_max {dilations = dense<1> : tensor<1xi64>, strides = dense<2> : tensor<1xi64>} ins(%a, %b : tensor<2x9x3xf32>, tensor<3xf32>) outs(%c : tensor<2x4x3xf32>) -> tensor<2x4x3xf32>
  return %r : tensor<2x4x3xf32>
}
