// RUN: stepwell opt %s --passes=stablehlo-preprocess --split-input-file | filecheck %s

// CHECK-LABEL: func.func @layout
// CHECK: %[[X:.*]] = stablehlo.transpose %arg0, dims = [0, 2, 3, 1]
// CHECK: %[[K:.*]] = stablehlo.transpose %arg1, dims = [3, 2, 1, 0]
// CHECK: %[[Y:.*]] = stablehlo.convolution(%[[X]], %[[K]]) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]
// CHECK: stablehlo.transpose %[[Y]], dims = [3, 1, 0, 2]
func.func @layout(%x: tensor<2x3x5x6xf32>, %k: tensor<4x3x2x3xf32>) -> tensor<4x2x2x5xf32> {
  %0 = stablehlo.convolution(%x, %k) dim_numbers = [b, f, 0, 1]x[o, i, 1, 0]->[f, 0, b, 1], window = {stride = [2, 1]}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<2x3x5x6xf32>, tensor<4x3x2x3xf32>) -> tensor<4x2x2x5xf32>
  return %0 : tensor<4x2x2x5xf32>
}

// -----

// CHECK-LABEL: func.func @widened_by_own_signedness
// CHECK-NEXT: stablehlo.dot %arg0, %arg1 : (tensor<2x8xui8>, tensor<8x3xi8>) -> tensor<2x3xi32>
func.func @widened_by_own_signedness(%x: tensor<2x8xui8>, %y: tensor<8x3xi8>) -> tensor<2x3xi32> {
  %0 = stablehlo.convert %x : (tensor<2x8xui8>) -> tensor<2x8xi32>
  %1 = stablehlo.convert %y : (tensor<8x3xi8>) -> tensor<8x3xi32>
  %2 = stablehlo.dot %0, %1 : (tensor<2x8xi32>, tensor<8x3xi32>) -> tensor<2x3xi32>
  return %2 : tensor<2x3xi32>
}

// -----

// A negative i8 changes its value as a ui16, and an i32 may as an f32.
// CHECK-LABEL: func.func @converts_that_change_values
// CHECK: stablehlo.dot %{{.*}} : (tensor<8xui16>, tensor<8xui16>) -> tensor<ui32>
// CHECK: stablehlo.dot %{{.*}} : (tensor<8xf32>, tensor<8xi8>) -> tensor<f64>
func.func @converts_that_change_values(%x: tensor<8xi8>, %y: tensor<8xi32>) -> (tensor<ui32>, tensor<f64>) {
  %0 = stablehlo.convert %x : (tensor<8xi8>) -> tensor<8xui16>
  %1 = stablehlo.dot %0, %0 : (tensor<8xui16>, tensor<8xui16>) -> tensor<ui32>
  %2 = stablehlo.convert %y : (tensor<8xi32>) -> tensor<8xf32>
  %3 = stablehlo.convert %x : (tensor<8xi8>) -> tensor<8xf32>
  %4 = stablehlo.dot %2, %3 : (tensor<8xf32>, tensor<8xf32>) -> tensor<f64>
  return %1, %4 : tensor<ui32>, tensor<f64>
}

// -----

// CHECK-LABEL: func.func @one_widened_operand_stays
// CHECK: stablehlo.convert
// CHECK: stablehlo.convolution{{.*}} : (tensor<1x13x6144xf32>, tensor<4x1x6144xf32>)
func.func @one_widened_operand_stays(%x: tensor<1x6144x13xbf16>, %k: tensor<6144x1x4xf32>) -> tensor<1x6144x16xf32> {
  %0 = stablehlo.convert %x : (tensor<1x6144x13xbf16>) -> tensor<1x6144x13xf32>
  %1 = stablehlo.convolution(%0, %k) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {pad = [[3, 3]]}
    {batch_group_count = 1 : i64, feature_group_count = 6144 : i64} : (tensor<1x6144x13xf32>, tensor<6144x1x4xf32>) -> tensor<1x6144x16xf32>
  return %1 : tensor<1x6144x16xf32>
}

// -----

// CHECK-LABEL: func.func @two_widened_operands_fold
// CHECK-NOT: stablehlo.convert
// CHECK: stablehlo.convolution{{.*}} : (tensor<1x13x8xbf16>, tensor<4x1x8xbf16>) -> tensor<1x16x8xf32>
func.func @two_widened_operands_fold(%x: tensor<1x8x13xbf16>, %k: tensor<8x1x4xbf16>) -> tensor<1x8x16xf32> {
  %0 = stablehlo.convert %x : (tensor<1x8x13xbf16>) -> tensor<1x8x13xf32>
  %1 = stablehlo.convert %k : (tensor<8x1x4xbf16>) -> tensor<8x1x4xf32>
  %2 = stablehlo.convolution(%0, %1) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0], window = {pad = [[3, 3]]}
    {batch_group_count = 1 : i64, feature_group_count = 8 : i64} : (tensor<1x8x13xf32>, tensor<8x1x4xf32>) -> tensor<1x8x16xf32>
  return %2 : tensor<1x8x16xf32>
}
