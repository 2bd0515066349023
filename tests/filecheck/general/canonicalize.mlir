// RUN: stepwell opt %s --passes=canonicalize | filecheck %s

// CHECK-LABEL: @constants_wrap
// CHECK-NEXT: %c-56_i8 = arith.constant -56 : i8
// CHECK-NEXT: %cst = arith.constant 2.000000e+02 : f32
// CHECK-NEXT: return %c-56_i8, %cst
func.func @constants_wrap() -> (i8, f32) {
  %c = arith.constant 100 : i8
  %0 = arith.addi %c, %c : i8
  %1 = arith.uitofp %0 : i8 to f32
  return %0, %1 : i8, f32
}

// CHECK-LABEL: @exact_identities
// CHECK-NEXT: return %arg0, %arg1
func.func @exact_identities(%x: f32, %n: i32) -> (f32, i32) {
  %minus_zero = arith.constant -0.0 : f32
  %one = arith.constant 1 : i32
  %0 = arith.addf %minus_zero, %x : f32
  %1 = arith.extf %0 : f32 to f64
  %2 = arith.truncf %1 : f64 to f32
  %3 = arith.muli %one, %n : i32
  %4 = arith.index_cast %3 : i32 to index
  %5 = arith.index_cast %4 : index to i32
  return %2, %5 : f32, i32
}

// -0 + 0 is +0, NaN * 0 is NaN, and narrowing loses bits.
// CHECK-LABEL: @inexact_identities
// CHECK: arith.addf
// CHECK: arith.mulf
// CHECK: arith.truncf
// CHECK: arith.extf
// CHECK: arith.index_cast
// CHECK: arith.index_cast
func.func @inexact_identities(%x: f32, %i: index) -> (f32, f32, f32, index) {
  %zero = arith.constant 0.0 : f32
  %0 = arith.addf %x, %zero : f32
  %1 = arith.mulf %x, %zero : f32
  %2 = arith.truncf %x : f32 to f16
  %3 = arith.extf %2 : f16 to f32
  %4 = arith.index_cast %i : index to i8
  %5 = arith.index_cast %4 : i8 to index
  return %0, %1, %3, %5 : f32, f32, f32, index
}

// CHECK-LABEL: @barrier
// CHECK: stepwell.optimization_barrier
// CHECK: arith.addi
func.func @barrier() -> i32 {
  %c = arith.constant 3 : i32
  %0 = "stepwell.optimization_barrier"(%c) : (i32) -> i32
  %1 = arith.addi %0, %0 : i32
  return %1 : i32
}

// CHECK-LABEL: @static_slice
// CHECK-NEXT: tensor.extract_slice %arg0[2, 1] [1, 4] [1, 1] : tensor<4x8xf32> to tensor<4xf32>
// CHECK-NEXT: tensor.cast
func.func @static_slice(%x: tensor<4x8xf32>) -> tensor<?xf32> {
  %c2 = arith.constant 2 : index
  %n = affine.apply affine_map<(i) -> (i * 2)>(%c2)
  %0 = tensor.extract_slice %x[%c2, 1] [1, %n] [1, 1] : tensor<4x8xf32> to tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: @views_cancel
// CHECK-NEXT: return %arg0, %arg2
func.func @views_cancel(%x: tensor<2x6xf32>, %big: tensor<4x6xf32>, %v: f32, %i: index) -> (tensor<2x6xf32>, f32) {
  %0 = tensor.collapse_shape %x [[0, 1]] : tensor<2x6xf32> into tensor<12xf32>
  %1 = tensor.expand_shape %0 [[0, 1]] output_shape [3, 4] : tensor<12xf32> into tensor<3x4xf32>
  %2 = tensor.collapse_shape %1 [[0, 1]] : tensor<3x4xf32> into tensor<12xf32>
  %3 = tensor.expand_shape %2 [[0, 1]] output_shape [2, 6] : tensor<12xf32> into tensor<2x6xf32>
  %4 = tensor.insert_slice %3 into %big[%i, 0] [2, 6] [1, 1] : tensor<2x6xf32> into tensor<4x6xf32>
  %5 = tensor.extract_slice %4[%i, 0] [2, 6] [1, 1] : tensor<4x6xf32> to tensor<2x6xf32>
  %zero = arith.constant 0.0 : f32
  %c1 = arith.constant 1 : index
  %6 = tensor.from_elements %zero, %v : tensor<2xf32>
  %7 = tensor.extract %6[%c1] : tensor<2xf32>
  return %5, %7 : tensor<2x6xf32>, f32
}

// CHECK-LABEL: @known_control
// CHECK-NOT: scf.
// CHECK: arith.muli %arg0, %arg0
// CHECK-NOT: scf.
// CHECK: return
func.func @known_control(%x: i32) -> i32 {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %0 = scf.for %i = %c0 to %c4 step %c4 iter_args(%y = %x) -> (i32) {
    %first = arith.cmpi eq, %i, %c0 : index
    %1 = scf.if %first -> (i32) {
      %2 = arith.muli %y, %y : i32
      scf.yield %2 : i32
    } else {
      scf.yield %y : i32
    }
    scf.yield %1 : i32
  }
  return %0 : i32
}

// %b feeds the result and stays, %c never changes, and nothing needs %d.
// CHECK-LABEL: @carries
// CHECK: iter_args(%{{[a-z0-9]+}} = %arg0, %{{[a-z0-9]+}} = %arg1) -> (i32, i32)
// CHECK-NOT: arith.xori
// CHECK: return
func.func @carries(%x: i32, %y: i32) -> i32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %0:4 = scf.for %i = %c0 to %c4 step %c1 iter_args(%a = %x, %b = %y, %c = %y, %d = %x) -> (i32, i32, i32, i32) {
    %1 = arith.addi %a, %b : i32
    %2 = arith.muli %b, %c : i32
    %3 = arith.xori %d, %1 : i32
    scf.yield %1, %2, %c, %3 : i32, i32, i32, i32
  }
  return %0#0 : i32
}

#id = affine_map<(i) -> (i)>

// CHECK-LABEL: @unused_operands
// CHECK-NEXT: ins(%arg0 : tensor<4xi32>) outs(%arg1 : tensor<4xi32>)
// CHECK-NOT: arith.muli
// CHECK: return
func.func @unused_operands(%x: tensor<4xi32>, %y: tensor<4xi32>) -> tensor<4xi32> {
  %0:2 = linalg.generic {indexing_maps = [#id, #id, #id, #id, #id], iterator_types = ["parallel"]} ins(%x, %y, %x : tensor<4xi32>, tensor<4xi32>, tensor<4xi32>) outs(%x, %y : tensor<4xi32>, tensor<4xi32>) {
  ^bb0(%a: i32, %b: i32, %c: i32, %first: i32, %second: i32):
    %1 = arith.muli %b, %first : i32
    %2 = arith.addi %a, %c : i32
    linalg.yield %1, %2 : i32, i32
  } -> (tensor<4xi32>, tensor<4xi32>)
  return %0#1 : tensor<4xi32>
}

// The window is never read, but it gives a loop its size.
// CHECK-LABEL: @window_stays
// CHECK-NEXT: ins(%arg0, %arg1 :
func.func @window_stays(%x: tensor<6xi32>, %w: tensor<3xi32>, %y: tensor<4xi32>) -> tensor<4xi32> {
  %0 = linalg.generic {indexing_maps = [affine_map<(i, k) -> (i + k)>, affine_map<(i, k) -> (k)>, affine_map<(i, k) -> (i)>], iterator_types = ["parallel", "reduction"]} ins(%x, %w : tensor<6xi32>, tensor<3xi32>) outs(%y : tensor<4xi32>) {
  ^bb0(%a: i32, %b: i32, %out: i32):
    %1 = arith.addi %a, %out : i32
    linalg.yield %1 : i32
  } -> tensor<4xi32>
  return %0 : tensor<4xi32>
}
