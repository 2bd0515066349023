// RUN: stepwell opt %s --passes=delay-updates | filecheck %s

// CHECK-LABEL: @below_a_read_through_a_view
// CHECK-NEXT: tensor.extract_slice
// CHECK-NEXT: math.exp
// CHECK-NEXT: tensor.insert_slice
func.func @below_a_read_through_a_view(%old: tensor<8xf32>, %x: tensor<2xf32>) -> (tensor<8xf32>, tensor<4xf32>) {
  %new = tensor.insert_slice %x into %old[1] [2] [1] : tensor<2xf32> into tensor<8xf32>
  %part = tensor.extract_slice %old[0] [4] [1] : tensor<8xf32> to tensor<4xf32>
  %y = math.exp %part : tensor<4xf32>
  return %new, %y : tensor<8xf32>, tensor<4xf32>
}

// CHECK-LABEL: @needed_sooner
// CHECK-NEXT: tensor.insert
// CHECK-NEXT: math.exp
// CHECK-NEXT: arith.addf
func.func @needed_sooner(%old: tensor<8xf32>, %x: f32, %i: index) -> tensor<8xf32> {
  %new = tensor.insert %x into %old[%i] : tensor<8xf32>
  %y = math.exp %new : tensor<8xf32>
  %z = arith.addf %y, %old : tensor<8xf32>
  return %z : tensor<8xf32>
}
