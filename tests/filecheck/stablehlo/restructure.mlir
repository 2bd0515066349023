// RUN: stepwell opt %s --passes=stablehlo-restructure | filecheck %s
// RUN: stepwell opt %s --passes=stablehlo-restructure --remarks 2>&1 | filecheck %s --check-prefix=REMARK

// CHECK-LABEL: @short_loop
// CHECK-NOT: stablehlo.while
// CHECK-COUNT-3: stablehlo.multiply
// CHECK-NEXT: return
func.func @short_loop(%x: tensor<4x4xi32>) -> tensor<4x4xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %limit = stablehlo.constant dense<3> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %t = %x) : tensor<i32>, tensor<4x4xi32>
  cond {
    %more = stablehlo.compare LT, %i, %limit, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %u = stablehlo.multiply %t, %x : tensor<4x4xi32>
    stablehlo.return %next, %u : tensor<i32>, tensor<4x4xi32>
  }
  return %r#1 : tensor<4x4xi32>
}

// CHECK-LABEL: @long_loop
// CHECK: stablehlo.while
func.func @long_loop(%x: tensor<4x4xi32>) -> tensor<4x4xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %limit = stablehlo.constant dense<9> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %t = %x) : tensor<i32>, tensor<4x4xi32>
  cond {
    %more = stablehlo.compare LT, %i, %limit, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %u = stablehlo.multiply %t, %x : tensor<4x4xi32>
    stablehlo.return %next, %u : tensor<i32>, tensor<4x4xi32>
  }
  return %r#1 : tensor<4x4xi32>
}

// CHECK-LABEL: @loop_of_products
// CHECK: stablehlo.while
// REMARK-DAG: its steps would not fuse
func.func @loop_of_products(%x: tensor<4x4xi32>) -> tensor<4x4xi32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %limit = stablehlo.constant dense<3> : tensor<i32>
  %r:2 = stablehlo.while(%i = %zero, %t = %x) : tensor<i32>, tensor<4x4xi32>
  cond {
    %more = stablehlo.compare LT, %i, %limit, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %u = stablehlo.dot_general %t, %x, contracting_dims = [1] x [0] : (tensor<4x4xi32>, tensor<4x4xi32>) -> tensor<4x4xi32>
    stablehlo.return %next, %u : tensor<i32>, tensor<4x4xi32>
  }
  return %r#1 : tensor<4x4xi32>
}

// CHECK-LABEL: @transposed_convolution
// CHECK: stablehlo.convolution{{.*}}tensor<2x2x4xi32>) -> tensor<1x6x4xi32>
// CHECK: stablehlo.convolution{{.*}}tensor<1x2x4xi32>) -> tensor<1x6x4xi32>
// CHECK: stablehlo.concatenate
func.func @transposed_convolution(%x: tensor<1x5x2xi32>, %w: tensor<3x2x4xi32>) -> tensor<1x11x4xi32> {
  %r = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {stride = [1], pad = [[2, 2]], lhs_dilate = [2]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x5x2xi32>, tensor<3x2x4xi32>) -> tensor<1x11x4xi32>
  return %r : tensor<1x11x4xi32>
}

// CHECK-LABEL: @strided_too
// CHECK-NEXT: lhs_dilate = [2]
// REMARK-DAG: its window does not cover each phase once
func.func @strided_too(%x: tensor<1x5x2xi32>, %w: tensor<3x2x4xi32>) -> tensor<1x6x4xi32> {
  %r = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {stride = [2], pad = [[2, 2]], lhs_dilate = [2]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x5x2xi32>, tensor<3x2x4xi32>) -> tensor<1x6x4xi32>
  return %r : tensor<1x6x4xi32>
}

// CHECK-LABEL: @unknown_floats
// CHECK-NEXT: lhs_dilate = [2]
// REMARK-DAG: the kernel may hold an infinity
func.func @unknown_floats(%x: tensor<1x5x2xf32>, %w: tensor<3x2x4xf32>) -> tensor<1x11x4xf32> {
  %r = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {stride = [1], pad = [[2, 2]], lhs_dilate = [2]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x5x2xf32>, tensor<3x2x4xf32>) -> tensor<1x11x4xf32>
  return %r : tensor<1x11x4xf32>
}
