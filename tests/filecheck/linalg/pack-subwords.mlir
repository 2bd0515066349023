// RUN: stepwell opt %s --passes=linalg-generalize,linalg-pack-subwords --target=x86_64-linux-gnu --cpu=avx2 | filecheck %s
// RUN: stepwell opt %s --passes=linalg-generalize,linalg-pack-subwords --target=x86_64-linux-gnu --cpu=avx2 --remarks 2>&1 | filecheck %s --check-prefix=REMARK
// VALUES: tolerance=1e-5

#mk = affine_map<(m, n, k) -> (m, k)>
#kn = affine_map<(m, n, k) -> (k, n)>
#mn = affine_map<(m, n, k) -> (m, n)>

// The values span 16, so they are packed eight to a word, though their type is i8.
// CHECK-LABEL: @nibbles
// CHECK-NOT: xi8>
// CHECK: arith.shrui
// CHECK: arith.sitofp %{{.*}} : i32 to f32
// REMARK: pack_nibbles
func.func @nibbles(%x: tensor<2x8xf32>, %y: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %q = arith.constant dense<[[-20, -13, -6], [-15, -8, -16], [-9, -18, -11], [-20, -12, -5], [-14, -7, -16], [-8, -17, -10], [-19, -12, -20], [-13, -6, -15]]> : tensor<8x3xi8>
  %r = linalg.matmul ins(%x, %q : tensor<2x8xf32>, tensor<8x3xi8>) outs(%y : tensor<2x3xf32>) -> tensor<2x3xf32>
  return %r : tensor<2x3xf32>
}

// CHECK-LABEL: @nibbles_that_fill_no_word
// CHECK: arith.sitofp %{{.*}} : i8 to f32
// REMARK: no loop of the sum is a multiple of 8 long
func.func @nibbles_that_fill_no_word(%x: tensor<2x6xf32>, %y: tensor<2x3xf32>) -> tensor<2x3xf32> {
  %q = arith.constant dense<[[0, 7, 14], [5, 12, 4], [11, 2, 9], [0, 8, 15], [6, 13, 4], [12, 3, 10]]> : tensor<6x3xi8>
  %r = linalg.matmul ins(%x, %q : tensor<2x6xf32>, tensor<6x3xi8>) outs(%y : tensor<2x3xf32>) -> tensor<2x3xf32>
  return %r : tensor<2x3xf32>
}

// CHECK-LABEL: @bytes
// CHECK: stepwell.dot
// REMARK: pack_dot_words
func.func @bytes(%x: tensor<9x8xi8>, %w: tensor<8x10xi8>, %y: tensor<9x10xi32>) -> tensor<9x10xi32> {
  %r = linalg.matmul ins(%x, %w : tensor<9x8xi8>, tensor<8x10xi8>) outs(%y : tensor<9x10xi32>) -> tensor<9x10xi32>
  return %r : tensor<9x10xi32>
}

// CHECK-LABEL: @too_wide
// CHECK-NOT: stepwell.dot
// REMARK: the operands are too wide for a dot instruction
func.func @too_wide(%x: tensor<9x8xi32>, %w: tensor<8x10xi8>, %y: tensor<9x10xi32>) -> tensor<9x10xi32> {
  %r = linalg.matmul ins(%x, %w : tensor<9x8xi32>, tensor<8x10xi8>) outs(%y : tensor<9x10xi32>) -> tensor<9x10xi32>
  return %r : tensor<9x10xi32>
}

// CHECK-LABEL: @one_row
// CHECK-NOT: stepwell.dot
// REMARK: the operands are not reused enough to pay for packing them
func.func @one_row(%x: tensor<1x8xi8>, %w: tensor<8x10xi8>, %y: tensor<1x10xi32>) -> tensor<1x10xi32> {
  %r = linalg.matmul ins(%x, %w : tensor<1x8xi8>, tensor<8x10xi8>) outs(%y : tensor<1x10xi32>) -> tensor<1x10xi32>
  return %r : tensor<1x10xi32>
}
