// RUN: stepwell opt %s --passes=tensor-decompose,linalg-fuse | filecheck %s
// RUN: stepwell opt %s --passes=tensor-decompose,linalg-fuse --remarks 2>&1 | filecheck %s --check-prefix=REMARK
// VALUES: tolerance=1e-5

// CHECK-LABEL: @broadcast_add_and_tanh
// CHECK-NOT: linalg.broadcast
// CHECK: linalg.generic
// CHECK: arith.addf
// CHECK-NEXT: math.tanh
// CHECK-NOT: linalg.generic
// CHECK: return
func.func @broadcast_add_and_tanh(%x: tensor<4x6xf32>, %bias: tensor<6xf32>) -> tensor<4x6xf32> {
  %e = tensor.empty() : tensor<4x6xf32>
  %b = linalg.broadcast ins(%bias : tensor<6xf32>) outs(%e : tensor<4x6xf32>) dimensions = [0]
  %s = arith.addf %x, %b : tensor<4x6xf32>
  %y = math.tanh %s : tensor<4x6xf32>
  return %y : tensor<4x6xf32>
}

// The reader's one loop is split to follow the transpose.
// CHECK-LABEL: @through_a_reshape
// CHECK-NOT: linalg.transpose
// CHECK: linalg.generic {{.*}}["parallel", "parallel"]} ins(%arg0 : tensor<4x6xf32>)
// CHECK-NOT: linalg.generic
// CHECK: return
func.func @through_a_reshape(%x: tensor<4x6xf32>) -> tensor<24xf32> {
  %e = tensor.empty() : tensor<6x4xf32>
  %t = linalg.transpose ins(%x : tensor<4x6xf32>) outs(%e : tensor<6x4xf32>) permutation = [1, 0]
  %flat = tensor.collapse_shape %t [[0, 1]] : tensor<6x4xf32> into tensor<24xf32>
  %y = math.exp %flat : tensor<24xf32>
  return %y : tensor<24xf32>
}

// CHECK-LABEL: @dequantization_into_a_product
// CHECK: linalg.generic {{.*}}"reduction"
// CHECK: arith.sitofp
// CHECK: arith.addf
// CHECK-NOT: linalg.generic
// CHECK: return
func.func @dequantization_into_a_product(%x: tensor<8x16xf32>, %q: tensor<16x8xi8>, %y: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %w = arith.sitofp %q : tensor<16x8xi8> to tensor<16x8xf32>
  %r = linalg.matmul ins(%x, %w : tensor<8x16xf32>, tensor<16x8xf32>) outs(%y : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

// CHECK-LABEL: @would_be_recomputed
// CHECK: math.exp
// CHECK: linalg.generic {{.*}}"reduction"
// REMARK: each element would be computed 8 times
func.func @would_be_recomputed(%x: tensor<8x16xf32>, %w: tensor<16x8xf32>, %y: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %e = math.exp %x : tensor<8x16xf32>
  %r = linalg.matmul ins(%e, %w : tensor<8x16xf32>, tensor<16x8xf32>) outs(%y : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %r : tensor<8x8xf32>
}

// CHECK-LABEL: @two_readers
// CHECK-COUNT-3: linalg.generic
// REMARK: it has other uses, and costs more to compute again than to store
func.func @two_readers(%x: tensor<100xf32>) -> (tensor<100xf32>, tensor<100xf32>) {
  %e = math.exp %x : tensor<100xf32>
  %a = arith.negf %e : tensor<100xf32>
  %b = arith.addf %e, %x : tensor<100xf32>
  return %a, %b : tensor<100xf32>, tensor<100xf32>
}

// CHECK-LABEL: @reader_in_a_loop
// CHECK: math.exp
// CHECK: scf.for
// REMARK: the reader is inside a loop or a branch
func.func @reader_in_a_loop(%x: tensor<8xf32>) -> tensor<8xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %e = math.exp %x : tensor<8xf32>
  %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %x) -> tensor<8xf32> {
    %s = arith.addf %t, %e : tensor<8xf32>
    scf.yield %s : tensor<8xf32>
  }
  return %r : tensor<8xf32>
}

// CHECK-LABEL: @loops_that_cross
// CHECK-COUNT-2: linalg.generic
// REMARK: the reader's loops do not follow its own
func.func @loops_that_cross(%x: tensor<4x6xf32>) -> tensor<7xf32> {
  %e = tensor.empty() : tensor<6x4xf32>
  %t = linalg.transpose ins(%x : tensor<4x6xf32>) outs(%e : tensor<6x4xf32>) permutation = [1, 0]
  %flat = tensor.collapse_shape %t [[0, 1]] : tensor<6x4xf32> into tensor<24xf32>
  %part = tensor.extract_slice %flat[1] [7] [1] : tensor<24xf32> to tensor<7xf32>
  %y = math.exp %part : tensor<7xf32>
  return %y : tensor<7xf32>
}
