// RUN: stepwell opt %s --passes=linalg-specialize | filecheck %s
// RUN: stepwell opt %s --passes=linalg-specialize,linalg-generalize | filecheck %s --check-prefix=BACK

// BACK-NOT: linalg.{{copy|transpose|broadcast|elementwise|matmul|conv}}

#all = affine_map<(i, j) -> (i, j)>
#mk = affine_map<(k, m, n) -> (m, k)>
#kn = affine_map<(k, m, n) -> (k, n)>
#nk = affine_map<(k, m, n) -> (n, k)>
#mn = affine_map<(k, m, n) -> (m, n)>

// CHECK-LABEL: @moves
// CHECK-NEXT: linalg.copy ins(%arg0 : tensor<2x3xf32>)
// CHECK-NEXT: linalg.broadcast ins(%{{.*}}) outs(%arg1 : tensor<2x4x3xf32>) dimensions = [1]
// CHECK-NEXT: linalg.transpose ins(%broadcasted : tensor<2x4x3xf32>) outs(%arg2 : tensor<4x3x2xf32>) permutation = [1, 2, 0]
func.func @moves(%x: tensor<2x3xf32>, %y: tensor<2x4x3xf32>, %z: tensor<4x3x2xf32>) -> tensor<4x3x2xf32> {
  %0 = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel", "parallel"]} ins(%x : tensor<2x3xf32>) outs(%x : tensor<2x3xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<2x3xf32>
  %1 = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (i, j, k)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%0 : tensor<2x3xf32>) outs(%y : tensor<2x4x3xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<2x4x3xf32>
  %2 = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, j, k)>, affine_map<(i, j, k) -> (j, k, i)>], iterator_types = ["parallel", "parallel", "parallel"]} ins(%1 : tensor<2x4x3xf32>) outs(%z : tensor<4x3x2xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4x3x2xf32>
  return %2 : tensor<4x3x2xf32>
}

// CHECK-LABEL: @swapped_operands
// CHECK-NEXT: linalg.elementwise <sub> ins(%arg1, %arg0 :
func.func @swapped_operands(%x: tensor<2x3xi8>, %y: tensor<2x3xi8>) -> tensor<2x3xi8> {
  %0 = linalg.generic {indexing_maps = [#all, #all, #all], iterator_types = ["parallel", "parallel"]} ins(%x, %y : tensor<2x3xi8>, tensor<2x3xi8>) outs(%x : tensor<2x3xi8>) {
  ^bb0(%a: i8, %b: i8, %out: i8):
    %d = arith.subi %b, %a : i8
    linalg.yield %d : i8
  } -> tensor<2x3xi8>
  return %0 : tensor<2x3xi8>
}

// CHECK-LABEL: @loops_in_another_order
// CHECK-NEXT: linalg.matmul ins(
func.func @loops_in_another_order(%a: tensor<2x3xf32>, %b: tensor<3x4xf32>, %c: tensor<2x4xf32>) -> tensor<2x4xf32> {
  %0 = linalg.generic {indexing_maps = [#mk, #kn, #mn], iterator_types = ["reduction", "parallel", "parallel"]} ins(%a, %b : tensor<2x3xf32>, tensor<3x4xf32>) outs(%c : tensor<2x4xf32>) {
  ^bb0(%x: f32, %y: f32, %out: f32):
    %p = arith.mulf %y, %x : f32
    %s = arith.addf %p, %out : f32
    linalg.yield %s : f32
  } -> tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// CHECK-LABEL: @unsigned_and_transposed
// CHECK-NEXT: linalg.matmul indexing_maps = [{{.*}}] {cast = #linalg.type_fn<cast_unsigned>}
func.func @unsigned_and_transposed(%a: tensor<2x3xi8>, %b: tensor<4x3xi8>, %c: tensor<2x4xi32>) -> tensor<2x4xi32> {
  %0 = linalg.generic {indexing_maps = [#mk, #nk, #mn], iterator_types = ["reduction", "parallel", "parallel"]} ins(%a, %b : tensor<2x3xi8>, tensor<4x3xi8>) outs(%c : tensor<2x4xi32>) {
  ^bb0(%x: i8, %y: i8, %out: i32):
    %u = arith.extui %x : i8 to i32
    %v = arith.extui %y : i8 to i32
    %p = arith.muli %u, %v : i32
    %s = arith.addi %out, %p : i32
    linalg.yield %s : i32
  } -> tensor<2x4xi32>
  return %0 : tensor<2x4xi32>
}

// No named op widens one operand with its sign and the other without.
// CHECK-LABEL: @mixed_signs
// CHECK-NEXT: linalg.generic
func.func @mixed_signs(%a: tensor<2x3xi8>, %b: tensor<3x4xi8>, %c: tensor<2x4xi32>) -> tensor<2x4xi32> {
  %0 = linalg.generic {indexing_maps = [#mk, #kn, #mn], iterator_types = ["reduction", "parallel", "parallel"]} ins(%a, %b : tensor<2x3xi8>, tensor<3x4xi8>) outs(%c : tensor<2x4xi32>) {
  ^bb0(%x: i8, %y: i8, %out: i32):
    %u = arith.extui %x : i8 to i32
    %v = arith.extsi %y : i8 to i32
    %p = arith.muli %u, %v : i32
    %s = arith.addi %out, %p : i32
    linalg.yield %s : i32
  } -> tensor<2x4xi32>
  return %0 : tensor<2x4xi32>
}

// CHECK-LABEL: @strided_convolution
// CHECK-NEXT: linalg.conv_1d_nwc_wcf {dilations = dense<3> : tensor<1xi64>, strides = dense<2> : tensor<1xi64>}
func.func @strided_convolution(%x: tensor<1x10x2xf32>, %w: tensor<2x2x3xf32>, %y: tensor<1x4x3xf32>) -> tensor<1x4x3xf32> {
  %0 = linalg.generic {indexing_maps = [affine_map<(c, k, n, w, f) -> (n, 2 * w + 3 * k, c)>, affine_map<(c, k, n, w, f) -> (k, c, f)>, affine_map<(c, k, n, w, f) -> (n, w, f)>],
                       iterator_types = ["reduction", "reduction", "parallel", "parallel", "parallel"]} ins(%x, %w : tensor<1x10x2xf32>, tensor<2x2x3xf32>) outs(%y : tensor<1x4x3xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %p = arith.mulf %a, %b : f32
    %s = arith.addf %out, %p : f32
    linalg.yield %s : f32
  } -> tensor<1x4x3xf32>
  return %0 : tensor<1x4x3xf32>
}

// CHECK-LABEL: @shifted_window
// CHECK-NEXT: linalg.generic
func.func @shifted_window(%x: tensor<10xf32>, %w: tensor<2xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = linalg.generic {indexing_maps = [affine_map<(w, k) -> (w + k + 1)>, affine_map<(w, k) -> (k)>, affine_map<(w, k) -> (w)>], iterator_types = ["parallel", "reduction"]} ins(%x, %w : tensor<10xf32>, tensor<2xf32>) outs(%y : tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32, %out: f32):
    %p = arith.mulf %a, %b : f32
    %s = arith.addf %out, %p : f32
    linalg.yield %s : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
