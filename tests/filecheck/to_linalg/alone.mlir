// RUN: stepwell opt %s --passes=stablehlo-to-linalg --split-input-file | filecheck %s

// The pass needs no other before it.

// CHECK-LABEL: func.func @tuples
// CHECK-SAME: %arg1: tensor<i8> {stepwell.abi.encoding = tensor<ui8>}
// CHECK-NEXT: return %arg1
func.func @tuples(%t: tuple<tensor<4xf32>, tensor<ui8>>) -> tuple<tensor<ui8>> {
  %0 = stablehlo.get_tuple_element %t[1] : (tuple<tensor<4xf32>, tensor<ui8>>) -> tensor<ui8>
  %1 = stablehlo.tuple %0 : tuple<tensor<ui8>>
  return %1 : tuple<tensor<ui8>>
}

// -----

// CHECK-LABEL: func.func @quantized
// CHECK-NOT: stablehlo
// CHECK: arith.fptoui
// CHECK-NOT: stablehlo
func.func @quantized(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = stablehlo.uniform_quantize %x : (tensor<4xf32>) -> tensor<4x!quant.uniform<u8:f32, 0.5:3>>
  %1 = stablehlo.uniform_dequantize %0 : (tensor<4x!quant.uniform<u8:f32, 0.5:3>>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @known_shape
// CHECK-NOT: stablehlo
// CHECK: linalg.generic {{.*}} outs(%{{.*}} : tensor<3x4xf32>)
// CHECK-NOT: stablehlo
func.func @known_shape(%x: tensor<4xf32>) -> (tensor<3x4xf32>, tensor<ui32>) {
  %shape = stablehlo.constant dense<[3, 4]> : tensor<2xi32>
  %0 = stablehlo.dynamic_broadcast_in_dim %x, %shape, dims = [1] : (tensor<4xf32>, tensor<2xi32>) -> tensor<3x4xf32>
  %1 = stablehlo.replica_id : tensor<ui32>
  return %0, %1 : tensor<3x4xf32>, tensor<ui32>
}
