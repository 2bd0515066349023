// RUN: stepwell opt %s --passes=linalg-split-padding | filecheck %s
// RUN: stepwell opt %s --passes=linalg-split-padding --remarks 2>&1 | filecheck %s --check-prefix=REMARK

// CHECK-LABEL: @border
// CHECK-NOT: linalg.fill {{.*}}tensor<53x53xf32>
// CHECK: tensor.insert_slice {{.*}}[0, 0] [1, 53] [1, 1]
// CHECK: tensor.insert_slice {{.*}}[51, 0] [2, 53] [1, 1]
// CHECK: tensor.insert_slice {{.*}}[1, 50] [50, 3] [1, 1]
// CHECK-NEXT: tensor.insert_slice %arg0 into {{.*}}[1, 0] [50, 50] [1, 1]
func.func @border(%x: tensor<50x50xf32>, %border: f32) -> tensor<53x53xf32> {
  %e = tensor.empty() : tensor<53x53xf32>
  %f = linalg.fill ins(%border : f32) outs(%e : tensor<53x53xf32>) -> tensor<53x53xf32>
  %r = tensor.insert_slice %x into %f[1, 0] [50, 50] [1, 1] : tensor<50x50xf32> into tensor<53x53xf32>
  return %r : tensor<53x53xf32>
}

// CHECK-LABEL: @interior
// CHECK: linalg.fill {{.*}}tensor<100x100xf32>
// REMARK-DAG: the padding is interior
func.func @interior(%x: tensor<50x50xf32>, %border: f32) -> tensor<100x100xf32> {
  %e = tensor.empty() : tensor<100x100xf32>
  %f = linalg.fill ins(%border : f32) outs(%e : tensor<100x100xf32>) -> tensor<100x100xf32>
  %r = tensor.insert_slice %x into %f[1, 0] [50, 50] [2, 1] : tensor<50x50xf32> into tensor<100x100xf32>
  return %r : tensor<100x100xf32>
}

// CHECK-LABEL: @small
// CHECK: linalg.fill {{.*}}tensor<7x7xf32>
// REMARK-DAG: the tensor is small, so one fill is cheaper
func.func @small(%x: tensor<4x4xf32>, %border: f32) -> tensor<7x7xf32> {
  %e = tensor.empty() : tensor<7x7xf32>
  %f = linalg.fill ins(%border : f32) outs(%e : tensor<7x7xf32>) -> tensor<7x7xf32>
  %r = tensor.insert_slice %x into %f[1, 0] [4, 4] [1, 1] : tensor<4x4xf32> into tensor<7x7xf32>
  return %r : tensor<7x7xf32>
}
