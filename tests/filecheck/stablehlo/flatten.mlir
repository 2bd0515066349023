// RUN: stepwell opt %s --passes=stablehlo-flatten --split-input-file | filecheck %s

// CHECK-LABEL: func.func @nested
// CHECK-SAME: (%arg0: tensor<f32>, %arg1: tensor<i32>, %arg2: tensor<2xf32>, %arg3: tensor<3xf32> {tf.aliasing_output = 2 : i32})
// CHECK-NEXT: return %arg1, %arg2, %arg3
func.func @nested(%t: tuple<tensor<f32>, tuple<tensor<i32>, tensor<2xf32>>>, %token: !stablehlo.token, %x: tensor<3xf32> {tf.aliasing_output = 1 : i32})
    -> (tuple<tensor<i32>, tensor<2xf32>>, tensor<3xf32>, !stablehlo.token) {
  %0 = stablehlo.get_tuple_element %t[1] : (tuple<tensor<f32>, tuple<tensor<i32>, tensor<2xf32>>>) -> tuple<tensor<i32>, tensor<2xf32>>
  %1 = stablehlo.after_all %token, %token : !stablehlo.token
  return %0, %x, %1 : tuple<tensor<i32>, tensor<2xf32>>, tensor<3xf32>, !stablehlo.token
}

// -----

// CHECK-LABEL: func.func @loop
// CHECK: stablehlo.while(%{{.*}}, %{{.*}} = %arg0) : tensor<i1>, tensor<2xf32>
// CHECK-NOT: tuple
func.func @loop(%x: tensor<2xf32>) -> tensor<2xf32> {
  %true = stablehlo.constant dense<true> : tensor<i1>
  %0 = stablehlo.tuple %true, %x : tuple<tensor<i1>, tensor<2xf32>>
  %1 = stablehlo.while(%state = %0) : tuple<tensor<i1>, tensor<2xf32>>
  cond {
    %2 = stablehlo.get_tuple_element %state[0] : (tuple<tensor<i1>, tensor<2xf32>>) -> tensor<i1>
    stablehlo.return %2 : tensor<i1>
  } do {
    %2 = stablehlo.get_tuple_element %state[1] : (tuple<tensor<i1>, tensor<2xf32>>) -> tensor<2xf32>
    %3 = stablehlo.negate %2 : tensor<2xf32>
    %4 = stablehlo.not %true : tensor<i1>
    %5 = stablehlo.tuple %4, %3 : tuple<tensor<i1>, tensor<2xf32>>
    stablehlo.return %5 : tuple<tensor<i1>, tensor<2xf32>>
  }
  %6 = stablehlo.get_tuple_element %1[1] : (tuple<tensor<i1>, tensor<2xf32>>) -> tensor<2xf32>
  return %6 : tensor<2xf32>
}

// -----

sdy.mesh @mesh = <["x"=1]>
// CHECK-LABEL: func.func @hints
// CHECK-NEXT: return %arg0
func.func @hints(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = sdy.sharding_constraint %x <@mesh, [{"x"}]> : tensor<2xf32>
  %1 = stablehlo.custom_call @Sharding(%0) {mhlo.sharding = "{replicated}"} : (tensor<2xf32>) -> tensor<2xf32>
  return %1 : tensor<2xf32>
}
