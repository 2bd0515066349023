// RUN: stepwell opt %s --passes=tensor-decompose,linalg-fold-constants | filecheck %s
// RUN: stepwell opt %s --passes=tensor-decompose,linalg-fold-constants --remarks 2>&1 | filecheck %s --check-prefix=REMARK

// CHECK-LABEL: @arithmetic
// CHECK-NEXT: arith.constant dense<[3.000000e+00, 8.000000e+00, 1.500000e+01]>
// CHECK-NEXT: return
func.func @arithmetic() -> tensor<3xf32> {
  %a = arith.constant dense<[1.0, 4.0, 9.0]> : tensor<3xf32>
  %b = arith.constant dense<[3.0, 4.0, 5.0]> : tensor<3xf32>
  %root = math.sqrt %a : tensor<3xf32>
  %r = arith.mulf %root, %b : tensor<3xf32>
  return %r : tensor<3xf32>
}

// CHECK-LABEL: @through_views
// CHECK-NEXT: arith.constant dense<[4, 16, 36]>
// CHECK-NEXT: return
func.func @through_views() -> tensor<3xi32> {
  %a = arith.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %flat = tensor.collapse_shape %a [[0, 1]] : tensor<2x3xi32> into tensor<6xi32>
  %even = tensor.extract_slice %flat[1] [3] [2] : tensor<6xi32> to tensor<3xi32>
  %r = arith.muli %even, %even : tensor<3xi32>
  return %r : tensor<3xi32>
}

// CHECK-LABEL: @concatenation
// CHECK-NEXT: arith.constant dense<[1, 2, 3, 4, 5]>
// CHECK-NEXT: return
func.func @concatenation() -> tensor<5xi32> {
  %a = arith.constant dense<[1, 2]> : tensor<2xi32>
  %b = arith.constant dense<[3, 4, 5]> : tensor<3xi32>
  %r = tensor.concat dim(0) %a, %b : (tensor<2xi32>, tensor<3xi32>) -> tensor<5xi32>
  return %r : tensor<5xi32>
}

// CHECK-LABEL: @narrow_weights_stay_narrow
// CHECK: tensor<4xi8>
// CHECK: arith.sitofp
// REMARK: the result is larger than the constants it is made from
func.func @narrow_weights_stay_narrow() -> tensor<4xf32> {
  %q = arith.constant dense<[1, -2, 3, -4]> : tensor<4xi8>
  %r = arith.sitofp %q : tensor<4xi8> to tensor<4xf32>
  return %r : tensor<4xf32>
}

// CHECK-LABEL: @a_view_is_not_copied
// CHECK: linalg.transpose
func.func @a_view_is_not_copied() -> tensor<3x2xi32> {
  %a = arith.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %e = tensor.empty() : tensor<3x2xi32>
  %r = linalg.transpose ins(%a : tensor<2x3xi32>) outs(%e : tensor<3x2xi32>) permutation = [1, 0]
  return %r : tensor<3x2xi32>
}
