// RUN: stepwell opt %s --passes=canonicalize --split-input-file | filecheck %s

// CHECK-LABEL: func.func @identities
// CHECK-NEXT: return %arg0
func.func @identities(%x: tensor<1x3xf32>, %v: tensor<f32>, %i: tensor<i32>) -> tensor<1x3xf32> {
  %0 = stablehlo.convert %x : tensor<1x3xf32>
  %1 = stablehlo.reshape %0 : (tensor<1x3xf32>) -> tensor<3xf32>
  %2 = stablehlo.reshape %1 : (tensor<3xf32>) -> tensor<1x3xf32>
  %3 = stablehlo.broadcast_in_dim %2, dims = [0, 1] : (tensor<1x3xf32>) -> tensor<1x3xf32>
  %4 = stablehlo.slice %3 [0:1, 0:3] : (tensor<1x3xf32>) -> tensor<1x3xf32>
  %5 = stablehlo.pad %4, %v, low = [0, 0], high = [0, 0], interior = [0, 0] : (tensor<1x3xf32>, tensor<f32>) -> tensor<1x3xf32>
  %6 = stablehlo.reverse %5, dims = [0] : tensor<1x3xf32>
  %7 = stablehlo.transpose %6, dims = [1, 0] : (tensor<1x3xf32>) -> tensor<3x1xf32>
  %8 = stablehlo.transpose %7, dims = [1, 0] : (tensor<3x1xf32>) -> tensor<1x3xf32>
  %9 = stablehlo.dynamic_slice %8, %i, %i, sizes = [1, 3] : (tensor<1x3xf32>, tensor<i32>, tensor<i32>) -> tensor<1x3xf32>
  return %9 : tensor<1x3xf32>
}

// -----

// CHECK-LABEL: func.func @same_type_but_no_identity
// CHECK: stablehlo.broadcast_in_dim
// CHECK: stablehlo.pad
func.func @same_type_but_no_identity(%x: tensor<3x3xf32>, %v: tensor<f32>) -> tensor<3x3xf32> {
  %0 = stablehlo.broadcast_in_dim %x, dims = [1, 0] : (tensor<3x3xf32>) -> tensor<3x3xf32>
  %1 = stablehlo.pad %0, %v, low = [1, 0], high = [-1, 0], interior = [0, 0] : (tensor<3x3xf32>, tensor<f32>) -> tensor<3x3xf32>
  return %1 : tensor<3x3xf32>
}

// -----

// Adding 0.0 changes -0.0, and multiplying by it keeps NaN.
// CHECK-LABEL: func.func @neutral_floats
// CHECK-NOT: stablehlo.maximum
// CHECK: %[[SUM:.*]] = stablehlo.add %arg0
// CHECK-NEXT: %[[PRODUCT:.*]] = stablehlo.multiply %arg0
// CHECK-NEXT: return %[[SUM]], %[[PRODUCT]]
func.func @neutral_floats(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %lowest = stablehlo.constant dense<0xFF800000> : tensor<f32>
  %minus_zero = stablehlo.constant dense<-0.0> : tensor<4xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<4xf32>
  %0 = stablehlo.broadcast_in_dim %lowest, dims = [] : (tensor<f32>) -> tensor<4xf32>
  %1 = stablehlo.maximum %0, %x : tensor<4xf32>
  %2 = stablehlo.add %1, %minus_zero : tensor<4xf32>
  %3 = stablehlo.subtract %2, %zero : tensor<4xf32>
  %4 = stablehlo.add %3, %zero : tensor<4xf32>
  %5 = stablehlo.multiply %3, %zero : tensor<4xf32>
  return %4, %5 : tensor<4xf32>, tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @chains
// CHECK-NEXT: stablehlo.broadcast_in_dim %arg0, dims = [3, 0]
// CHECK-NEXT: stablehlo.transpose %{{.*}}, dims = [3, 2, 1, 0]
// CHECK-NEXT: stablehlo.slice %arg1 [3:16:6]
// CHECK-NEXT: return
func.func @chains(%x: tensor<2x3xi32>, %y: tensor<20xi32>) -> (tensor<2x5x4x3xi32>, tensor<3xi32>) {
  %0 = stablehlo.broadcast_in_dim %x, dims = [0, 2] : (tensor<2x3xi32>) -> tensor<2x4x3xi32>
  %1 = stablehlo.broadcast_in_dim %0, dims = [3, 1, 0] : (tensor<2x4x3xi32>) -> tensor<3x4x5x2xi32>
  %2 = stablehlo.transpose %1, dims = [1, 2, 3, 0] : (tensor<3x4x5x2xi32>) -> tensor<4x5x2x3xi32>
  %3 = stablehlo.transpose %2, dims = [2, 1, 0, 3] : (tensor<4x5x2x3xi32>) -> tensor<2x5x4x3xi32>
  %4 = stablehlo.slice %y [1:20:2] : (tensor<20xi32>) -> tensor<10xi32>
  %5 = stablehlo.slice %4 [1:10:3] : (tensor<10xi32>) -> tensor<3xi32>
  return %3, %5 : tensor<2x5x4x3xi32>, tensor<3xi32>
}

// -----

// A convert that rounds stays, and so does one to a float on the way to an integer, which saturates.
// CHECK-LABEL: func.func @converts
// CHECK-COUNT-4: stablehlo.convert
// CHECK-NEXT: return %arg0,
func.func @converts(%h: tensor<4xf16>, %x: tensor<4xf32>, %i: tensor<4xi16>) -> (tensor<4xf16>, tensor<4xf32>, tensor<4xi8>) {
  %0 = stablehlo.convert %h : (tensor<4xf16>) -> tensor<4xf32>
  %1 = stablehlo.convert %0 : (tensor<4xf32>) -> tensor<4xf16>
  %2 = stablehlo.convert %x : (tensor<4xf32>) -> tensor<4xbf16>
  %3 = stablehlo.convert %2 : (tensor<4xbf16>) -> tensor<4xf32>
  %4 = stablehlo.convert %i : (tensor<4xi16>) -> tensor<4xf32>
  %5 = stablehlo.convert %4 : (tensor<4xf32>) -> tensor<4xi8>
  return %1, %3, %5 : tensor<4xf16>, tensor<4xf32>, tensor<4xi8>
}

// -----

// CHECK-LABEL: func.func @constant_start_is_clamped
// CHECK-NEXT: stablehlo.slice %arg0 [5:8]
func.func @constant_start_is_clamped(%x: tensor<8xf32>) -> tensor<3xf32> {
  %i = stablehlo.constant dense<200> : tensor<ui8>
  %0 = stablehlo.dynamic_slice %x, %i, sizes = [3] : (tensor<8xf32>, tensor<ui8>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}

// -----

// CHECK-LABEL: func.func @empty
// CHECK-NEXT: %[[FILLED:.*]] = stablehlo.broadcast_in_dim %arg2, dims = []
// CHECK-NEXT: return %arg1, %[[FILLED]]
func.func @empty(%e: tensor<0x2xf32>, %x: tensor<3x2xf32>, %v: tensor<f32>) -> (tensor<3x2xf32>, tensor<2xf32>) {
  %0 = stablehlo.tanh %e : tensor<0x2xf32>
  %1 = stablehlo.concatenate %0, %x, dim = 0 : (tensor<0x2xf32>, tensor<3x2xf32>) -> tensor<3x2xf32>
  %2 = stablehlo.reduce(%0 init: %v) applies stablehlo.add across dimensions = [0] : (tensor<0x2xf32>, tensor<f32>) -> tensor<2xf32>
  return %1, %2 : tensor<3x2xf32>, tensor<2xf32>
}

// -----

// An index out of range takes the last branch.
// CHECK-LABEL: func.func @known_branch
// CHECK-NEXT: stablehlo.negate %arg0
// CHECK-NEXT: return
func.func @known_branch(%x: tensor<2xf32>) -> tensor<2xf32> {
  %i = stablehlo.constant dense<-1> : tensor<i32>
  %0 = "stablehlo.case"(%i) ({
    stablehlo.return %x : tensor<2xf32>
  }, {
    %1 = stablehlo.negate %x : tensor<2xf32>
    stablehlo.return %1 : tensor<2xf32>
  }) : (tensor<i32>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}

// -----

// CHECK-LABEL: func.func @invariant_and_unread_carries
// CHECK: %[[LOOP:.*]]:2 = stablehlo.while
// CHECK: stablehlo.multiply %{{.*}}, %arg1
// CHECK: return %[[LOOP]]#1, %arg1
func.func @invariant_and_unread_carries(%x: tensor<2xf32>, %w: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %three = stablehlo.constant dense<3> : tensor<i32>
  %0:4 = stablehlo.while(%i = %zero, %kept = %w, %y = %x, %unread = %x) : tensor<i32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
  cond {
    %1 = stablehlo.compare LT, %i, %three : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %1 : tensor<i1>
  } do {
    %1 = stablehlo.add %i, %one : tensor<i32>
    %2 = stablehlo.multiply %y, %kept : tensor<2xf32>
    stablehlo.return %1, %kept, %2, %y : tensor<i32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
  }
  return %0#2, %0#1 : tensor<2xf32>, tensor<2xf32>
}
