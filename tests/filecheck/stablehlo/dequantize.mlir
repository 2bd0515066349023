// RUN: stepwell opt %s --passes=stablehlo-dequantize --split-input-file | filecheck %s

!q = tensor<2x3x!quant.uniform<u8:f32, 0.5:3>>
!t = tensor<3x2x!quant.uniform<u8:f32, 0.5:3>>
// CHECK-LABEL: func.func @moves_storage
// CHECK-SAME: %arg0: tensor<2x3xui8> {stepwell.abi.encoding = tensor<2x3x!quant.uniform<u8:f32, {{.*}}:3>>}
// CHECK-NEXT: stablehlo.transpose %arg0, dims = [1, 0] : (tensor<2x3xui8>) -> tensor<3x2xui8>
// CHECK-NEXT: return
func.func @moves_storage(%x: !q) -> !t {
  %0 = stablehlo.transpose %x, dims = [1, 0] : (!q) -> !t
  return %0 : !t
}

// -----

!w = tensor<4x2x!quant.uniform<i8<-127:127>:f32:1, {0.5, 0.25}>>
// CHECK-LABEL: func.func @hybrid_per_axis
// CHECK: stablehlo.broadcast_in_dim %{{.*}}, dims = [1]
// CHECK: stablehlo.dot_general %arg0, %{{.*}} : (tensor<3x4xf32>, tensor<4x2xf32>) -> tensor<3x2xf32>
func.func @hybrid_per_axis(%x: tensor<3x4xf32>, %w: !w) -> tensor<3x2xf32> {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<3x4xf32>, !w) -> tensor<3x2xf32>
  return %0 : tensor<3x2xf32>
}

// -----

!a = tensor<3x!quant.uniform<i8:f32, 0.5>>
!b = tensor<3x!quant.uniform<i8:f32, 2.0:1>>
// CHECK-LABEL: func.func @selects_unlike
// CHECK: stablehlo.select {{.*}} : tensor<3xi1>, tensor<3xf32>
func.func @selects_unlike(%p: tensor<3xi1>, %x: !a, %y: !b) -> !b {
  %0 = stablehlo.select %p, %x, %y : (tensor<3xi1>, !a, !b) -> !b
  return %0 : !b
}
