// RUN: stepwell opt %s --passes=stablehlo-to-linalg --split-input-file | filecheck %s

// CHECK-LABEL: func.func @narrow_dot
// CHECK: linalg.fill {{.*}} -> tensor<2x4xf32>
// CHECK: iterator_types = ["parallel", "parallel", "reduction"]
// CHECK: arith.extf
// CHECK: arith.extf
// CHECK: arith.mulf {{.*}} : f32
// CHECK: arith.addf {{.*}} : f32
// CHECK: arith.truncf {{.*}} : f32 to bf16
func.func @narrow_dot(%x: tensor<2x3xbf16>, %y: tensor<3x4xbf16>) -> tensor<2x4xbf16> {
  %r = stablehlo.dot %x, %y : (tensor<2x3xbf16>, tensor<3x4xbf16>) -> tensor<2x4xbf16>
  return %r : tensor<2x4xbf16>
}

// -----

// CHECK-LABEL: func.func @grouped_reversed_convolution
// CHECK: tensor.expand_shape {{.*}} into tensor<1x7x2x2xi32>
// CHECK: tensor.expand_shape {{.*}} into tensor<3x2x2x3xi32>
// CHECK: iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction", "reduction"]
// CHECK: tensor.collapse_shape {{.*}} into tensor<1x3x6xi32>
func.func @grouped_reversed_convolution(%x: tensor<1x7x4xi32>, %k: tensor<3x2x6xi32>) -> tensor<1x3x6xi32> {
  %r = stablehlo.convolution(%x, %k) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f],
    window = {stride = [2], reverse = [true]} {batch_group_count = 1, feature_group_count = 2}
    : (tensor<1x7x4xi32>, tensor<3x2x6xi32>) -> tensor<1x3x6xi32>
  return %r : tensor<1x3x6xi32>
}

// -----

// CHECK-LABEL: func.func @cumsum
// CHECK-NOT: linalg.generic
// CHECK: scf.for
// CHECK-NOT: scf.for
// CHECK: return
func.func @cumsum(%x: tensor<9xi32>) -> tensor<9xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r = "stablehlo.reduce_window"(%x, %zero) ({
  ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32>
  }) {window_dimensions = array<i64: 9>, padding = dense<[[8, 0]]> : tensor<1x2xi64>}
    : (tensor<9xi32>, tensor<i32>) -> tensor<9xi32>
  return %r : tensor<9xi32>
}

// -----

// The second input's sum is never used, so it leaves the op.
// CHECK-LABEL: func.func @unused_result
// CHECK: linalg.generic {{.*}} ins(%{{[a-z0-9_]*}} : tensor<8xi32>) outs(%{{[a-z0-9_]*}} : tensor<i32>)
func.func @unused_result(%x: tensor<8xi32>, %y: tensor<8xi32>, %start: tensor<i32>) -> tensor<i32> {
  %r:2 = stablehlo.reduce(%x init: %start), (%y init: %start) across dimensions = [0]
    : (tensor<8xi32>, tensor<8xi32>, tensor<i32>, tensor<i32>) -> (tensor<i32>, tensor<i32>)
    reducer(%a: tensor<i32>, %b: tensor<i32>) (%c: tensor<i32>, %d: tensor<i32>) {
    %e = stablehlo.maximum %a, %b : tensor<i32>
    %f = stablehlo.minimum %c, %d : tensor<i32>
    stablehlo.return %e, %f : tensor<i32>, tensor<i32>
  }
  return %r#0 : tensor<i32>
}

// -----

// CHECK-LABEL: func.func @short_real_fft
// CHECK: complex.create
// CHECK: "stepwell.fft"{{.*}}tensor<1x3x8xcomplex<f64>>
func.func @short_real_fft(%x: tensor<3x8xf64>) -> tensor<3x5xcomplex<f64>> {
  %r = stablehlo.fft %x, type = RFFT, length = [8] : (tensor<3x8xf64>) -> tensor<3x5xcomplex<f64>>
  return %r : tensor<3x5xcomplex<f64>>
}
