// RUN: stepwell opt %s --passes=linalg-specialize | filecheck %s
// RUN: stepwell opt %s --passes=linalg-specialize --remarks 2>&1 | filecheck %s --check-prefix=REMARK

#all = affine_map<(i, j) -> (i, j)>
#none = affine_map<(i, j) -> ()>
#row = affine_map<(i, j) -> (i)>

// CHECK-LABEL: @scalar_input
// CHECK-NEXT: linalg.fill ins(%arg0 : f32) outs(%arg1 : tensor<?x?xf32>) -> tensor<?x?xf32>
func.func @scalar_input(%x: f32, %t: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %0 = linalg.generic {indexing_maps = [#none, #all], iterator_types = ["parallel", "parallel"]} ins(%x : f32) outs(%t : tensor<?x?xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}

// CHECK-LABEL: @constant_above
// CHECK-NEXT: %cst = arith.constant 2.500000e+00 : f32
// CHECK-NEXT: linalg.fill ins(%cst : f32) outs(%arg0 : memref<3x4xf32>)
func.func @constant_above(%m: memref<3x4xf32>) {
  %c = arith.constant 2.5 : f32
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (j, i)>], iterator_types = ["parallel", "parallel"]} outs(%m : memref<3x4xf32>) {
  ^bb0(%out: f32):
    linalg.yield %c : f32
  }
  return
}

// CHECK-LABEL: @complex_constant_inside
// CHECK-NEXT: %cst = complex.constant [1.000000e+00 : f32, -2.000000e+00 : f32]
// CHECK-NEXT: linalg.fill ins(%cst : complex<f32>)
func.func @complex_constant_inside(%t: tensor<3x4xcomplex<f32>>) -> tensor<3x4xcomplex<f32>> {
  %0 = linalg.generic {indexing_maps = [#all], iterator_types = ["parallel", "parallel"]} outs(%t : tensor<3x4xcomplex<f32>>) {
  ^bb0(%out: complex<f32>):
    %c = complex.constant [1.0 : f32, -2.0 : f32] : complex<f32>
    linalg.yield %c : complex<f32>
  } -> tensor<3x4xcomplex<f32>>
  return %0 : tensor<3x4xcomplex<f32>>
}

// CHECK-LABEL: @diagonal
// CHECK-NOT: linalg.fill
// REMARK: declined 'linalg.generic': it does not cover its output
func.func @diagonal(%t: tensor<4x4xi32>) -> tensor<4x4xi32> {
  %c = arith.constant 1 : i32
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i, i)>], iterator_types = ["parallel"]} outs(%t : tensor<4x4xi32>) {
  ^bb0(%out: i32):
    linalg.yield %c : i32
  } -> tensor<4x4xi32>
  return %0 : tensor<4x4xi32>
}

// CHECK-LABEL: @reduction
// CHECK-NOT: linalg.fill
// REMARK: declined 'linalg.generic': not all of its loops are parallel
func.func @reduction(%t: tensor<4x4xi32>) -> tensor<4x4xi32> {
  %c = arith.constant 1 : i32
  %0 = linalg.generic {indexing_maps = [#all], iterator_types = ["parallel", "reduction"]} outs(%t : tensor<4x4xi32>) {
  ^bb0(%out: i32):
    linalg.yield %c : i32
  } -> tensor<4x4xi32>
  return %0 : tensor<4x4xi32>
}

// CHECK-LABEL: @yields_output
// CHECK-NOT: linalg.fill
// REMARK: declined 'linalg.generic': its body reads its output
func.func @yields_output(%x: i32, %t: tensor<4x4xi32>) -> tensor<4x4xi32> {
  %0 = linalg.generic {indexing_maps = [#none, #all], iterator_types = ["parallel", "parallel"]} ins(%x : i32) outs(%t : tensor<4x4xi32>) {
  ^bb0(%in: i32, %out: i32):
    linalg.yield %out : i32
  } -> tensor<4x4xi32>
  return %0 : tensor<4x4xi32>
}

// CHECK-LABEL: @iota
// CHECK-NOT: linalg.fill
// REMARK: declined 'linalg.generic': its body does more than yield a value
func.func @iota(%t: tensor<4x4xindex>) -> tensor<4x4xindex> {
  %0 = linalg.generic {indexing_maps = [#all], iterator_types = ["parallel", "parallel"]} outs(%t : tensor<4x4xindex>) {
  ^bb0(%out: index):
    %i = linalg.index 0 : index
    linalg.yield %i : index
  } -> tensor<4x4xindex>
  return %0 : tensor<4x4xindex>
}

// CHECK-LABEL: @two_outputs
// CHECK-NOT: linalg.fill
// REMARK: declined 'linalg.generic': it has several outputs
func.func @two_outputs(%a: memref<4x4xi32>, %b: memref<4x4xi32>) {
  %c = arith.constant 1 : i32
  linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel", "parallel"]} outs(%a, %b : memref<4x4xi32>, memref<4x4xi32>) {
  ^bb0(%x: i32, %y: i32):
    linalg.yield %c, %c : i32, i32
  }
  return
}
