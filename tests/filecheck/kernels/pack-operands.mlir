// RUN: stepwell opt %s --passes=linalg-generalize,form-kernels,bufferize,outline-kernels,schedule-kernels --target=x86_64-linux-gnu --cpu=avx2 | filecheck %s --check-prefix=CHOSEN
// RUN: stepwell opt %s --passes=linalg-generalize,form-kernels,bufferize,outline-kernels,schedule-kernels,pack-operands --target=x86_64-linux-gnu --cpu=avx2 | filecheck %s
// RUN: stepwell opt %s --passes=linalg-generalize,linalg-pack --target=x86_64-linux-gnu --cpu=avx2 | filecheck %s
// VALUES: tolerance=1e-5

#mk = affine_map<(m, n, k) -> (m, k)>
#nk = affine_map<(m, n, k) -> (n, k)>
#mn = affine_map<(m, n, k) -> (m, n)>

// A transposed operand that many rows use is copied into panels. The schedule says so, and then the op does.
// CHOSEN: pack = [{inputs = [1], loop = 1 : i64, sweep = 0 : i64, width = {{[0-9]+}} : i64}]
// CHOSEN-LABEL: @at_run_time
// CHECK: affine_map<(d0, d1, d2) -> (d1 floordiv [[PANEL:[0-9]+]], d2, d1 mod [[PANEL]])>
// CHECK-NOT: pack =
// CHECK-LABEL: @at_run_time
// CHECK: %[[PANELS:.*]] = memref.alloc() : memref<{{[0-9]+}}x16x{{[0-9]+}}xf32>
// CHECK: linalg.generic
// CHECK: call @contraction_{{.*}}%[[PANELS]]
func.func @at_run_time(%x: tensor<64x16xf32>, %w: tensor<70x16xf32>, %y: tensor<64x70xf32>) -> tensor<64x70xf32> {
  %r = linalg.matmul indexing_maps = [#mk, #nk, #mn] ins(%x, %w : tensor<64x16xf32>, tensor<70x16xf32>) outs(%y : tensor<64x70xf32>) -> tensor<64x70xf32>
  return %r : tensor<64x70xf32>
}

// CHOSEN-NOT: pack =
// CHECK-LABEL: @already_in_order
// CHECK-NOT: memref.alloc
// CHECK: call @contraction_{{[0-9]+}}(%arg0, %arg1,
func.func @already_in_order(%x: tensor<4x16xf32>, %w: tensor<16x16xf32>, %y: tensor<4x16xf32>) -> tensor<4x16xf32> {
  %r = linalg.matmul ins(%x, %w : tensor<4x16xf32>, tensor<16x16xf32>) outs(%y : tensor<4x16xf32>) -> tensor<4x16xf32>
  return %r : tensor<4x16xf32>
}
