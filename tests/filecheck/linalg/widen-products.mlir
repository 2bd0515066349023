// RUN: stepwell opt %s --passes=linalg-widen-products | filecheck %s
// VALUES: tolerance=2e-2

#ij = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>

// CHECK-LABEL: @half_precision_product
// CHECK: "reduction"{{.*}} outs(%{{.*}} : tensor<4x5xf32>)
// CHECK-COUNT-2: arith.extf
// CHECK-NEXT: arith.mulf {{.*}} : f32
// CHECK-NEXT: arith.addf {{.*}} : f32
// CHECK: arith.truncf {{.*}} : f32 to f16
func.func @half_precision_product(%x: tensor<4x8xf16>, %w: tensor<8x5xf16>, %y: tensor<4x5xf16>) -> tensor<4x5xf16> {
  %r = linalg.matmul ins(%x, %w : tensor<4x8xf16>, tensor<8x5xf16>) outs(%y : tensor<4x5xf16>) -> tensor<4x5xf16>
  return %r : tensor<4x5xf16>
}

// CHECK-LABEL: @a_plain_sum_too
// CHECK: arith.addf %{{.*}} : f32
// CHECK: arith.truncf
// CHECK: return
func.func @a_plain_sum_too(%x: tensor<4x8xbf16>, %y: tensor<4xbf16>) -> tensor<4xbf16> {
  %r = linalg.reduce { arith.addf } ins(%x : tensor<4x8xbf16>) outs(%y : tensor<4xbf16>) dimensions = [1]
  return %r : tensor<4xbf16>
}

// An i16 does not fit in an f16, so its conversion must still round.
// CHECK-LABEL: @only_exact_conversions_are_skipped
// CHECK-DAG: arith.sitofp %{{.*}} : i8 to f32
// CHECK-DAG: arith.sitofp %{{.*}} : i16 to f16
// CHECK: return
func.func @only_exact_conversions_are_skipped(%x: tensor<4x8xf16>, %p: tensor<4x8xi8>, %q: tensor<4x8xi16>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %r = linalg.generic {indexing_maps = [#ij, #ij, #ij, #row], iterator_types = ["parallel", "reduction"]} ins(%x, %p, %q : tensor<4x8xf16>, tensor<4x8xi8>, tensor<4x8xi16>) outs(%y : tensor<4xf32>) {
  ^bb0(%a: f16, %byte: i8, %short: i16, %sum: f32):
    %b = arith.sitofp %byte : i8 to f16
    %c = arith.sitofp %short : i16 to f16
    %product = arith.mulf %a, %b : f16
    %term = arith.addf %product, %c : f16
    %wide = arith.extf %term : f16 to f32
    %next = arith.addf %sum, %wide : f32
    linalg.yield %next : f32
  } -> tensor<4xf32>
  return %r : tensor<4xf32>
}
