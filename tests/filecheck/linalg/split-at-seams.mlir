// RUN: stepwell opt %s --passes=stablehlo-to-linalg,linalg-fuse,linalg-split-at-seams | filecheck %s
// RUN: stepwell opt %s --passes=stablehlo-to-linalg,linalg-fuse,linalg-split-at-seams --remarks 2>&1 | filecheck %s --check-prefix=REMARK

// CHECK-LABEL: @rolled
// CHECK-NOT: tensor.insert_slice
// CHECK: linalg.generic {{.*}}outs({{.*}} : tensor<1024x1023xf32>)
// CHECK: tensor.insert_slice {{.*}}[0, 0] [1024, 1023] [1, 1]
// CHECK: linalg.generic {{.*}}outs({{.*}} : tensor<1024xf32>)
// CHECK: tensor.insert_slice {{.*}}[0, 1023] [1024, 1] [1, 1]
// CHECK-NEXT: return
func.func @rolled(%x: tensor<1024x1024xf32>) -> tensor<1024x1024xf32> {
  %rest = stablehlo.slice %x [0:1024, 1:1024] : (tensor<1024x1024xf32>) -> tensor<1024x1023xf32>
  %first = stablehlo.slice %x [0:1024, 0:1] : (tensor<1024x1024xf32>) -> tensor<1024x1xf32>
  %next = stablehlo.concatenate %rest, %first, dim = 1 : (tensor<1024x1023xf32>, tensor<1024x1xf32>) -> tensor<1024x1024xf32>
  %y = stablehlo.subtract %next, %x : tensor<1024x1024xf32>
  return %y : tensor<1024x1024xf32>
}

// The concatenation must be made anyway.
// CHECK-LABEL: @also_returned
// CHECK: linalg.generic {{.*}}outs({{.*}} : tensor<1024x1024xf32>)
func.func @also_returned(%x: tensor<512x1024xf32>) -> (tensor<1024x1024xf32>, tensor<1024x1024xf32>) {
  %both = stablehlo.concatenate %x, %x, dim = 0 : (tensor<512x1024xf32>, tensor<512x1024xf32>) -> tensor<1024x1024xf32>
  %y = stablehlo.negate %both : tensor<1024x1024xf32>
  return %both, %y : tensor<1024x1024xf32>, tensor<1024x1024xf32>
}

// CHECK-LABEL: @after_a_product
// CHECK: linalg.generic {{.*}}"parallel", "parallel"]{{.*}}outs({{.*}} : tensor<1024x1024xf32>)
// REMARK: can take a reduction's results from registers
func.func @after_a_product(%x: tensor<512x1024xf32>, %a: tensor<1024x2xf32>, %b: tensor<2x1024xf32>) -> tensor<1024x1024xf32> {
  %both = stablehlo.concatenate %x, %x, dim = 0 : (tensor<512x1024xf32>, tensor<512x1024xf32>) -> tensor<1024x1024xf32>
  %p = stablehlo.dot %a, %b : (tensor<1024x2xf32>, tensor<2x1024xf32>) -> tensor<1024x1024xf32>
  %y = stablehlo.add %both, %p : tensor<1024x1024xf32>
  return %y : tensor<1024x1024xf32>
}
