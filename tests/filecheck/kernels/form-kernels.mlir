// RUN: stepwell opt %s --passes=tensor-decompose,linalg-generalize,linalg-fuse,form-kernels | filecheck %s
// RUN: stepwell opt %s --passes=tensor-decompose,linalg-generalize,linalg-fuse,form-kernels --remarks 2>&1 | filecheck %s --check-prefix=REMARK
// VALUES: tolerance=1e-5

// CHECK-LABEL: @product_and_epilogue
// CHECK: "stepwell.kernel"
// CHECK-NEXT: linalg.fill
// CHECK-NEXT: "reduction"
// CHECK-NOT: stepwell.yield
// CHECK: math.tanh
// CHECK: stepwell.yield
func.func @product_and_epilogue(%x: tensor<4x8xf32>, %w: tensor<8x5xf32>) -> tensor<4x5xf32> {
  %zero = arith.constant dense<0.0> : tensor<4x5xf32>
  %p = linalg.matmul ins(%x, %w : tensor<4x8xf32>, tensor<8x5xf32>) outs(%zero : tensor<4x5xf32>) -> tensor<4x5xf32>
  %r = math.tanh %p : tensor<4x5xf32>
  return %r : tensor<4x5xf32>
}

// CHECK-LABEL: @rows
// CHECK: "stepwell.kernel"
// CHECK-NOT: stepwell.yield
// CHECK: arith.max
// CHECK-NOT: stepwell.yield
// CHECK: arith.addf
// CHECK-NOT: stepwell.yield
// CHECK: arith.divf
// CHECK: stepwell.yield
func.func @rows(%x: tensor<6x20xf32>) -> tensor<6x20xf32> {
  %e = tensor.empty() : tensor<6x20xf32>
  %r = linalg.softmax dimension(1) ins(%x : tensor<6x20xf32>) outs(%e : tensor<6x20xf32>) -> tensor<6x20xf32>
  return %r : tensor<6x20xf32>
}

// CHECK-LABEL: @two_products
// CHECK: "stepwell.kernel"
// CHECK: "stepwell.kernel"
// REMARK: they have no reduction along rows, and the reader is no epilogue
func.func @two_products(%x: tensor<8x8xf32>, %w: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %p = linalg.matmul ins(%x, %w : tensor<8x8xf32>, tensor<8x8xf32>) outs(%x : tensor<8x8xf32>) -> tensor<8x8xf32>
  %r = linalg.matmul ins(%p, %w : tensor<8x8xf32>, tensor<8x8xf32>) outs(%x : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

// CHECK-LABEL: @sums_across_the_rows
// CHECK: "stepwell.kernel"
// CHECK: "stepwell.kernel"
// REMARK: they share no parallel loop
func.func @sums_across_the_rows(%x: tensor<6x20xf32>, %y: tensor<6xf32>, %z: tensor<f32>) -> tensor<f32> {
  %rows = linalg.reduce { arith.addf } ins(%x : tensor<6x20xf32>) outs(%y : tensor<6xf32>) dimensions = [1]
  %r = linalg.reduce { arith.maximumf } ins(%rows : tensor<6xf32>) outs(%z : tensor<f32>) dimensions = [0]
  return %r : tensor<f32>
}
