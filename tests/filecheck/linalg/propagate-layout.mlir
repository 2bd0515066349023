// RUN: stepwell opt %s --passes=tensor-decompose,linalg-propagate-layout | filecheck %s
// VALUES: tolerance=1e-5

// CHECK-LABEL: @past_elementwise_ops_and_slices
// CHECK: ins(%arg0 : tensor<4x6xf32>) outs(%{{.*}} : tensor<4x6xf32>)
// CHECK: math.tanh
// CHECK: tensor.extract_slice %{{.*}}[0, 1] [4, 3] [1, 2]
// CHECK: ins(%{{.*}} : tensor<4x3xf32>) outs(%{{.*}} : tensor<3x4xf32>)
func.func @past_elementwise_ops_and_slices(%x: tensor<4x6xf32>) -> tensor<3x4xf32> {
  %e = tensor.empty() : tensor<6x4xf32>
  %t = linalg.transpose ins(%x : tensor<4x6xf32>) outs(%e : tensor<6x4xf32>) permutation = [1, 0]
  %y = math.tanh %t : tensor<6x4xf32>
  %r = tensor.extract_slice %y[1, 0] [3, 4] [2, 1] : tensor<6x4xf32> to tensor<3x4xf32>
  return %r : tensor<3x4xf32>
}

// CHECK-LABEL: @into_the_maps_of_a_product
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0, %arg1 : tensor<4x6xf32>, tensor<4x5xf32>) outs(%arg2 : tensor<6x5xf32>)
func.func @into_the_maps_of_a_product(%x: tensor<4x6xf32>, %w: tensor<4x5xf32>, %y: tensor<6x5xf32>) -> tensor<6x5xf32> {
  %e = tensor.empty() : tensor<6x4xf32>
  %t = linalg.transpose ins(%x : tensor<4x6xf32>) outs(%e : tensor<6x4xf32>) permutation = [1, 0]
  %r = linalg.matmul ins(%t, %w : tensor<6x4xf32>, tensor<4x5xf32>) outs(%y : tensor<6x5xf32>) -> tensor<6x5xf32>
  return %r : tensor<6x5xf32>
}

// CHECK-LABEL: @features_go_innermost
// CHECK: "reduction"{{.*}} outs(%{{.*}} : tensor<1x4x5x8xf32>)
// CHECK: ins(%{{.*}} : tensor<1x4x5x8xf32>) outs(%{{.*}} : tensor<1x8x4x5xf32>)
func.func @features_go_innermost(%x: tensor<1x2x6x7xf32>, %w: tensor<8x2x3x3xf32>) -> tensor<1x8x4x5xf32> {
  %zero = arith.constant dense<0.0> : tensor<1x8x4x5xf32>
  %r = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x2x6x7xf32>, tensor<8x2x3x3xf32>) outs(%zero : tensor<1x8x4x5xf32>) -> tensor<1x8x4x5xf32>
  return %r : tensor<1x8x4x5xf32>
}

// The axes that the reshape joins are not stored in its order, so the transpose must happen first.
// CHECK-LABEL: @stopped_by_a_reshape
// CHECK: linalg.transpose
// CHECK-NEXT: tensor.collapse_shape
func.func @stopped_by_a_reshape(%x: tensor<4x6xf32>) -> tensor<24xf32> {
  %e = tensor.empty() : tensor<6x4xf32>
  %t = linalg.transpose ins(%x : tensor<4x6xf32>) outs(%e : tensor<6x4xf32>) permutation = [1, 0]
  %r = tensor.collapse_shape %t [[0, 1]] : tensor<6x4xf32> into tensor<24xf32>
  return %r : tensor<24xf32>
}
