// RUN: stepwell opt %s --passes=stablehlo-to-linalg --split-input-file | filecheck %s

// CHECK-LABEL: func.func @concatenate
// CHECK: %[[E:.*]] = tensor.empty() : tensor<2x5xf32>
// CHECK: %[[A:.*]] = tensor.insert_slice %{{.*}} into %[[E]][0, 0] [2, 3] [1, 1]
// CHECK: tensor.insert_slice %{{.*}} into %[[A]][0, 3] [2, 2] [1, 1]
func.func @concatenate(%x: tensor<2x3xf32>, %y: tensor<2x2xf32>) -> tensor<2x5xf32> {
  %r = stablehlo.concatenate %x, %y, dim = 1 : (tensor<2x3xf32>, tensor<2x2xf32>) -> tensor<2x5xf32>
  return %r : tensor<2x5xf32>
}

// -----

// CHECK-LABEL: func.func @negative_and_interior_padding
// CHECK: tensor.extract_slice %{{.*}}[1] [3] [1]
// CHECK: linalg.fill
// CHECK: tensor.insert_slice {{.*}}[1] [3] [3]
func.func @negative_and_interior_padding(%x: tensor<5xf32>, %v: tensor<f32>) -> tensor<10xf32> {
  %r = stablehlo.pad %x, %v, low = [-2], high = [-1], interior = [2] : (tensor<5xf32>, tensor<f32>) -> tensor<10xf32>
  return %r : tensor<10xf32>
}

// -----

// CHECK-LABEL: func.func @unsigned_start
// CHECK: arith.index_castui
// CHECK: %[[START:.*]] = arith.minui
// CHECK: tensor.extract_slice %{{.*}}[%[[START]]] [3] [1]
func.func @unsigned_start(%x: tensor<200xf32>, %i: tensor<ui8>) -> tensor<3xf32> {
  %r = stablehlo.dynamic_slice %x, %i, sizes = [3] : (tensor<200xf32>, tensor<ui8>) -> tensor<3xf32>
  return %r : tensor<3xf32>
}

// -----

// CHECK-LABEL: func.func @barrier
// CHECK: "stepwell.optimization_barrier"(%{{.*}}) : (tensor<2xf32>) -> tensor<2xf32>
// CHECK: "stepwell.optimization_barrier"(%{{.*}}) : (tensor<i32>) -> tensor<i32>
func.func @barrier(%x: tensor<2xf32>, %y: tensor<ui32>) -> (tensor<2xf32>, tensor<ui32>) {
  %r:2 = stablehlo.optimization_barrier %x, %y : tensor<2xf32>, tensor<ui32>
  return %r#0, %r#1 : tensor<2xf32>, tensor<ui32>
}

// -----

// Canonicalisation comes first, so this never becomes a loop.
// CHECK-LABEL: func.func @transposes_cancel
// CHECK-NEXT: return
func.func @transposes_cancel(%x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %y = stablehlo.transpose %x, dims = [1, 0] : (tensor<2x3xf32>) -> tensor<3x2xf32>
  %r = stablehlo.transpose %y, dims = [1, 0] : (tensor<3x2xf32>) -> tensor<2x3xf32>
  return %r : tensor<2x3xf32>
}
